// Joining softmaxes over different keys.

// What is stored of one is its peak score and the reciprocal of its mass, which is 0 if it has seen no key.
struct Softmax { peak: f32, mass: f32 }

fn inverted(x: f32) -> f32 { return select(1.0 / x, 0.0, is_zero(x)); }
fn to_stats(softmax: Softmax) -> vec4<f32> { return vec4(softmax.peak, inverted(softmax.mass), 0.0, 0.0); }
fn from_stats(stored: vec4<f32>) -> Softmax { return Softmax(stored.x, inverted(stored.y)); }

// `shares` are the weights of the two results in the joint one.
struct Joined { softmax: Softmax, shares: vec2<f32> }

fn joined(a: Softmax, b: Softmax) -> Joined {
    let peak = max(a.peak, b.peak);
    let masses = vec2(a.mass * safe_exp(a.peak - peak), b.mass * safe_exp(b.peak - peak));
    let mass = masses.x + masses.y;
    return Joined(Softmax(peak, mass), masses * inverted(mass));
}
