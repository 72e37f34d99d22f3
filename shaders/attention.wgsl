// Attention and its gradients, in memory linear in the context. A launch covers one span of the
// keys (or, for their gradients, of the queries), and with `p.resume` continues the one before.

var<workgroup> across_row: array<f32, 64>;

// The values of the four threads that share this one's row.
fn row_values(thread: u32, own: f32) -> vec4<f32> {
    workgroupBarrier();
    across_row[thread] = own;
    workgroupBarrier();
    let first = thread / 4u * 4u;
    return vec4(across_row[first], across_row[first + 1u], across_row[first + 2u], across_row[first + 3u]);
}

// (batch, head, first position) of a workgroup's tile.
fn tile_of(group: u32, heads: u32, positions: u32) -> vec3<u32> {
    let tiles = (positions + TILE - 1u) / TILE;
    return vec3(group / tiles / heads, group / tiles % heads, group % tiles * TILE);
}

// `stats` gets each query's peak score and the reciprocal of its softmax's mass.
@compute @workgroup_size(64)
fn forward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let tile = tile_of(group, p.heads, p.queries);
    let i = tile.z + thread / 4u;
    let row = stats_row(tile.x, tile.y, i);
    var peak = LOWEST;
    var mass = 0.0;
    var earlier_mass = 0.0;
    if p.resume != 0u && i < p.queries && !is_zero(stats(2u * row + 1u)) {
        peak = stats(2u * row);
        earlier_mass = 1.0 / stats(2u * row + 1u);
    }

    let span = visible_keys(tile.z);
    for (var first = span.x; first < span.y; first += TILE) {
        let dots = dot_products(thread, query_rows(tile.x, tile.y, tile.z), key_rows(tile.x, tile.y, first));
        var scores: array<Score, 4>;
        var largest = peak;
        for (var k = 0u; k < 4u; k++) {
            scores[k] = score_of(dots[k], tile.x, tile.y, i, first + thread % 4u * 4u + k);
            if scores[k].visible { largest = max(largest, scores[k].value); }
        }
        let all = row_values(thread, largest);
        let new_peak = max(max(all.x, all.y), max(all.z, all.w));
        let shrink = safe_exp(peak - new_peak);
        peak = new_peak;
        mass *= shrink;
        earlier_mass *= shrink;
        for (var n = 0u; n < VALUE_QUADS; n++) { sums[n] *= shrink; }
        var weights = vec4(0.0);
        for (var k = 0u; k < 4u; k++) {
            let weight = select(0.0, safe_exp(scores[k].value - peak), scores[k].visible);
            mass += weight;
            weights[k] = weight * scores[k].dropout;
        }
        accumulate(thread, weights, value_rows(tile.x, tile.y, first), 0u);
    }

    // The row's other threads must have read `stats` before it is written.
    storageBarrier();
    let total = dot(row_values(thread, mass), vec4(1.0)) + earlier_mass;
    if i >= p.queries { return; }
    let reciprocal = select(1.0 / total, 0.0, is_zero(total));
    let start = offset_of(p.out_strides, tile.x, tile.y, i);
    write_row(thread, false, start, VALUE_SIZE, 0u, reciprocal, earlier_mass * reciprocal);
    if thread % 4u == 0u {
        set_stats(2u * row, peak);
        set_stats(2u * row + 1u, reciprocal);
    }
}

// Copies `stats` to `out` with a third column: the dot product of the result (here `value`) and
// its gradient, which the softmax's rule subtracts. A thread a query.
@compute @workgroup_size(64)
fn prepare_backward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let row = group * 64u + thread;
    let batch = row / p.queries / p.heads;
    if group >= p.end_group || batch >= p.batches { return; }
    let head = row / p.queries % p.heads;
    let result_start = offset_of(p.value_strides, batch, head, row % p.queries);
    let grad_start = offset_of(p.grad_strides, batch, head, row % p.queries);
    var expected = 0.0;
    for (var column = 0u; column < VALUE_SIZE; column++) {
        expected += value(result_start + column) * grad(grad_start + column);
    }
    set_out(3u * row, stats(2u * row));
    set_out(3u * row + 1u, stats(2u * row + 1u));
    set_out(3u * row + 2u, expected);
}

// (the weight after dropout, the dot product's gradient) for query i and key j.
fn weight_and_grad(product: f32, weight_grad: f32, batch: u32, head: u32, i: u32, j: u32) -> vec2<f32> {
    let score = score_of(product, batch, head, i, j);
    if !score.visible { return vec2(0.0); }
    let row = 3u * stats_row(batch, head, i);
    let weight = safe_exp(score.value - stats(row)) * stats(row + 1u);
    return weight * vec2(score.dropout, (weight_grad * score.dropout - stats(row + 2u)) * score.slope);
}

@compute @workgroup_size(64)
fn query_grad(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let tile = tile_of(group, p.heads, p.queries);
    let i = tile.z + thread / 4u;
    let span = visible_keys(tile.z);
    for (var first = span.x; first < span.y; first += TILE) {
        let keys = key_rows(tile.x, tile.y, first);
        let dots = dot_products(thread, query_rows(tile.x, tile.y, tile.z), keys);
        let weight_grads = dot_products(thread, grad_rows(tile.x, tile.y, tile.z), value_rows(tile.x, tile.y, first));
        var dot_grads = vec4(0.0);
        for (var k = 0u; k < 4u; k++) {
            dot_grads[k] = weight_and_grad(dots[k], weight_grads[k], tile.x, tile.y, i, first + thread % 4u * 4u + k).y;
        }
        accumulate(thread, dot_grads, keys, 0u);
    }
    if i < p.queries { write_row(thread, false, offset_of(p.out_strides, tile.x, tile.y, i), KEY_SIZE, 0u, 1.0, 1.0); }
}

// Here a tile's rows are keys. A launch takes one member of each group of query heads.
@compute @workgroup_size(64)
fn key_and_value_grads(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let tile = tile_of(group, p.heads / p.heads_per_key, p.keys);
    let head = tile.y * p.heads_per_key + p.member;
    let j = tile.z + thread / 4u;
    for (var first = p.span_start; first < p.span_end; first += TILE) {
        let position = first + p.query_offset;
        if (CAUSAL && position + TILE <= tile.z) || (WINDOWED && tile.z + TILE + p.window <= position) { continue; }
        let queries = query_rows(tile.x, head, first);
        let grads = grad_rows(tile.x, head, first);
        let dots = dot_products(thread, key_rows(tile.x, head, tile.z), queries);
        let weight_grads = dot_products(thread, value_rows(tile.x, head, tile.z), grads);
        var weights = vec4(0.0);
        var dot_grads = vec4(0.0);
        for (var k = 0u; k < 4u; k++) {
            let both = weight_and_grad(dots[k], weight_grads[k], tile.x, head, first + thread % 4u * 4u + k, j);
            weights[k] = both.x;
            dot_grads[k] = both.y;
        }
        accumulate(thread, dot_grads, queries, 0u);
        accumulate(thread, weights, grads, KEY_QUADS);
    }
    if j >= p.keys { return; }
    write_row(thread, false, offset_of(p.out_strides, tile.x, tile.y, j), KEY_SIZE, 0u, 1.0, 1.0);
    write_row(thread, true, offset_of(p.second_out_strides, tile.x, tile.y, j), VALUE_SIZE, KEY_QUADS, 1.0, 1.0);
}
