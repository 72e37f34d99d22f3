// One optimizer step on a list of parameters. The constants are those of `Update`, in
// rust/kernels/src/optim.rs. SGD keeps its momentum in `mean`.

@compute @workgroup_size(PIECE / 4u)
fn update(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let piece = piece_of(group);
    let item = piece.item;
    let i = piece.start + 4u * thread;
    if group >= p.end_group || i >= piece.end || is_stopped() { return; }
    let n = piece.end - i;
    let old = weights4(item, i, n);
    var g = grad4(item, i, n) * p.grad_sign;
    if p.penalty != 0.0 { g += old * p.penalty; }
    var direction = g;
    if HAS_square {
        let old_mean = mean4(item, i, n);
        let new_mean = old_mean + (g - old_mean) * p.mean_rate;
        let new_square = square4(item, i, n) * p.retention + g * p.square_rate * g;
        direction = new_mean / (sqrt(new_square) * p.root_correction + p.eps);
        set_mean4(item, i, n, new_mean);
        set_square4(item, i, n, new_square);
    } else if HAS_mean {
        let momentum = mean4(item, i, n) * p.retention + g * p.mean_rate;
        direction = select(momentum, g + momentum * p.retention, NESTEROV);
        set_mean4(item, i, n, momentum);
    }
    set_weights4(item, i, n, old * p.decay - direction * p.step_size);
}
