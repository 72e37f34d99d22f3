// out = activation(a · b + addend). A workgroup makes 64 x 64 outputs, 4 x 4 a thread, from tiles
// 16 deep. The header gives `activation`.

const DEPTH: u32 = 16u;
// Sixteen groups of four, and one more to keep columns off the same memory bank.
const PITCH: u32 = 17u;

var<workgroup> a_tile: array<vec4<f32>, DEPTH * PITCH>;
var<workgroup> b_tile: array<vec4<f32>, DEPTH * PITCH>;

fn a_at(start: u32, row: u32, k: u32) -> f32 {
    if row >= p.rows || k >= p.depth { return 0.0; }
    return a(start + row * p.a_row_stride + k * p.a_depth_stride);
}

fn b_at(start: u32, k: u32, column: u32) -> f32 {
    if column >= p.columns || k >= p.depth { return 0.0; }
    return b(start + k * p.b_depth_stride + column * p.b_column_stride);
}

fn finish(batch: u32, row: u32, column: u32, sum: f32) {
    if row >= p.rows || column >= p.columns { return; }
    let at = (batch * p.rows + row) * p.columns + column;
    var value = sum + bias(column);
    if ACCUMULATE { value += out(at); }
    set_out(at, activation(value));
}

fn finish_row(batch: u32, row: u32, column: u32, sums: vec4<f32>) {
    finish(batch, row, column, sums.x);
    finish(batch, row, column + 1u, sums.y);
    finish(batch, row, column + 2u, sums.z);
    finish(batch, row, column + 3u, sums.w);
}

@compute @workgroup_size(256)
fn matmul(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let across = (p.columns + 63u) / 64u;
    let down = (p.rows + 63u) / 64u;
    let batch = group / (across * down);
    let top = group / across % down * 64u;
    let left = group % across * 64u;
    let a_start = locate(batch, BATCH_RANK, p.batch_shape, p.a_batch_strides);
    let b_start = locate(batch, BATCH_RANK, p.batch_shape, p.b_batch_strides);

    // (step of the depth, group of four) that this thread loads: neighbours read neighbouring memory.
    let here = vec2(thread % 16u, thread / 16u);
    let a_job = select(here.yx, here, A_DEPTH_CONTIGUOUS);
    let b_job = select(here.yx, here, B_DEPTH_CONTIGUOUS);
    let row = top + 4u * a_job.y;
    let column = left + 4u * b_job.y;

    var sums = mat4x4<f32>();
    for (var first = 0u; first < p.depth; first += DEPTH) {
        let i = first + a_job.x;
        let j = first + b_job.x;
        a_tile[a_job.x * PITCH + a_job.y] = vec4(
            a_at(a_start, row, i), a_at(a_start, row + 1u, i),
            a_at(a_start, row + 2u, i), a_at(a_start, row + 3u, i));
        b_tile[b_job.x * PITCH + b_job.y] = vec4(
            b_at(b_start, j, column), b_at(b_start, j, column + 1u),
            b_at(b_start, j, column + 2u), b_at(b_start, j, column + 3u));
        workgroupBarrier();
        // A sum of its own for each tile keeps a long product accurate.
        var part = mat4x4<f32>();
        for (var k = 0u; k < DEPTH; k++) {
            let x = a_tile[k * PITCH + here.y];
            let y = b_tile[k * PITCH + here.x];
            part[0] += x.x * y;
            part[1] += x.y * y;
            part[2] += x.z * y;
            part[3] += x.w * y;
        }
        sums += part;
        workgroupBarrier();
    }
    finish_row(batch, top + 4u * here.y, left + 4u * here.x, sums[0]);
    finish_row(batch, top + 4u * here.y + 1u, left + 4u * here.x, sums[1]);
    finish_row(batch, top + 4u * here.y + 2u, left + 4u * here.x, sums[2]);
    finish_row(batch, top + 4u * here.y + 3u, left + 4u * here.x, sums[3]);
}
