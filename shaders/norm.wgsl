// LayerNorm, or without CENTRED RMSNorm. `stats` holds each row's mean and reciprocal deviation.

fn gain(column: u32) -> f32 { return select(1.0, weight(column), HAS_weight); }

fn normalised(row: u32, column: u32) -> f32 {
    return (input(row * p.width + column) - stats(2u * row)) * stats(2u * row + 1u);
}

@compute @workgroup_size(THREADS)
fn forward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = group_number(id);
    if row >= p.end_group { return; }
    let start = row * p.width;
    var mean = 0.0;
    if CENTRED {
        // Summing differences from the first value keeps a large common offset out of the error.
        let origin = input(start);
        var sum = 0.0;
        for (var i = thread; i < p.width; i += THREADS) { sum += input(start + i) - origin; }
        mean = origin + workgroup_sum(thread, sum) / f32(p.width);
    }
    var squares = 0.0;
    for (var i = thread; i < p.width; i += THREADS) {
        let deviation = input(start + i) - mean;
        squares += deviation * deviation;
    }
    let scale = 1.0 / sqrt(workgroup_sum(thread, squares) / f32(p.width) + p.eps);
    for (var i = thread; i < p.width; i += THREADS) {
        set_out(start + i, (input(start + i) - mean) * scale * gain(i) + bias(i));
    }
    if thread == 0u {
        set_stats(2u * row, mean);
        set_stats(2u * row + 1u, scale);
    }
}

@compute @workgroup_size(THREADS)
fn backward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = group_number(id);
    if row >= p.end_group { return; }
    let start = row * p.width;
    var sums = vec2(0.0);
    for (var i = thread; i < p.width; i += THREADS) {
        sums += grad(start + i) * gain(i) * vec2(1.0, normalised(row, i));
    }
    var shift = 0.0;
    if CENTRED { shift = workgroup_sum(thread, sums.x) / f32(p.width); }
    let stretch = workgroup_sum(thread, sums.y) / f32(p.width);
    for (var i = thread; i < p.width; i += THREADS) {
        set_out(start + i, (grad(start + i) * gain(i) - shift - normalised(row, i) * stretch) * stats(2u * row + 1u));
    }
}

// Partial sums of the weight's and the bias's gradients, [part, 2, width]: a thread a column.
@compute @workgroup_size(THREADS)
fn parameter_partials(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let bands = (p.width + THREADS - 1u) / THREADS;
    let part = group / bands;
    let column = group % bands * THREADS + thread;
    if group >= p.end_group || column >= p.width { return; }
    var sums = vec2(0.0);
    for (var row = part * p.rows_per_part; row < min(p.rows, (part + 1u) * p.rows_per_part); row++) {
        sums += grad(row * p.width + column) * vec2(normalised(row, column), 1.0);
    }
    set_out(2u * part * p.width + column, sums.x);
    set_out((2u * part + 1u) * p.width + column, sums.y);
}
