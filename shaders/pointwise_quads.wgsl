// out = apply(a, b, c, d), a quad a thread, where the output's rows are contiguous and whole quads.
// Along a row, an input is contiguous too or REPEATS one element. The header gives `apply`.

@compute @workgroup_size(256)
fn pointwise_quads(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let index = 4u * (group * 256u + thread);
    if group >= p.end_group || index >= p.len || is_stopped() { return; }
    let a_at = locate(index, RANK, p.shape, p.a_strides);
    let b_at = locate(index, RANK, p.shape, p.b_strides);
    let c_at = locate(index, RANK, p.shape, p.c_strides);
    let d_at = locate(index, RANK, p.shape, p.d_strides);
    var x: vec4<T>;
    var y: vec4<T>;
    var z: vec4<T>;
    var w: vec4<T>;
    if A_REPEATS { x = vec4(a(a_at)); } else { x = a4(a_at, 4u); }
    if B_REPEATS { y = vec4(b(b_at)); } else { y = b4(b_at, 4u); }
    if C_REPEATS { z = vec4(c(c_at)); } else { z = c4(c_at, 4u); }
    if D_REPEATS { w = vec4(d(d_at)); } else { w = d4(d_at, 4u); }
    let result = vec4(
        apply(x.x, y.x, z.x, w.x), apply(x.y, y.y, z.y, w.y), apply(x.z, y.z, z.z, w.z), apply(x.w, y.w, z.w, w.w));
    set_out4(locate(index, RANK, p.shape, p.out_strides), 4u, result);
}
