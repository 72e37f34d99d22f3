// The backward pass. `weight_grad` and `bias_grad` have an element for each line.

// The sums of the gradient times the standardised input, and of the gradient.
alias Partial = vec2<f32>;

fn merged(a: Partial, b: Partial) -> Partial { return a + b; }

fn stats_of(line: u32) -> vec2<f32> { return vec2(stats(line / p.members * 2u), stats(line / p.members * 2u + 1u)); }

fn sums_of_share(share: Share) -> Partial {
    let known = stats_of(share.line);
    var along = vec4(0.0);
    var total = vec4(0.0);
    for (var i = share.first; i < share.end; i += p.lanes) {
        let quad = quad_of(share.line, i);
        let grads = grad4(quad.at, quad.n);
        along += select(vec4(0.0), grads * ((input4(quad.at, quad.n) - known.x) * known.y), first_lanes(quad.n));
        total += grads;
    }
    return vec2(lane_sum(along), lane_sum(total));
}

// Over `count` lines from `first`, and if `is_weighted` each times its weight.
fn sums_of_partials(lane: u32, first: u32, count: u32, is_weighted: bool) -> Partial {
    var own = vec2(0.0);
    for (var i = first * p.parts + lane; i < (first + count) * p.parts; i += p.lanes) {
        own += vec2(partials(2u * i), partials(2u * i + 1u)) * select(1.0, gain(i / p.parts), is_weighted);
    }
    return own;
}

@compute @workgroup_size(256)
fn batch_norm_sums(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let share = share_of(group, thread);
    let found = team_fold(thread, sums_of_share(share));
    if share.is_leader {
        set_partials(2u * (share.line * p.parts + share.part), found.x);
        set_partials(2u * (share.line * p.parts + share.part) + 1u, found.y);
    }
}

@compute @workgroup_size(256)
fn batch_norm_backward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let share = share_of(group, thread);
    var of_line = vec2(0.0);
    if HAS_partials {
        of_line = team_fold(thread, sums_of_partials(share.lane, share.line, 1u, false));
    } else if HAS_weight_grad || !FROZEN {
        of_line = team_fold(thread, sums_of_share(share));
    }
    let own_gain = gain(share.line);
    var of_set = of_line * own_gain;
    if HAS_partials && p.members > 1u {
        of_set = team_fold(thread, sums_of_partials(share.lane, first_of_set(share.line), p.members, true));
    }

    let known = stats_of(share.line);
    let stretch = of_set.x / p.count * known.y;
    let shift = of_set.y / p.count;
    for (var i = share.first; i < share.end; i += p.lanes) {
        let quad = quad_of(share.line, i);
        var grads = grad4(quad.at, quad.n) * own_gain;
        if !FROZEN { grads -= (input4(quad.at, quad.n) - known.x) * stretch + shift; }
        set_out4(quad.at, quad.n, grads * known.y);
    }
    if share.is_leader && share.part == 0u {
        set_weight_grad(share.line, of_line.x);
        set_bias_grad(share.line, of_line.y);
    }
}
