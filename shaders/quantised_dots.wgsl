// Up to four vectors against a matrix in blocks, as in generating text. A workgroup takes a row, and a thread
// sixteen weights at a time, so each block is read once.

@compute @workgroup_size(THREADS)
fn quantised_dots(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = group_number(id);
    if row >= p.end_group { return; }
    var sums = vec4(0.0);
    for (var k = 16u * thread; k < p.depth; k += 16u * THREADS) {
        let first = row * p.depth + k;
        let by = factors(words_of(first), first);
        for (var i = 0u; i < 16u; i += 4u) {
            let weights = scaled(words_of(first + i), first + i, by);
            for (var vector = 0u; vector < VECTORS; vector++) {
                sums[vector] += dot(weights, a4(vector * p.depth + k + i, 4u));
            }
        }
    }
    for (var vector = 0u; vector < VECTORS; vector++) {
        let sum = workgroup_sum(thread, sums[vector]);
        if thread == 0u { set_out(vector * p.rows + row, sum + bias(row)); }
    }
}
