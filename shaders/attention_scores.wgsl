// From dot products to scores: the scale, what is visible, the soft cap, the mask and dropout.

// Of one query and four keys.
struct Scores {
    visible: vec4<bool>,
    value: vec4<f32>,
    // The soft cap's derivative.
    slope: vec4<f32>,
}

// The keys that query i sees, but for the mask. The end may come before the start.
fn seen_by(i: u32) -> Span {
    let after = i + p.query_offset + 1u;
    return Span(after - min(after, p.window), select(p.keys, min(p.keys, after), p.causal != 0u));
}

// Each of these is for query i, and the keys from j on.
fn mask_of(batch: u32, head: u32, i: u32, j: u32) -> vec4<f32> {
    let strides = p.mask_strides[0];
    let start = min(i, p.queries - 1u) * strides.y + head * strides.z + batch * strides.w;
    let at = min(vec4(0u, 1u, 2u, 3u) + j, vec4(p.keys - 1u)) * strides.x + start;
    return vec4(mask(at.x), mask(at.y), mask(at.z), mask(at.w));
}

fn scores_of(products: vec4<f32>, bias: vec4<f32>, i: u32, j: u32) -> Scores {
    let seen = seen_by(i);
    let count = select(0u, seen.end - min(seen.start, seen.end), i < p.queries);
    // A key before the start wraps round to a large number.
    var scores = Scores(vec4(0u, 1u, 2u, 3u) + (j - seen.start) < vec4(count), products * p.scale, vec4(1.0));
    if CAPPED {
        let z = scores.value / p.cap;
        let squashed = vec4(safe_tanh(z.x), safe_tanh(z.y), safe_tanh(z.z), safe_tanh(z.w));
        scores.value = squashed * p.cap;
        scores.slope = 1.0 - squashed * squashed;
    }
    if HAS_mask {
        scores.visible &= bitcast<vec4<u32>>(bias) != vec4(0xff800000u);
        scores.value += bias;
    }
    return scores;
}

fn dropout_of(batch: u32, head: u32, i: u32, j: u32) -> vec4<f32> {
    var factors = vec4(1.0);
    if DROPOUT {
        for (var lane = 0u; lane < 4u; lane++) {
            factors = vec4(factors.yzw, dropout_factor(wide_mul_add(stats_row(batch, head, i), p.keys, j + lane)));
        }
    }
    return factors;
}
