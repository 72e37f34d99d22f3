// Makes a matrix in blocks the right operand of a product, decoded as its tiles are loaded.

fn b4(i: u32, n: u32) -> vec4<f32> { return decoded(p.first_weight + i); }
