// The products of attention.wgsl, in plain arithmetic. Each goes through workgroup memory in steps, and the next
// step is on its way to registers while this one is multiplied.

struct Thread { @builtin(local_invocation_index) index: u32 }

// A step of `dot_products` is four quads of each row of both factors.
const DOT_DEPTH: u32 = 16u;
const LEFT_LOADS: u32 = 4u * ROWS / THREADS;
const RIGHT_LOADS: u32 = 4u * COLUMNS / THREADS;

// A step of `accumulate` is some whole rows of the right factor. They lie after all of the left one.
const SUM_DEPTH: u32 = select(select(4u, 8u, CHUNKS < 4u), 16u, CHUNKS == 1u);
const ROW_QUADS: u32 = CHUNKS * ACROSS;
const SUM_LOADS: u32 = SUM_DEPTH * ROW_QUADS / THREADS;
const RIGHT: u32 = 4u * THREADS;

var<workgroup> staged: array<vec4<f32>, RIGHT + SUM_LOADS * THREADS>;
var<private> coming: array<vec4<f32>, SUM_LOADS>;

// A quad for each thread, which lasts until the next product.
fn share(thread: u32, quad: vec4<f32>) { staged[thread] = quad; }
fn shared_by(thread: u32) -> vec4<f32> { return staged[thread]; }

fn staged_block(at: u32, stride: u32) -> Block {
    return Block(staged[at], staged[at + stride], staged[at + 2u * stride], staged[at + 3u * stride]);
}

// A gap after each four rows puts neighbouring threads' blocks on different banks.
fn padded(quad: u32) -> u32 { return quad + quad / 16u; }

alias DotStep = array<vec4<f32>, LEFT_LOADS + RIGHT_LOADS>;

fn fetch_dot_step(thread: u32, a: Rows, b: Rows, first: u32) -> DotStep {
    var quads: DotStep;
    let column = first + thread % 4u * 4u;
    for (var n = 0u; n < LEFT_LOADS; n++) { quads[n] = fetch_quad(a, (thread + n * THREADS) / 4u, column); }
    for (var n = 0u; n < RIGHT_LOADS; n++) {
        quads[LEFT_LOADS + n] = fetch_quad(b, (thread + n * THREADS) / 4u, column);
    }
    return quads;
}

// This thread's block of a · bᵀ. Past their rows it holds copies of the last.
fn dot_products(thread: Thread, a: Rows, b: Rows) -> Block {
    var dots = Block();
    var held = fetch_dot_step(thread.index, a, b, 0u);
    let left = padded(4u * block_row(thread.index));
    let right = padded(4u * (ROWS + block_column(thread.index)));
    for (var first = 0u; first < a.size; first += DOT_DEPTH) {
        workgroupBarrier();
        for (var n = 0u; n < LEFT_LOADS + RIGHT_LOADS; n++) {
            staged[padded(thread.index) + padded(n * THREADS)] = held[n];
        }
        workgroupBarrier();
        if first + DOT_DEPTH < a.size { held = fetch_dot_step(thread.index, a, b, first + DOT_DEPTH); }
        for (var quad = 0u; 4u * quad < min(DOT_DEPTH, a.size - first); quad++) {
            dots = add_block_product(dots, staged_block(left + quad, 4u), transpose(staged_block(right + quad, 4u)));
        }
    }
    return dots;
}

fn fetch_sum_step(thread: u32, b: Rows, first: u32) {
    for (var n = 0u; n < SUM_LOADS; n++) {
        let quad = thread + n * THREADS;
        coming[n] = fetch_quad(b, first + quad / ROW_QUADS, quad % ROW_QUADS * 4u);
    }
}

// Must come before `accumulate`, by as much as can be.
fn prefetch(thread: Thread, b: Rows) { fetch_sum_step(thread.index, b, 0u); }

// Adds (the tile that the threads' blocks make up) · b to `sums`.
fn accumulate(thread: Thread, block: Block, b: Rows, sums: ptr<function, Sums>) {
    workgroupBarrier();
    staged[thread.index] = block[0];
    staged[thread.index + THREADS] = block[1];
    staged[thread.index + 2u * THREADS] = block[2];
    staged[thread.index + 3u * THREADS] = block[3];
    let depth = min(b.count, COLUMNS);
    for (var first = 0u; first < depth; first += SUM_DEPTH) {
        workgroupBarrier();
        for (var n = 0u; n < SUM_LOADS; n++) {
            let quad = thread.index + n * THREADS;
            staged[RIGHT + quad] = select(vec4(0.0), coming[n], first + quad / ROW_QUADS < depth);
        }
        workgroupBarrier();
        if first + SUM_DEPTH < depth { fetch_sum_step(thread.index, b, first + SUM_DEPTH); }
        for (var row = 0u; row < min(SUM_DEPTH, depth - first); row += 4u) {
            let left = staged_block(thread.index / ACROSS * ACROSS + (first + row) / 4u, THREADS);
            let right = RIGHT + row * ROW_QUADS + thread.index % ACROSS;
            for (var chunk = 0u; chunk < CHUNKS; chunk++) {
                (*sums)[chunk] = add_block_product((*sums)[chunk], left, staged_block(right + chunk * ACROSS, ROW_QUADS));
            }
        }
    }
}
