// One optimizer step on a contiguous parameter. The constants are those of `Update`, in
// rust/kernels/src/optim.rs. SGD keeps its momentum in `mean`.

@compute @workgroup_size(256)
fn update(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let i = group * 256u + thread;
    // Gradients that came from a bad index must never reach the weights.
    if group >= p.end_group || i >= p.len || has_failed() { return; }
    var g = grad(i) * p.grad_sign;
    if p.penalty != 0.0 { g += weights(i) * p.penalty; }
    var direction = g;
    if HAS_square {
        let new_mean = mean(i) + (g - mean(i)) * p.mean_rate;
        let new_square = square(i) * p.retention + g * p.square_rate * g;
        direction = new_mean / (sqrt(new_square) * p.root_correction + p.eps);
        set_mean(i, new_mean);
        set_square(i, new_square);
    } else if HAS_mean {
        let momentum = mean(i) * p.retention + g * p.mean_rate;
        direction = select(momentum, g + momentum * p.retention, NESTEROV);
        set_mean(i, momentum);
    }
    set_weights(i, weights(i) * p.decay - direction * p.step_size);
}
