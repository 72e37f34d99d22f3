// Where attention's operands lie. Each is [batch, head, position, size], with contiguous rows.

const QUERY: u32 = 0u;
const KEY: u32 = 1u;
const VALUE: u32 = 2u;
const GRAD: u32 = 3u;

// Some rows of one head of an operand: at least one. `operand` is a constant once its users are inlined. Positions and
// the size count what an accessor gives, which is PER_WORD elements.
struct Rows { operand: u32, start: u32, stride: u32, count: u32, size: u32 }

// Strides are (position, head, batch).
fn offset_of(strides: Dims, batch: u32, head: u32, position: u32) -> u32 {
    return position * strides[0].x + head * strides[0].y + batch * strides[0].z;
}

fn stats_row(batch: u32, head: u32, i: u32) -> u32 { return (batch * p.heads + head) * p.queries + i; }

fn query_rows(batch: u32, head: u32, first: u32) -> Rows {
    let start = offset_of(p.query_strides, batch, head, first);
    return Rows(QUERY, start, p.query_strides[0].x, p.queries - first, p.key_size / PER_WORD);
}

fn grad_rows(batch: u32, head: u32, first: u32) -> Rows {
    let start = offset_of(p.grad_strides, batch, head, first);
    return Rows(GRAD, start, p.grad_strides[0].x, p.queries - first, p.value_size / PER_WORD);
}

fn key_rows(batch: u32, key_head: u32, first: u32, end: u32) -> Rows {
    let start = offset_of(p.key_strides, batch, key_head, first);
    return Rows(KEY, start, p.key_strides[0].x, end - first, p.key_size / PER_WORD);
}

fn value_rows(batch: u32, key_head: u32, first: u32, end: u32) -> Rows {
    let start = offset_of(p.value_strides, batch, key_head, first);
    return Rows(VALUE, start, p.value_strides[0].x, end - first, p.value_size / PER_WORD);
}

// Past an edge it gives the last quad, since a load behind a branch is waited for before the next is issued.
fn fetch_quad(rows: Rows, row: u32, column: u32) -> vec4<f32> {
    let inside = min(column, (rows.size - 1u) / 4u * 4u);
    let at = rows.start + min(row, rows.count - 1u) * rows.stride + inside;
    let n = rows.size - inside;
    if rows.operand == QUERY { return query4(at, n); }
    if rows.operand == KEY { return key4(at, n); }
    if rows.operand == VALUE { return value4(at, n); }
    return grad4(at, n);
}

// sums + left · right.
fn add_block_product(sums: Block, left: Block, right: Block) -> Block {
    return add_product(sums, transpose(left), right);
}

// The positions from `start` to `end`. A launch's are cut into parts, which have workgroups of their own. Each part
// writes a whole output, as a further run of batches, and attention_parts.wgsl joins them.
struct Span { start: u32, end: u32 }

fn span_of(part: u32) -> Span {
    let start = p.span_start + part * p.part_length;
    return Span(start, min(start + p.part_length, p.span_end));
}
