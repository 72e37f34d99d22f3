// Copies attention's `stats` to `out` with a third column, of four: the dot product of the result and its gradient,
// which the softmax's rule subtracts. Eight threads share a query.

var<workgroup> shares: array<f32, 128>;

fn start_of(strides: Dims, row: u32) -> u32 {
    let head = row / p.queries;
    return row % p.queries * strides[0].x + head % p.heads * strides[0].y + head / p.heads * strides[0].z;
}

@compute @workgroup_size(128)
fn attention_deltas(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let wanted = group * 16u + thread / 8u;
    let row = min(wanted, p.rows - 1u);
    let starts = vec2(start_of(p.result_strides, row), start_of(p.grad_strides, row));
    var products = vec4(0.0);
    for (var column = thread % 8u * 4u; column < p.size; column += 32u) {
        products += result4(starts.x + column, p.size - column) * grad4(starts.y + column, p.size - column);
    }
    shares[thread] = lane_sum(products);
    workgroupBarrier();
    if thread % 8u == 0u && wanted < p.rows {
        var delta = 0.0;
        for (var other = 0u; other < 8u; other++) { delta += shares[thread + other]; }
        set_out4(4u * row, 4u, vec4(stats(2u * row), stats(2u * row + 1u), delta, 0.0));
    }
}
