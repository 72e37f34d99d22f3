// The largest value in a row of `input`, and the sum of e^(x - largest).
fn peak_and_mass(thread: u32, start: u32) -> vec2<f32> {
    var largest = LOWEST;
    for (var i = thread; i < p.width; i += THREADS) { largest = max(largest, input(start + i)); }
    let peak = workgroup_max(thread, largest);
    var sum = 0.0;
    for (var i = thread; i < p.width; i += THREADS) { sum += safe_exp(input(start + i) - peak); }
    let mass = workgroup_sum(thread, sum);
    // Only a row that is all minus infinity has no mass, and it has no softmax either.
    return vec2(peak, select(mass, not_a_number(), is_zero(mass)));
}
