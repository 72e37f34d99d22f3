// Attention and its gradients, in memory linear in the context. A workgroup makes ROWS rows of an output, from tiles
// of ROWS x COLUMNS scores. A thread has a 4 x 4 block of the tile, and one of each chunk of COLUMNS of the output.
// A launch covers one span of the keys (or, for their gradients, of the queries), and may continue the one before it.
//
// The products are those of attention_products.wgsl or of attention_cooperative.wgsl.

const ACROSS: u32 = COLUMNS / 4u;
const THREADS: u32 = ROWS / 4u * ACROSS;

// It stays in registers only if no loop indexes it but short ones over all of it, which compilers unroll.
alias Sums = array<Block, CHUNKS>;

// Where a thread's block starts in a tile.
fn block_row(thread: u32) -> u32 { return thread / ACROSS * 4u; }
fn block_column(thread: u32) -> u32 { return thread % ACROSS * 4u; }

// Folds a value for each of a block's rows over the threads that share those rows.
fn fold_rows(thread: u32, own: vec4<f32>, largest: bool) -> vec4<f32> {
    workgroupBarrier();
    share(thread, own);
    workgroupBarrier();
    var folded = vec4(select(0.0, LOWEST, largest));
    for (var other = thread / ACROSS * ACROSS; other < (thread / ACROSS + 1u) * ACROSS; other += 4u) {
        let some = Block(shared_by(other), shared_by(other + 1u), shared_by(other + 2u), shared_by(other + 3u));
        let most = max(max(some[0], some[1]), max(some[2], some[3]));
        folded = select(folded + ((some[0] + some[1]) + (some[2] + some[3])), max(folded, most), largest);
    }
    return folded;
}

struct Tile { batch: u32, head: u32, first: u32, span: Span, out_batch: u32 }

// With `last_first` the longest causal rows start first, and the short ones fill the gaps at the end.
fn tile_of(group: u32, heads: u32, positions: u32, last_first: bool) -> Tile {
    let tiles = (positions + ROWS - 1u) / ROWS;
    let place = select(group % tiles, tiles - 1u - group % tiles, last_first);
    let out_batch = group / tiles / heads;
    return Tile(out_batch % p.batches, group / tiles % heads, place * ROWS, span_of(out_batch / p.batches), out_batch);
}

// The part of its span that a tile of queries can see.
fn visible_keys(tile: Tile) -> Span {
    let start = seen_by(tile.first).start / COLUMNS * COLUMNS;
    return Span(max(tile.span.start, start), min(tile.span.end, seen_by(tile.first + ROWS - 1u).end));
}

// All its loads are issued at once.
fn mask_block(batch: u32, head: u32, i: u32, j: u32) -> Block {
    return Block(
        mask_of(batch, head, i, j), mask_of(batch, head, i + 1u, j),
        mask_of(batch, head, i + 2u, j), mask_of(batch, head, i + 3u, j));
}

// Writes a tile's rows of `out`, or of `second_out`, whose shape is (positions, size). Each row is multiplied by its
// factor, and goes on top of its old factor times what an earlier launch left there.
fn write_sums(
    thread: u32, tile: Tile, is_second: bool, shape: vec2<u32>,
    sums: ptr<function, Sums>, factors: vec4<f32>, old_factors: vec4<f32>,
) {
    let strides = select(p.out_strides[0], p.second_out_strides[0], is_second);
    let first = tile.first + block_row(thread);
    for (var column = block_column(thread); column < shape.y; column += COLUMNS) {
        var block = scale_rows((*sums)[0], factors);
        var old = old_factors;
        for (var row = first; row < min(shape.x, first + 4u); row++) {
            let at = row * strides.x + tile.head * strides.y + tile.out_batch * strides.z + column;
            let n = shape.y - column;
            var total = block[0];
            if is_second {
                if p.continues != 0u { total += second_out4(at, n) * old.x; }
                set_second_out4(at, n, total);
            } else {
                if p.continues != 0u { total += out4(at, n) * old.x; }
                set_out4(at, n, total);
            }
            block = pushed(block, vec4(0.0));
            old = old.yzwx;
        }
        for (var chunk = 0u; chunk < CHUNKS; chunk++) { (*sums)[chunk] = (*sums)[min(chunk + 1u, CHUNKS - 1u)]; }
    }
}

@compute @workgroup_size(THREADS)
fn attend(@builtin(workgroup_id) id: vec3<u32>, thread: Thread) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let tile = tile_of(group, p.heads, p.queries, true);
    let key_head = tile.head / p.heads_per_key;
    let i = tile.first + block_row(thread.index);
    var sums = Sums();
    // Each lane of these is one of the block's rows.
    var peak = vec4(LOWEST);
    var mass = vec4(0.0);

    let span = visible_keys(tile);
    for (var first = span.start; first < span.end; first += COLUMNS) {
        let keys = key_rows(tile.batch, key_head, first, span.end);
        var block = dot_products(thread, query_rows(tile.batch, tile.head, tile.first), keys);
        let j = first + block_column(thread.index);
        // The mask, and then 1 for each key that is visible.
        var seen = mask_block(tile.batch, tile.head, i, j);
        let values = value_rows(tile.batch, key_head, first, span.end);
        prefetch(thread, values);
        var largest = vec4(0.0);
        for (var row = 0u; row < 4u; row++) {
            let scores = scores_of(block[0], seen[0], i + row, j);
            block = pushed(block, select(vec4(LOWEST), scores.value, scores.visible));
            seen = pushed(seen, vec4<f32>(scores.visible));
            largest = vec4(largest.yzw, lane_max(block[3]));
        }
        let new_peak = max(peak, fold_rows(thread.index, largest, true));
        let shrink = safe_exp4(peak - new_peak);
        peak = new_peak;
        mass *= shrink;
        for (var chunk = 0u; chunk < CHUNKS; chunk++) { sums[chunk] = scale_rows(sums[chunk], shrink); }
        for (var row = 0u; row < 4u; row++) {
            let weights = safe_exp4(block[0] - peak.x) * seen[0];
            mass = vec4(mass.yzw, mass.x + lane_sum(weights));
            block = pushed(block, weights * dropout_of(tile.batch, tile.head, i + row, j));
            seen = pushed(seen, vec4(0.0));
            peak = peak.yzwx;
        }
        accumulate(thread, block, values, &sums);
    }

    mass = fold_rows(thread.index, mass, false);
    var factors = vec4(0.0);
    var old_factors = vec4(0.0);
    // The count does not start from `i`, since a compiler must see that every thread meets the barrier as often.
    for (var n = 0u; n < 4u; n++) {
        let row = i + n;
        let at = 2u * stats_row(tile.out_batch, tile.head, row);
        var earlier = Softmax(LOWEST, 0.0);
        if p.continues != 0u && row < p.queries { earlier = from_stats(stats4(at, 2u)); }
        let both = joined(Softmax(peak.x, mass.x), earlier);
        // The row's other threads must have read `stats` before it is written.
        storageBarrier();
        if row < p.queries && block_column(thread.index) == 0u { set_stats4(at, 2u, to_stats(both.softmax)); }
        factors = vec4(factors.yzw, both.shares.x * inverted(mass.x));
        old_factors = vec4(old_factors.yzw, both.shares.y);
        peak = peak.yzwx;
        mass = mass.yzwx;
    }
    write_sums(thread.index, tile, false, vec2(p.queries, p.value_size), &sums, factors, old_factors);
}

// The weights after dropout, and the gradients of the scaled dot products.
struct Backward { weights: Block, dot_grads: Block }

// As attention_deltas.wgsl leaves them.
fn backward_stats(batch: u32, head: u32, i: u32) -> vec4<f32> {
    return stats4(4u * stats_row(batch, head, min(i, p.queries - 1u)), 4u);
}

// For the queries from i on, which are the rows of every block, and the keys from j on.
fn backward_block(dots: Block, weight_grads: Block, batch: u32, head: u32, i: u32, j: u32) -> Backward {
    var found = Backward(dots, weight_grads);
    var bias = mask_block(batch, head, i, j);
    var stored = Block(
        backward_stats(batch, head, i), backward_stats(batch, head, i + 1u),
        backward_stats(batch, head, i + 2u), backward_stats(batch, head, i + 3u));
    for (var row = 0u; row < 4u; row++) {
        let scores = scores_of(found.weights[0], bias[0], i + row, j);
        let dropout = dropout_of(batch, head, i + row, j);
        let weights = safe_exp4(scores.value - stored[0].x) * stored[0].y;
        let dot_grads = weights * (found.dot_grads[0] * dropout - stored[0].z) * scores.slope;
        found.weights = pushed(found.weights, select(vec4(0.0), weights * dropout, scores.visible));
        found.dot_grads = pushed(found.dot_grads, select(vec4(0.0), dot_grads, scores.visible));
        bias = pushed(bias, vec4(0.0));
        stored = pushed(stored, vec4(0.0));
    }
    return found;
}

@compute @workgroup_size(THREADS)
fn query_grad(@builtin(workgroup_id) id: vec3<u32>, thread: Thread) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let tile = tile_of(group, p.heads, p.queries, true);
    let key_head = tile.head / p.heads_per_key;
    var sums = Sums();
    let span = visible_keys(tile);
    for (var first = span.start; first < span.end; first += COLUMNS) {
        let keys = key_rows(tile.batch, key_head, first, span.end);
        let dots = dot_products(thread, query_rows(tile.batch, tile.head, tile.first), keys);
        let grads = grad_rows(tile.batch, tile.head, tile.first);
        let weight_grads = dot_products(thread, grads, value_rows(tile.batch, key_head, first, span.end));
        prefetch(thread, keys);
        let corner = vec2(tile.first + block_row(thread.index), first + block_column(thread.index));
        let found = backward_block(dots, weight_grads, tile.batch, tile.head, corner.x, corner.y);
        accumulate(thread, found.dot_grads, keys, &sums);
    }
    write_sums(thread.index, tile, false, vec2(p.queries, p.key_size), &sums, vec4(p.scale), vec4(1.0));
}

// Here a tile's rows are keys. The span runs over the queries, in whole tiles, of each head that shares those keys.
// The keys' gradient goes to `out` and the values' to `second_out`, and either may be absent.
@compute @workgroup_size(THREADS)
fn key_and_value_grads(@builtin(workgroup_id) id: vec3<u32>, thread: Thread) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let tile = tile_of(group, p.heads / p.heads_per_key, p.keys, false);
    let padded_queries = (p.queries + COLUMNS - 1u) / COLUMNS * COLUMNS;
    var key_sums = Sums();
    var value_sums = Sums();
    for (var place = tile.span.start; place < tile.span.end; place += COLUMNS) {
        let head = tile.head * p.heads_per_key + place / padded_queries;
        let first = place % padded_queries;
        if seen_by(first).start < tile.first + ROWS && tile.first < seen_by(first + COLUMNS - 1u).end {
            let queries = query_rows(tile.batch, head, first);
            let grads = grad_rows(tile.batch, head, first);
            let dots = dot_products(thread, key_rows(tile.batch, tile.head, tile.first, p.keys), queries);
            var weight_grads = Block();
            if HAS_out {
                weight_grads = dot_products(thread, value_rows(tile.batch, tile.head, tile.first, p.keys), grads);
                prefetch(thread, queries);
            }
            let corner = vec2(first + block_column(thread.index), tile.first + block_row(thread.index));
            let found = backward_block(transpose(dots), transpose(weight_grads), tile.batch, head, corner.x, corner.y);
            if HAS_out { accumulate(thread, transpose(found.dot_grads), queries, &key_sums); }
            if HAS_second_out {
                prefetch(thread, grads);
                accumulate(thread, transpose(found.weights), grads, &value_sums);
            }
        }
    }
    if HAS_out {
        write_sums(thread.index, tile, false, vec2(p.keys, p.key_size), &key_sums, vec4(p.scale), vec4(1.0));
    }
    if HAS_second_out {
        write_sums(thread.index, tile, true, vec2(p.keys, p.value_size), &value_sums, vec4(1.0), vec4(1.0));
    }
}
