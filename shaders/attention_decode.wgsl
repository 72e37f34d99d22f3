// Attention for a few queries, as in generation, where the time is that of reading the keys and values. They go
// straight to registers, once for ROWS queries of the heads that share them. The parallelism is in the keys' parts.
//
// The threads are eight teams of eight, and a team takes four keys of each tile. Its members divide a head's columns
// for the dot products, and then the queries for the softmax. A workgroup makes up to SLICE columns of the output.

const ROWS: u32 = 8u;
const KEYS: u32 = 32u;
const SLICE: u32 = 256u;

// Each thread's share of a sum for each query, padded against bank conflicts.
const PITCH: u32 = 65u;
var<workgroup> terms: array<vec4<f32>, ROWS * PITCH>;
// Both are [team][query].
var<workgroup> weights: array<vec4<f32>, 64>;
var<workgroup> numbers: array<f32, 64>;
var<workgroup> shrinks: array<f32, ROWS>;

// Of the first four queries, and of the others.
struct Blocks { top: Block, bottom: Block }

fn put_terms(thread: u32, blocks: Blocks) {
    terms[thread] = blocks.top[0];
    terms[thread + PITCH] = blocks.top[1];
    terms[thread + 2u * PITCH] = blocks.top[2];
    terms[thread + 3u * PITCH] = blocks.top[3];
    terms[thread + 4u * PITCH] = blocks.bottom[0];
    terms[thread + 5u * PITCH] = blocks.bottom[1];
    terms[thread + 6u * PITCH] = blocks.bottom[2];
    terms[thread + 7u * PITCH] = blocks.bottom[3];
}

fn fetch_block(rows: Rows, row: u32, column: u32) -> Block {
    return Block(
        fetch_quad(rows, row, column), fetch_quad(rows, row + 1u, column),
        fetch_quad(rows, row + 2u, column), fetch_quad(rows, row + 3u, column));
}

// The rows are the queries of one head after another. These are the starts of four, or of copies of the last.
fn query_starts(batch: u32, key_head: u32, first: u32) -> vec4<u32> {
    let rows = min(vec4(0u, 1u, 2u, 3u) + first, vec4(p.heads_per_key * p.queries - 1u));
    let start = offset_of(p.query_strides, batch, key_head * p.heads_per_key, 0u);
    return start + rows / p.queries * p.query_strides[0].y + rows % p.queries * p.query_strides[0].x;
}

fn query_block(starts: vec4<u32>, column: u32) -> Block {
    let at = starts + column;
    let n = p.key_size - column;
    return Block(query4(at.x, n), query4(at.y, n), query4(at.z, n), query4(at.w, n));
}

fn weight_block(at: u32) -> Block { return Block(weights[at], weights[at + 1u], weights[at + 2u], weights[at + 3u]); }

@compute @workgroup_size(64)
fn decode(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    // Workgroups that read the same keys are neighbours, and meet in the cache.
    let slices = (p.value_size + SLICE - 1u) / SLICE;
    let rows = p.heads_per_key * p.queries;
    let tiles = (rows + ROWS - 1u) / ROWS;
    let key_heads = p.heads / p.heads_per_key;
    let slice = group % slices * SLICE;
    let first_row = group / slices % tiles * ROWS;
    let key_head = group / slices / tiles % key_heads;
    let out_batch = group / slices / tiles / key_heads;
    let batch = out_batch % p.batches;
    let span = span_of(out_batch / p.batches);
    let top_starts = query_starts(batch, key_head, first_row);
    let bottom_starts = query_starts(batch, key_head, first_row + 4u);

    let team = thread / 8u;
    let member = thread % 8u;
    let row = min(first_row + member, rows - 1u);
    let head = key_head * p.heads_per_key + row / p.queries;
    let i = row % p.queries;
    var softmax = Softmax(LOWEST, 0.0);
    // For the values, `p.value_lanes` threads lie across a row. If that leaves some over, they divide the keys.
    var sums = Blocks();

    for (var first = span.start; first < span.end; first += KEYS) {
        let j = first + 4u * team;
        let bias = mask_of(batch, head, i, j);
        let keys = key_rows(batch, key_head, first, span.end);
        var dots = Blocks();
        for (var column = 4u * member; column < p.key_size; column += 32u) {
            let right = transpose(fetch_block(keys, 4u * team, column));
            dots.top = add_block_product(dots.top, query_block(top_starts, column), right);
            dots.bottom = add_block_product(dots.bottom, query_block(bottom_starts, column), right);
        }
        put_terms(thread, dots);
        workgroupBarrier();
        var products = vec4(0.0);
        for (var other = 0u; other < 8u; other++) { products += terms[member * PITCH + 8u * team + other]; }
        let scores = scores_of(products, bias, i, j);
        numbers[thread] = lane_max(select(vec4(LOWEST), scores.value, scores.visible));
        workgroupBarrier();
        var peak = softmax.peak;
        for (var other = 0u; other < 8u; other++) { peak = max(peak, numbers[8u * other + member]); }
        let shrink = safe_exp(softmax.peak - peak);
        let own = select(vec4(0.0), safe_exp4(scores.value - peak), scores.visible);
        softmax = Softmax(peak, softmax.mass * shrink + lane_sum(own));
        weights[thread] = own * dropout_of(batch, head, i, j);
        if team == 0u { shrinks[member] = shrink; }
        workgroupBarrier();

        sums.top = scale_rows(sums.top, vec4(shrinks[0], shrinks[1], shrinks[2], shrinks[3]));
        sums.bottom = scale_rows(sums.bottom, vec4(shrinks[4], shrinks[5], shrinks[6], shrinks[7]));
        let values = value_rows(batch, key_head, first, span.end);
        for (var key = thread / p.value_lanes * 4u; key < min(KEYS, values.count); key += 256u / p.value_lanes) {
            let found = fetch_block(values, key, slice + thread % p.value_lanes * 4u);
            let is_real = first_lanes(values.count - key);
            let right = Block(
                found[0], select(vec4(0.0), found[1], is_real.y),
                select(vec4(0.0), found[2], is_real.z), select(vec4(0.0), found[3], is_real.w));
            sums.top = add_block_product(sums.top, weight_block(2u * key), right);
            sums.bottom = add_block_product(sums.bottom, weight_block(2u * key + 4u), right);
        }
    }

    put_terms(thread, sums);
    numbers[thread] = softmax.mass;
    workgroupBarrier();
    if first_row + member >= rows { return; }
    softmax.mass = 0.0;
    for (var other = 0u; other < 8u; other++) { softmax.mass += numbers[8u * other + member]; }
    if team == 0u && slice == 0u { set_stats4(2u * stats_row(out_batch, head, i), 2u, to_stats(softmax)); }
    let start = offset_of(p.out_strides, out_batch, head, i);
    for (var column = slice + 4u * team; column < min(p.value_size, slice + SLICE); column += 32u) {
        var total = vec4(0.0);
        for (var other = (column - slice) / 4u; other < 64u; other += p.value_lanes) {
            total += terms[member * PITCH + other];
        }
        set_out4(start + column, p.value_size - column, total * inverted(softmax.mass));
    }
}
