// The forward pass. `mean` and `variance` are results, or with FROZEN they are given.

// Of the values' differences from their set's origin. Squares are about the mean of these very values, and are merged
// by Chan's rule, so one pass loses nothing to cancellation.
struct Partial { count: f32, sum: f32, squares: f32 }

fn merged(a: Partial, b: Partial) -> Partial {
    if a.count == 0.0 { return b; }
    if b.count == 0.0 { return a; }
    let count = a.count + b.count;
    let gap = b.sum / b.count - a.sum / a.count;
    return Partial(count, a.sum + b.sum, a.squares + b.squares + gap * gap * (a.count * b.count / count));
}

// A typical value, which keeps a large common offset out of the sums: the median of three, lest it be an outlier.
fn origin_of(line: u32) -> f32 {
    let first = first_of_set(line);
    let a = input(quad_of(first, 0u).at);
    let b = input(quad_of(first, p.quads / 2u).at);
    let c = input(quad_of(first, p.quads - 1u).at);
    let median = max(min(a, b), min(max(a, b), c));
    return select(0.0, median, is_finite(median));
}

fn moments_of_share(share: Share, origin: f32) -> Partial {
    var own = Partial();
    for (var i = share.first; i < share.end; i += p.lanes) {
        let quad = quad_of(share.line, i);
        let count = f32(min(quad.n, 4u));
        let differences = select(vec4(0.0), input4(quad.at, quad.n) - origin, first_lanes(quad.n));
        let sum = lane_sum(differences);
        let deviations = select(vec4(0.0), differences - sum / count, first_lanes(quad.n));
        own = merged(own, Partial(count, sum, lane_sum(deviations * deviations)));
    }
    return own;
}

fn moments_of_partials(share: Share) -> Partial {
    var own = Partial();
    for (var i = share.lane; i < p.members * p.parts; i += p.lanes) {
        let at = 3u * (first_of_set(share.line) * p.parts + i);
        own = merged(own, Partial(partials(at), partials(at + 1u), partials(at + 2u)));
    }
    return own;
}

@compute @workgroup_size(256)
fn batch_norm_moments(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let share = share_of(group, thread);
    let found = team_fold(thread, moments_of_share(share, origin_of(share.line)));
    if share.is_leader {
        let at = 3u * (share.line * p.parts + share.part);
        set_partials(at, found.count);
        set_partials(at + 1u, found.sum);
        set_partials(at + 2u, found.squares);
    }
}

// The set's mean and variance.
fn statistics(share: Share, thread: u32) -> vec2<f32> {
    if FROZEN { return vec2(mean(share.line), variance(share.line)); }
    let origin = origin_of(share.line);
    var own: Partial;
    if HAS_partials { own = moments_of_partials(share); } else { own = moments_of_share(share, origin); }
    let found = team_fold(thread, own);
    return vec2(origin + found.sum / p.count, found.squares / p.count);
}

@compute @workgroup_size(256)
fn batch_norm(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let share = share_of(group, thread);
    let found = statistics(share, thread);
    let standard = 1.0 / sqrt(found.y + p.eps);
    let scale = standard * gain(share.line);
    let shift = bias(share.line % p.channels);
    for (var i = share.first; i < share.end; i += p.lanes) {
        let quad = quad_of(share.line, i);
        set_out4(quad.at, quad.n, (input4(quad.at, quad.n) - found.x) * scale + shift);
    }
    if share.is_leader && share.part == 0u && share.line % p.members == 0u {
        let which = share.line / p.members;
        set_stats(2u * which, found.x);
        set_stats(2u * which + 1u, standard);
        set_mean(which, found.x);
        set_variance(which, found.y);
    }
}
