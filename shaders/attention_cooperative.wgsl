enable wgpu_cooperative_matrix;

// The products of attention.wgsl, on cooperative matrices. A step multiplies ROWS x COLUMNS by COLUMNS x COLUMNS, from
// workgroup memory to workgroup memory, and each thread then adds its block of the result to its own sums. WGSL cannot
// scale a matrix's rows, as the softmax must; and since no matrix outlives a step, subgroups of any width can share it.

struct Thread {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
}

// Rows are padded by 16 bytes, against bank conflicts.
const PITCH: u32 = COLUMNS + 8u;
const RESULT_PITCH: u32 = COLUMNS + 4u;
const RIGHT: u32 = ROWS * PITCH;
const ZEROS: u32 = ROWS * RESULT_PITCH;
var<workgroup> factors: array<f16, RIGHT + COLUMNS * PITCH>;
var<workgroup> results: array<f32, ZEROS + SIDE * SIDE>;

// The operands are f16, and come two to a word. A load is a quad of words.
const ROW_LOADS: u32 = COLUMNS / 8u;
const LEFT_LOADS: u32 = ROWS * ROW_LOADS / THREADS;
const RIGHT_LOADS: u32 = COLUMNS * ROW_LOADS / THREADS;
var<private> coming_left: array<vec4<u32>, LEFT_LOADS>;
var<private> coming_right: array<vec4<u32>, RIGHT_LOADS>;

fn result_quad(at: u32) -> vec4<f32> { return vec4(results[at], results[at + 1u], results[at + 2u], results[at + 3u]); }

// A quad for each thread, which lasts until the next product.
fn share(thread: u32, quad: vec4<f32>) {
    results[4u * thread] = quad.x;
    results[4u * thread + 1u] = quad.y;
    results[4u * thread + 2u] = quad.z;
    results[4u * thread + 3u] = quad.w;
}

fn shared_by(thread: u32) -> vec4<f32> { return result_quad(4u * thread); }

fn put_quad(at: u32, quad: vec4<f16>) {
    factors[at] = quad.x;
    factors[at + 1u] = quad.y;
    factors[at + 2u] = quad.z;
    factors[at + 3u] = quad.w;
}

// `first` is the word of each row at which the step starts.
fn fetch_words(rows: Rows, load: u32, first: u32) -> vec4<u32> {
    return bitcast<vec4<u32>>(fetch_quad(rows, load / ROW_LOADS, first + load % ROW_LOADS * 4u));
}

fn put_words(factor: u32, rows: Rows, load: u32, first: u32, words: vec4<u32>) {
    let is_inside = load / ROW_LOADS < rows.count && first + load % ROW_LOADS * 4u < rows.size;
    let kept = select(vec4(0u), words, is_inside);
    let at = factor + load / ROW_LOADS * PITCH + load % ROW_LOADS * 8u;
    put_quad(at, vec4(bitcast<vec2<f16>>(kept.x), bitcast<vec2<f16>>(kept.y)));
    put_quad(at + 4u, vec4(bitcast<vec2<f16>>(kept.z), bitcast<vec2<f16>>(kept.w)));
}

fn fetch_left(thread: u32, a: Rows, first: u32) {
    for (var n = 0u; n < LEFT_LOADS; n++) { coming_left[n] = fetch_words(a, thread + n * THREADS, first); }
}

fn fetch_right(thread: u32, b: Rows, first: u32) {
    for (var n = 0u; n < RIGHT_LOADS; n++) { coming_right[n] = fetch_words(b, thread + n * THREADS, first); }
}

fn put_right(thread: u32, b: Rows, first: u32) {
    for (var n = 0u; n < RIGHT_LOADS; n++) { put_words(RIGHT, b, thread + n * THREADS, first, coming_right[n]); }
    // Metal leaves a new matrix undefined, so sums start from these.
    for (var at = thread; at < SIDE * SIDE; at += THREADS) { results[ZEROS + at] = 0.0; }
}

// naga cannot tell that an argument is uniform, and takes no load of a matrix directly under a branch on one.
fn by_columns(at: u32) -> RightMatrix { return coopLoad<RightMatrix>(&factors[at], PITCH); }
fn by_rows(at: u32) -> RightMatrix { return coopLoadT<RightMatrix>(&factors[at], PITCH); }

fn right_matrix(step: u32, column: u32, is_transposed: bool) -> RightMatrix {
    if is_transposed { return by_columns(RIGHT + column * PITCH + step); }
    return by_rows(RIGHT + step * PITCH + column);
}

// This thread's block of the product of the factors. A subgroup makes two matrices at a time, side by side.
fn multiply(thread: Thread, depth: u32, is_transposed: bool) -> Block {
    const PAIRS_ACROSS: u32 = COLUMNS / (2u * SIDE);
    for (var pair = thread.subgroup; pair < ROWS / SIDE * PAIRS_ACROSS; pair += thread.subgroups) {
        let row = pair / PAIRS_ACROSS * SIDE;
        let column = pair % PAIRS_ACROSS * 2u * SIDE;
        var first = coopLoadT<SumMatrix>(&results[ZEROS], SIDE);
        var second = first;
        for (var step = 0u; step < min(depth, COLUMNS); step += SIDE) {
            let left = coopLoadT<LeftMatrix>(&factors[row * PITCH + step], PITCH);
            first = coopMultiplyAdd(left, right_matrix(step, column, is_transposed), first);
            second = coopMultiplyAdd(left, right_matrix(step, column + SIDE, is_transposed), second);
        }
        coopStoreT(first, &results[row * RESULT_PITCH + column], RESULT_PITCH);
        coopStoreT(second, &results[row * RESULT_PITCH + column + SIDE], RESULT_PITCH);
    }
    workgroupBarrier();
    let at = block_row(thread.index) * RESULT_PITCH + block_column(thread.index);
    return Block(
        result_quad(at), result_quad(at + RESULT_PITCH),
        result_quad(at + 2u * RESULT_PITCH), result_quad(at + 3u * RESULT_PITCH));
}

const STEP_WORDS: u32 = COLUMNS / PER_WORD;

// This thread's block of a · bᵀ.
fn dot_products(thread: Thread, a: Rows, b: Rows) -> Block {
    var dots = Block();
    fetch_left(thread.index, a, 0u);
    fetch_right(thread.index, b, 0u);
    for (var first = 0u; first < a.size; first += STEP_WORDS) {
        for (var n = 0u; n < LEFT_LOADS; n++) { put_words(0u, a, thread.index + n * THREADS, first, coming_left[n]); }
        put_right(thread.index, b, first);
        workgroupBarrier();
        if first + STEP_WORDS < a.size {
            fetch_left(thread.index, a, first + STEP_WORDS);
            fetch_right(thread.index, b, first + STEP_WORDS);
        }
        dots += multiply(thread, (a.size - first) * PER_WORD, true);
    }
    return dots;
}

// To the nearest f16. A driver may round towards zero, which would also hide an overflow from the loss's scaling, so
// it is handed what needs no rounding.
fn rounded(x: vec4<f32>) -> vec4<f16> {
    let bits = bitcast<vec4<u32>>(x);
    let size = bits & vec4(0x7fffffffu);
    let nearest = (bits + 0xfffu + ((bits >> vec4(13u)) & vec4(1u))) & vec4(0xffffe000u);
    let infinite = max(size, vec4(0x7f800000u)) | (bits ^ size);
    return vec4<f16>(bitcast<vec4<f32>>(select(nearest, infinite, size >= vec4(0x477ff000u))));
}

// Must come before `accumulate`, by as much as can be.
fn prefetch(thread: Thread, b: Rows) { fetch_right(thread.index, b, 0u); }

// Adds (the tile that the threads' blocks make up) · b to `sums`.
fn accumulate(thread: Thread, block: Block, b: Rows, sums: ptr<function, Sums>) {
    let at = block_row(thread.index) * PITCH + block_column(thread.index);
    put_quad(at, rounded(block[0]));
    put_quad(at + PITCH, rounded(block[1]));
    put_quad(at + 2u * PITCH, rounded(block[2]));
    put_quad(at + 3u * PITCH, rounded(block[3]));
    for (var first = 0u; first < b.size; first += STEP_WORDS) {
        put_right(thread.index, b, first);
        workgroupBarrier();
        if first + STEP_WORDS < b.size { fetch_right(thread.index, b, first + STEP_WORDS); }
        let product = multiply(thread, b.count, false);
        for (var chunk = 0u; chunk < CHUNKS; chunk++) {
            if chunk * STEP_WORDS == first { (*sums)[chunk] += product; }
        }
    }
}
