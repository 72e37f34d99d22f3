// What the two directions of a recurrent cell share. A thread takes one unit of one row, with its gates in the lanes
// of a vector, in PyTorch's order. One gate is a plain cell, three a GRU and four an LSTM.

// Where the gates of an element of the state lie. Spare lanes repeat the last.
fn gates_of(element: u32) -> vec4<u32> {
    let first = element / p.size * GATES * p.size + element % p.size;
    return first + min(vec4(0u, 1u, 2u, 3u), vec4(GATES - 1u)) * p.size;
}

fn lstm_cell(gate: vec4<f32>, last: f32) -> f32 { return gate.y * last + gate.x * gate.z; }
