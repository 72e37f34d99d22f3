// Random draws and dropout, on contiguous arrays.

const UNIFORM: u32 = 0u;
const NORMAL: u32 = 1u;

fn unit(bits: u32) -> f32 { return f32(bits >> 8u) / 16777216.0; }

// cos(2 pi t) for t in [0, 1), by the sine's series. The built-in may be off by 2^-11.
fn cos_turns(t: f32) -> f32 {
    let x = 6.2831853 * (abs(t - 0.5) - 0.25);
    let u = x * x;
    return x * (1.0 - u / 6.0 * (1.0 - u / 20.0 * (1.0 - u / 42.0 * (1.0 - u / 72.0 * (1.0 - u / 110.0)))));
}

@compute @workgroup_size(256)
fn draw(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let index = group * 256u + thread;
    if group >= p.end_group || index >= p.len { return; }
    let counter = vec2(index, 0u);
    if HAS_input {
        set_out(index, input(index) * dropout_factor(counter));
    } else if DISTRIBUTION == UNIFORM {
        set_out(index, unit(threefry(counter).x));
    } else {
        let bits = threefry(counter);
        set_out(index, sqrt(-2.0 * safe_log(1.0 - unit(bits.x))) * cos_turns(unit(bits.y)));
    }
}
