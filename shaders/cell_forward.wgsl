// One step of a recurrent cell. The hidden state's projection is `bias` plus the `p.parts` of `from_hidden`.
// `carried` is an LSTM's last cell state or a GRU's last hidden one, and `kept` the new cell state or the candidate.

@compute @workgroup_size(256)
fn cell_forward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let element = group * 256u + thread;
    if group >= p.end_group || element >= p.len { return; }
    let at = gates_of(element);
    let column = gates_of(element % p.size);
    let x = vec4(from_input(at.x), from_input(at.y), from_input(at.z), from_input(at.w));
    var h = vec4(bias(column.x), bias(column.y), bias(column.z), bias(column.w));
    for (var part = 0u; part < p.parts; part++) {
        let there = at + part * GATES * p.len;
        h += vec4(from_hidden(there.x), from_hidden(there.y), from_hidden(there.z), from_hidden(there.w));
    }

    var gate = x + h;
    if GATES == 4u {
        gate = vec4(logistic(gate.x), logistic(gate.y), safe_tanh(gate.z), logistic(gate.w));
        let cell = lstm_cell(gate, carried(element));
        set_kept(element, cell);
        set_hidden(element, gate.w * safe_tanh(cell));
    } else if GATES == 3u {
        gate = vec4(logistic(gate.x), logistic(gate.y), h.z, 0.0);
        let candidate = safe_tanh(x.z + gate.x * h.z);
        set_kept(element, candidate);
        set_hidden(element, candidate + gate.y * (carried(element) - candidate));
    } else {
        gate.x = select(safe_tanh(gate.x), select(gate.x, 0.0, float_le(gate.x, 0.0)), RELU);
        set_hidden(element, gate.x);
    }
    set_gates(at.x, gate.x);
    if GATES > 1u {
        set_gates(at.y, gate.y);
        set_gates(at.z, gate.z);
    }
    if GATES > 3u { set_gates(at.w, gate.w); }
}
