// One AdamW step on a contiguous parameter. The constants are those of `AdamWStep`.

@compute @workgroup_size(256)
fn adamw(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let i = group * 256u + thread;
    // Gradients that came from a bad index must never reach the weights.
    if group >= p.end_group || i >= p.len || has_failed() { return; }
    let g = grad(i) * p.grad_sign;
    let new_mean = mean(i) + (g - mean(i)) * p.mean_rate;
    let new_square = square(i) * p.beta2 + g * p.square_rate * g;
    let spread = sqrt(new_square) * p.root_correction + p.eps;
    set_weights(i, weights(i) * p.decay - new_mean / spread * p.step_size);
    set_mean(i, new_mean);
    set_square(i, new_square);
}
