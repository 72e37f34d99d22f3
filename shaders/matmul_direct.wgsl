// For a few rows or columns, and for small matrices, where a shared tile would be mostly padding.
// LANES threads share the depth of each 4 x 4 block of outputs, and read straight from memory.

const BLOCKS: u32 = THREADS / LANES;

// [row of a block][thread].
var<workgroup> shares: array<vec4<f32>, 4u * THREADS>;

// With LANES_FIRST the larger operand's depth is contiguous, so neighbouring threads take neighbouring depths.
fn thread_of(block: u32, lane: u32) -> u32 { return select(lane * BLOCKS + block, block * LANES + lane, LANES_FIRST); }

fn a_read(place: APlace, k: u32, end: u32) -> vec4<f32> { return a_values(a_fetch(place, k, end), place, k, end); }
fn b_read(place: BPlace, k: u32, end: u32) -> vec4<f32> { return b_values(b_fetch(place, k, end), place, k, end); }

@compute @workgroup_size(THREADS)
fn matmul_direct(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let lane = select(thread / BLOCKS, thread % LANES, LANES_FIRST);
    let own = select(thread % BLOCKS, thread / LANES, LANES_FIRST);
    let part = group / p.groups_per_part;
    let block = group % p.groups_per_part * BLOCKS + own;
    let across = (p.columns + 3u) / 4u;
    let down = (p.rows + 3u) / 4u;
    let batch = block / (across * down);
    let row = block / across % down * 4u;
    let column = block % across * 4u;

    // A block's four quads are a step apart in the depth, or else in the rows or columns.
    let a_steps = vec4(0u, 1u, 2u, 3u) * u32(!A_DEPTH_CONTIGUOUS);
    let b_steps = vec4(0u, 1u, 2u, 3u) * u32(!B_DEPTH_CONTIGUOUS);
    let rows = row + vec4(0u, 1u, 2u, 3u) - a_steps;
    let columns = column + vec4(0u, 1u, 2u, 3u) - b_steps;
    let read = min(batch, p.batches - 1u);
    let a_places = array(a_place(read, rows.x), a_place(read, rows.y), a_place(read, rows.z), a_place(read, rows.w));
    let b_places = array(
        b_place(read, columns.x), b_place(read, columns.y), b_place(read, columns.z), b_place(read, columns.w));

    let end = select(0u, min(depth_of(read), (part + 1u) * p.span), batch < p.batches);
    var sums = Block();
    for (var k = part * p.span + 4u * lane; k < end; k += 4u * LANES) {
        let x = Block(
            a_read(a_places[0], k + a_steps.x, end), a_read(a_places[1], k + a_steps.y, end),
            a_read(a_places[2], k + a_steps.z, end), a_read(a_places[3], k + a_steps.w, end));
        let y = Block(
            b_read(b_places[0], k + b_steps.x, end), b_read(b_places[1], k + b_steps.y, end),
            b_read(b_places[2], k + b_steps.z, end), b_read(b_places[3], k + b_steps.w, end));
        sums = add_product(sums, by_depth(x, A_DEPTH_CONTIGUOUS), by_depth(y, B_DEPTH_CONTIGUOUS));
    }
    shares[thread] = sums[0];
    shares[THREADS + thread] = sums[1];
    shares[2u * THREADS + thread] = sums[2];
    shares[3u * THREADS + thread] = sums[3];
    workgroupBarrier();

    if batch >= p.batches { return; }
    for (var down_by = lane; down_by < 4u; down_by += LANES) {
        var total = vec4(0.0);
        for (var other = 0u; other < LANES; other++) { total += shares[down_by * THREADS + thread_of(own, other)]; }
        finish(part * p.batches + batch, row + down_by, column, total);
    }
}
