// Softmax, or with LOG its logarithm: a workgroup a row.

@compute @workgroup_size(THREADS)
fn forward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = group_number(id);
    if row >= p.end_group { return; }
    let start = row * p.width;
    let stats = peak_and_mass(thread, start);
    let log_mass = safe_log(stats.y);
    for (var i = thread; i < p.width; i += THREADS) {
        let shifted = input(start + i) - stats.x;
        set_out(start + i, select(safe_exp(shifted) / stats.y, shifted - log_mass, LOG));
    }
}

// Here `input` is the forward result.
@compute @workgroup_size(THREADS)
fn backward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = group_number(id);
    if row >= p.end_group { return; }
    let start = row * p.width;
    var sum = 0.0;
    for (var i = thread; i < p.width; i += THREADS) {
        sum += grad(start + i) * select(input(start + i), 1.0, LOG);
    }
    let total = workgroup_sum(thread, sum);
    for (var i = thread; i < p.width; i += THREADS) {
        let y = input(start + i);
        let g = grad(start + i);
        set_out(start + i, select(y * (g - total), g - safe_exp(y) * total, LOG));
    }
}
