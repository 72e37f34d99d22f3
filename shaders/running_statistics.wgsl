// Moves BatchNorm's running mean and variance towards the batch's: a thread a channel.

@compute @workgroup_size(256)
fn track_statistics(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len || is_stopped() { return; }
    let rate = momentum(0u);
    set_running_mean(at, running_mean(at) * (1.0 - rate) + mean(at) * rate);
    set_running_variance(at, running_variance(at) * (1.0 - rate) + variance(at) * (rate * p.correction));
}
