// Functions that WGSL lacks, or that some drivers get wrong. The polynomials are those of
// rust/kernels/src/simd/math.rs.

fn with_sign_of(magnitude: f32, x: f32) -> f32 {
    return from_bits(bitcast<u32>(magnitude) | (bitcast<u32>(x) & 0x80000000u));
}

// The built-in gives NaN for large inputs on Metal and Mali.
fn safe_tanh(x: f32) -> f32 {
    let u = x * x;
    let near_zero = x * (1.0 + u * (-0.3333331 + u * (0.13332461 + u * (-0.05384271
        + u * (0.021039676 + u * -0.0062355595)))));
    let decay = safe_exp(-2.0 * abs(x));
    return select(with_sign_of((1.0 - decay) / (1.0 + decay), x), near_zero, abs(x) < 0.55);
}

fn logistic(x: f32) -> f32 {
    let decay = safe_exp(-abs(x));
    return select(1.0, decay, x < 0.0) / (1.0 + decay);
}

// The standard normal's mass beyond |x|.
fn normal_tail(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.3 * min(abs(x), 100.0));
    let fit = 0.119625166 + t * (0.12081688 + t * (0.09952316 + t * (0.12984309 + t * (-0.056095246
        + t * (0.20896387 + t * (-0.15871318 + t * 0.036036193))))));
    return fit * t * safe_exp(-0.5 * x * x);
}

fn normal_below(x: f32) -> f32 {
    let tail = normal_tail(x);
    return select(1.0 - tail, tail, x < 0.0);
}

fn error_function(x: f32) -> f32 {
    let u = x * x;
    let near_zero = x * (1.1283792 + u * (-0.3761262 + u * (0.11283377 + u * (-0.026834624
        + u * (0.005114346 + u * -0.00067495136)))));
    return select(with_sign_of(1.0 - 2.0 * normal_tail(1.4142135 * x), x), near_zero, abs(x) < 0.75);
}

// The built-in is only good to an absolute 2^-21, which near 1 is no relative accuracy at all.
fn safe_log(x: f32) -> f32 {
    if is_zero(x) { return -infinity(); }
    if is_nan(x) || x < 0.0 { return not_a_number(); }
    if !is_finite(x) { return x; }
    if x < 0.7 || x > 1.4 { return log(x); }
    let s = (x - 1.0) / (x + 1.0);
    let u = s * s;
    return 2.0 * s * (1.0 + u * (1.0 / 3.0 + u * (0.2 + u * (1.0 / 7.0 + u / 9.0))));
}

// The built-in gives NaN for a negative base, and anything for a zero one.
fn safe_pow(base: f32, exponent: f32) -> f32 {
    if is_zero(exponent) || bitcast<u32>(base) == 0x3f800000u { return 1.0; }
    if is_nan(base) || is_nan(exponent) { return not_a_number(); }
    let whole = floor(exponent) == exponent;
    if whole && abs(exponent) <= 64.0 {
        var result = 1.0;
        var square = select(base, 1.0 / base, exponent < 0.0);
        for (var bits = u32(abs(exponent)); bits != 0u; bits >>= 1u) {
            if (bits & 1u) == 1u { result *= square; }
            square *= square;
        }
        return result;
    }
    if base < 0.0 && is_finite(base) && !whole { return not_a_number(); }
    var magnitude = pow(abs(base), exponent);
    if abs(base) == 1.0 {
        magnitude = 1.0;
    } else if is_zero(base) || !is_finite(base) || !is_finite(exponent) {
        magnitude = select(0.0, infinity(), (abs(base) > 1.0) == (exponent > 0.0));
    }
    let odd = whole && floor(exponent * 0.5) * 2.0 != exponent;
    return select(magnitude, with_sign_of(magnitude, base), odd);
}
