// The gradient of one step of a recurrent cell, from what shaders/cell_forward.wgsl left. That of the new hidden state
// is `outer` plus the `p.parts` of `inner`. `later` is that of the next step's `carried`, and `carry` of this one's.
// Only in a GRU do the two projections have different gradients.

@compute @workgroup_size(256)
fn cell_backward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let element = group * 256u + thread;
    if group >= p.end_group || element >= p.len { return; }
    let at = gates_of(element);
    let gate = vec4(gates(at.x), gates(at.y), gates(at.z), gates(at.w));
    let slope = gate * (1.0 - gate);
    let last = carried(element);
    var grad = outer(element);
    for (var part = 0u; part < p.parts; part++) { grad += inner(part * p.len + element); }

    var found: vec4<f32>;
    if GATES == 4u {
        let squashed = safe_tanh(lstm_cell(gate, last));
        let cell = later(element) + grad * gate.w * (1.0 - squashed * squashed);
        found = vec4(cell * gate.z, cell * last, cell * gate.x, grad * squashed)
            * vec4(slope.x, slope.y, 1.0 - gate.z * gate.z, slope.w);
        set_carry(element, cell * gate.y);
    } else if GATES == 3u {
        grad += later(element);
        let candidate = kept(element);
        let inside = grad * (1.0 - gate.y) * (1.0 - candidate * candidate);
        found = vec4(inside * gate.z * slope.x, grad * (last - candidate) * slope.y, inside * gate.x, 0.0);
        set_to_input(at.x, found.x);
        set_to_input(at.y, found.y);
        set_to_input(at.z, inside);
        set_carry(element, grad * gate.y);
    } else {
        found.x = select(grad * (1.0 - gate.x * gate.x), select(grad, 0.0, float_le(gate.x, 0.0)), RELU);
    }
    set_to_hidden(at.x, found.x);
    if GATES > 1u {
        set_to_hidden(at.y, found.y);
        set_to_hidden(at.z, found.z);
    }
    if GATES > 3u { set_to_hidden(at.w, found.w); }
}
