// Joins the outputs of attention's parts, which are [part, row, size]: by their softmaxes if they have `part_stats`,
// and else by adding. `p.lanes` threads share a quad of the output, and take the parts in turn.

struct Partial { softmax: Softmax, quad: vec4<f32> }

var<workgroup> partials: array<Partial, 128>;

fn join(a: Partial, b: Partial) -> Partial {
    if !HAS_part_stats { return Partial(a.softmax, a.quad + b.quad); }
    let both = joined(a.softmax, b.softmax);
    return Partial(both.softmax, a.quad * both.shares.x + b.quad * both.shares.y);
}

@compute @workgroup_size(128)
fn join_attention(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let side_by_side = 128u / p.lanes;
    let quads = (p.size + 3u) / 4u;
    let quad = group * side_by_side + thread % side_by_side;
    let row = min(quad / quads, p.rows - 1u);
    let column = quad % quads * 4u;
    var total = Partial(Softmax(LOWEST, 0.0), vec4(0.0));
    for (var part = thread / side_by_side; part < p.parts; part += p.lanes) {
        let at = part * p.rows + row;
        total = join(total, Partial(from_stats(part_stats4(2u * at, 2u)), parts4(at * p.size + column, p.size - column)));
    }
    partials[thread] = total;
    workgroupBarrier();
    if thread < side_by_side && quad / quads < p.rows {
        for (var lane = 1u; lane < p.lanes; lane++) { total = join(total, partials[thread + lane * side_by_side]); }
        set_out4(locate(row, 3u, p.out_shape, p.out_strides) + column, p.size - column, total.quad);
        if column == 0u { set_stats4(2u * row, 2u, to_stats(total.softmax)); }
    }
}
