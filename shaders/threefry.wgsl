// Threefry-2x32-20, as in rust/kernels/src/random.rs. Keys and counters are (low, high).

fn threefry_round(x: vec2<u32>, rotation: u32) -> vec2<u32> {
    let sum = x.x + x.y;
    return vec2(sum, ((x.y << rotation) | (x.y >> (32u - rotation))) ^ sum);
}

fn threefry_even(x: vec2<u32>) -> vec2<u32> {
    return threefry_round(threefry_round(threefry_round(threefry_round(x, 13u), 15u), 26u), 6u);
}

fn threefry_odd(x: vec2<u32>) -> vec2<u32> {
    return threefry_round(threefry_round(threefry_round(threefry_round(x, 17u), 29u), 16u), 24u);
}

fn threefry(counter: vec2<u32>) -> vec2<u32> {
    let parity = p.key_low ^ p.key_high ^ 0x1bd11bdau;
    var x = counter + vec2(p.key_low, p.key_high);
    x = threefry_even(x) + vec2(p.key_high, parity + 1u);
    x = threefry_odd(x) + vec2(parity, p.key_low + 2u);
    x = threefry_even(x) + vec2(p.key_low, p.key_high + 3u);
    x = threefry_odd(x) + vec2(p.key_high, parity + 4u);
    return threefry_even(x) + vec2(parity, p.key_low + 5u);
}

fn dropout_factor(index: vec2<u32>) -> f32 {
    return select(p.keep_scale, 0.0, (threefry(index).x >> 8u) < p.threshold);
}
