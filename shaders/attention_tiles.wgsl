// What attention's passes share. A workgroup of 64 works on a 16 x 16 tile of scores: thread t has
// row t / 4 and four columns. Head sizes are taken 64 at a time, to fit 16 KiB of workgroup memory.

const TILE: u32 = 16u;
const CHUNK: u32 = 64u;
const KEY_QUADS: u32 = (KEY_SIZE + CHUNK - 1u) / CHUNK * 4u;
const VALUE_QUADS: u32 = (VALUE_SIZE + CHUNK - 1u) / CHUNK * 4u;

const QUERY: u32 = 0u;
const KEY: u32 = 1u;
const VALUE: u32 = 2u;
const GRAD: u32 = 3u;

var<workgroup> left: array<f32, TILE * (CHUNK + 1u)>;
var<workgroup> right: array<vec4<f32>, 4u * CHUNK>;
var<workgroup> coefficients: array<vec4<f32>, 64>;

// A thread's share of its row of the outputs: entry n is columns 16 n + 4 (t % 4) and the next three.
var<private> sums: array<vec4<f32>, KEY_QUADS + VALUE_QUADS>;

// Up to 16 rows of one head of an operand.
struct Rows { operand: u32, start: u32, stride: u32, count: u32, size: u32 }

// Strides are (position, head, batch).
fn offset_of(strides: Dims, batch: u32, head: u32, position: u32) -> u32 {
    return position * strides[0].x + head * strides[0].y + batch * strides[0].z;
}

fn query_rows(batch: u32, head: u32, first: u32) -> Rows {
    return Rows(QUERY, offset_of(p.query_strides, batch, head, first), p.query_strides[0].x, p.queries - first, KEY_SIZE);
}

fn grad_rows(batch: u32, head: u32, first: u32) -> Rows {
    return Rows(GRAD, offset_of(p.grad_strides, batch, head, first), p.grad_strides[0].x, p.queries - first, VALUE_SIZE);
}

fn key_rows(batch: u32, head: u32, first: u32) -> Rows {
    let start = offset_of(p.key_strides, batch, head / p.heads_per_key, first);
    return Rows(KEY, start, p.key_strides[0].x, p.keys - first, KEY_SIZE);
}

fn value_rows(batch: u32, head: u32, first: u32) -> Rows {
    let start = offset_of(p.value_strides, batch, head / p.heads_per_key, first);
    return Rows(VALUE, start, p.value_strides[0].x, p.keys - first, VALUE_SIZE);
}

fn fetch(rows: Rows, row: u32, column: u32) -> f32 {
    if row >= rows.count || column >= rows.size { return 0.0; }
    let at = rows.start + row * rows.stride + column;
    if rows.operand == QUERY { return query(at); }
    if rows.operand == KEY { return key(at); }
    if rows.operand == VALUE { return value(at); }
    return grad(at);
}

// This thread's four entries of a · bᵀ.
fn dot_products(thread: u32, a: Rows, b: Rows) -> vec4<f32> {
    var dots = vec4(0.0);
    for (var first = 0u; first < a.size; first += CHUNK) {
        let column = first + thread;
        workgroupBarrier();
        for (var row = 0u; row < TILE; row++) { left[row * (CHUNK + 1u) + thread] = fetch(a, row, column); }
        for (var row = 0u; row < TILE; row += 4u) {
            right[thread * 4u + row / 4u] = vec4(
                fetch(b, row, column), fetch(b, row + 1u, column),
                fetch(b, row + 2u, column), fetch(b, row + 3u, column));
        }
        workgroupBarrier();
        for (var i = 0u; i < min(CHUNK, a.size - first); i++) {
            dots += left[thread / 4u * (CHUNK + 1u) + i] * right[i * 4u + thread % 4u];
        }
    }
    return dots;
}

// Adds (the tile whose entries are the threads' `entries`) · b to `sums`, from entry `base` on.
fn accumulate(thread: u32, entries: vec4<f32>, b: Rows, base: u32) {
    for (var first = 0u; first < b.size; first += CHUNK) {
        workgroupBarrier();
        coefficients[thread] = entries;
        for (var i = thread; i < 4u * CHUNK; i += 64u) {
            let row = i / 16u;
            let column = first + i % 16u * 4u;
            right[i] = vec4(
                fetch(b, row, column), fetch(b, row, column + 1u),
                fetch(b, row, column + 2u), fetch(b, row, column + 3u));
        }
        workgroupBarrier();
        for (var quad = 0u; quad < 4u; quad++) {
            let factors = coefficients[thread / 4u * 4u + quad];
            for (var n = 0u; n < 4u; n++) {
                let at = quad * 64u + n * 4u + thread % 4u;
                sums[base + first / 16u + n] += factors.x * right[at] + factors.y * right[at + 16u]
                    + factors.z * right[at + 32u] + factors.w * right[at + 48u];
            }
        }
    }
}

struct Score {
    visible: bool,
    value: f32,
    // The value's derivative with respect to the dot product.
    slope: f32,
    dropout: f32,
}

fn stats_row(batch: u32, head: u32, i: u32) -> u32 { return (batch * p.heads + head) * p.queries + i; }

// The score of query i and key j, from their dot product.
fn score_of(product: f32, batch: u32, head: u32, i: u32, j: u32) -> Score {
    let position = i + p.query_offset;
    var score = Score(i < p.queries && j < p.keys, product * p.scale, p.scale, 1.0);
    if (CAUSAL && j > position) || (WINDOWED && j + p.window <= position) { score.visible = false; }
    if !score.visible { return score; }
    if CAPPED {
        let squashed = safe_tanh(score.value / p.cap);
        score.value = squashed * p.cap;
        score.slope *= 1.0 - squashed * squashed;
    }
    if HAS_mask {
        let strides = p.mask_strides[0];
        let bias = mask(j * strides.x + i * strides.y + head * strides.z + batch * strides.w);
        score.visible = bitcast<u32>(bias) != 0xff800000u;
        score.value += bias;
    }
    if DROPOUT { score.dropout = dropout_factor(wide_mul_add(stats_row(batch, head, i), p.keys, j)); }
    return score;
}

// The part of this launch's span of keys that a tile of queries can see, as (start, end).
fn visible_keys(first_query: u32) -> vec2<u32> {
    let position = first_query + p.query_offset;
    var span = vec2(p.span_start, p.span_end);
    if CAUSAL { span.y = min(span.y, position + TILE); }
    if WINDOWED && position >= p.window { span.x = max(span.x, (position + 1u - p.window) / TILE * TILE); }
    return span;
}

// Writes a thread's `sums` from entry `base` on, times `factor`, to its row of `out` or `second_out`,
// on top of `old_factor` times what an earlier launch left there.
fn write_row(thread: u32, second: bool, start: u32, size: u32, base: u32, factor: f32, old_factor: f32) {
    for (var n = 0u; n * 16u < size; n++) {
        for (var k = 0u; k < 4u; k++) {
            let column = n * 16u + thread % 4u * 4u + k;
            if column >= size { continue; }
            var total = sums[base + n][k] * factor;
            if second {
                if p.resume != 0u { total += second_out(start + column) * old_factor; }
                set_second_out(start + column, total);
            } else {
                if p.resume != 0u { total += out(start + column) * old_factor; }
                set_out(start + column, total);
            }
        }
    }
}
