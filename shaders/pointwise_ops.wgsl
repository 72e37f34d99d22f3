// The elementary steps of rust/kernels/src/pointwise/trace.rs, as `float_NAME` and `int_NAME`. Every other pointwise
// op is generated from them.

// Under fast math, which Metal always has, a comparison of NaN or infinity may give anything. So those go by their bits.
fn both_finite(a: f32, b: f32) -> bool { return is_finite(a) && is_finite(b); }
fn ordered(a: f32, b: f32) -> bool { return !is_nan(a) && !is_nan(b); }
// -1 for minus infinity, 1 for infinity, and 0 for all between.
fn end_of(a: f32) -> i32 { return select((bitcast<i32>(a) >> 31u) | 1, 0, is_finite(a)); }

fn float_neg(a: f32) -> f32 { return from_bits(bitcast<u32>(a) ^ 0x80000000u); }
fn float_abs(a: f32) -> f32 { return from_bits(bitcast<u32>(a) & 0x7fffffffu); }
fn float_sqrt(a: f32) -> f32 { return select(sqrt(a), not_a_number(), a < 0.0); }
fn float_exp(a: f32) -> f32 { return select(safe_exp(a), infinity(), a > 88.73); }
fn float_log(a: f32) -> f32 { return safe_log(a); }
fn float_log2(a: f32) -> f32 { return log_to_base(a, 2.0, 1.442695); }
fn float_log10(a: f32) -> f32 { return log_to_base(a, 10.0, 0.4342945); }
fn float_tanh(a: f32) -> f32 { return safe_tanh(a); }
fn float_erf(a: f32) -> f32 { return error_function(a); }
fn float_normal_cdf(a: f32) -> f32 { return normal_below(a); }
fn float_sigmoid(a: f32) -> f32 { return logistic(a); }
fn float_log1p(a: f32) -> f32 { return log_one_plus(a); }
fn float_expm1(a: f32) -> f32 { return exp_minus_one(a); }
fn float_sin(a: f32) -> f32 { return sine_of_magnitude(a, select(0u, 2u, a < 0.0)); }
fn float_cos(a: f32) -> f32 { return sine_of_magnitude(a, 1u); }
fn float_atan(a: f32) -> f32 { return arctangent(a); }
fn float_floor(a: f32) -> f32 { return floor(a); }
fn float_round(a: f32) -> f32 { return nearest_whole(a); }
fn float_div(a: f32, b: f32) -> f32 { return quotient(a, b); }
fn float_pow(a: f32, b: f32) -> f32 { return safe_pow(a, b); }
fn float_fmod(a: f32, b: f32) -> f32 { return exact_remainder(a, b); }
fn float_exact_div(a: f32, b: f32) -> f32 { return round(a / b); }
fn float_isnan(a: f32) -> bool { return is_nan(a); }
fn float_eq(a: f32, b: f32) -> bool { return select(ordered(a, b) && end_of(a) == end_of(b), a == b, both_finite(a, b)); }
fn float_lt(a: f32, b: f32) -> bool { return select(ordered(a, b) && end_of(a) < end_of(b), a < b, both_finite(a, b)); }
fn float_le(a: f32, b: f32) -> bool { return select(ordered(a, b) && end_of(a) <= end_of(b), a <= b, both_finite(a, b)); }

fn int_neg(a: i32) -> i32 { return -a; }
fn int_abs(a: i32) -> i32 { return abs(a); }
fn int_floor(a: i32) -> i32 { return a; }
fn int_round(a: i32) -> i32 { return a; }
// Some drivers leave `%` undefined for negative numbers.
fn int_fmod(a: i32, b: i32) -> i32 { return select(a - a / b * b, 0, b == 0); }
fn int_exact_div(a: i32, b: i32) -> i32 { return select(a / b, 0, b == 0); }
fn int_isnan(a: i32) -> bool { return false; }
fn int_eq(a: i32, b: i32) -> bool { return a == b; }
fn int_lt(a: i32, b: i32) -> bool { return a < b; }
fn int_le(a: i32, b: i32) -> bool { return a <= b; }

fn int_pow(a: i32, b: i32) -> i32 {
    if b < 0 && abs(a) != 1 { return 0; }
    var result = 1;
    var square = a;
    for (var bits = u32(abs(b)); bits != 0u; bits >>= 1u) {
        if (bits & 1u) == 1u { result *= square; }
        square *= square;
    }
    return result;
}
