// Random draws and dropout, on contiguous arrays.

const UNIFORM: u32 = 0u;
const NORMAL: u32 = 1u;

fn unit(bits: u32) -> f32 { return f32(bits >> 8u) / 16777216.0; }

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
        set_out(index, sqrt(-2.0 * safe_log(1.0 - unit(bits.x))) * sine_of_magnitude(6.2831855 * unit(bits.y), 1u));
    }
}
