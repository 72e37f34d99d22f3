enable wgpu_cooperative_matrix;

// Subgroups multiply matrices of SIDE x SIDE, f16 into f32. They stand two abreast, and are dealt the tile's rows and
// columns of matrices in turn, up to 4 x 4 each. The driver chooses their width, so the narrower they are, the more
// there are, and the fewer rows each has. Each matrix is one chain along the depth, so every tiling gives the same bits.

const DOWN: u32 = TILE_ROWS / SIDE;
const EACH_ACROSS: u32 = TILE_COLUMNS / SIDE / 2u;
// Under tiny limits, a software adapter's narrow subgroups are dealt as many rows as hardware's.
const LEAST_WIDTH: u32 = select(1u, 32u, HAS_TINY_LIMITS);
const MOST_EACH_DOWN: u32 = max(1u, 2u * DOWN * max(WIDEST_SUBGROUP, LEAST_WIDTH) / THREADS);
// Any further ones repeat the work of these, and store nothing.
const MOST_SUBGROUPS: u32 = min(2u * DOWN, THREADS / max(NARROWEST_SUBGROUP, LEAST_WIDTH));

// A tile lies as its operand does. Its lines are padded by 16 bytes, the unit in which a matrix's must be aligned.
const A_PITCH: u32 = select(TILE_ROWS, TILE_DEPTH, A_DEPTH_CONTIGUOUS) + 8u;
const B_PITCH: u32 = select(TILE_COLUMNS, TILE_DEPTH, B_DEPTH_CONTIGUOUS) + 8u;
const B_TILE: u32 = A_PITCH * select(TILE_DEPTH, TILE_ROWS, A_DEPTH_CONTIGUOUS);
var<workgroup> tiles: array<f16, B_TILE + B_PITCH * select(TILE_DEPTH, TILE_COLUMNS, B_DEPTH_CONTIGUOUS)>;
// A matrix of sums for each subgroup, on its way out. No thread can reach a matrix's elements but through memory.
var<workgroup> results: array<f32, MOST_SUBGROUPS * SIDE * SIDE>;

fn tile_quad(number: u32, outers: u32, depth_contiguous: bool) -> vec2<u32> {
    if depth_contiguous { return vec2(4u * number / TILE_DEPTH, 4u * number % TILE_DEPTH); }
    return vec2(4u * number % outers, 4u * number / outers);
}

fn a_slot(at: vec2<u32>) -> u32 { return select(at.y * A_PITCH + at.x, at.x * A_PITCH + at.y, A_DEPTH_CONTIGUOUS); }
fn b_slot(at: vec2<u32>) -> u32 { return B_TILE + select(at.y * B_PITCH + at.x, at.x * B_PITCH + at.y, B_DEPTH_CONTIGUOUS); }

fn store_halves(at: u32, halves: vec4<u32>) {
    let words = pack_halves(halves);
    let quad = vec4(bitcast<vec2<f16>>(words.x), bitcast<vec2<f16>>(words.y));
    tiles[at] = quad.x;
    tiles[at + 1u] = quad.y;
    tiles[at + 2u] = quad.z;
    tiles[at + 3u] = quad.w;
}

fn store_a(quad: vec2<u32>, fetched: AFetched, place: APlace, k: u32, end: u32) {
    store_halves(a_slot(quad), a_halves(fetched, place, k + quad.y, end));
}

fn store_b(quad: vec2<u32>, fetched: BFetched, place: BPlace, k: u32, end: u32) {
    store_halves(b_slot(quad), b_halves(fetched, place, k + quad.y, end));
}

// A subgroup's number, and how many of them have work of their own.
struct Seat { subgroup: u32, subgroups: u32 }

// The same for every subgroup.
fn has_row(seat: Seat, nth: u32) -> bool { return nth < MOST_EACH_DOWN && nth * seat.subgroups < 2u * DOWN; }
// Where a subgroup's `nth` row or column of matrices starts in the tile.
fn top_of(seat: Seat, nth: u32) -> u32 { return (nth * seat.subgroups + seat.subgroup % seat.subgroups) / 2u * SIDE; }
fn left_of(seat: Seat, nth: u32) -> u32 { return (2u * nth + seat.subgroup % 2u) * SIDE; }

fn left_matrix(seat: Seat, nth: u32, k: u32) -> LeftMatrix {
    let at = a_slot(vec2(top_of(seat, nth), k));
    if A_DEPTH_CONTIGUOUS { return coopLoadT<LeftMatrix>(&tiles[at], A_PITCH); }
    return coopLoad<LeftMatrix>(&tiles[at], A_PITCH);
}

fn right_matrix(seat: Seat, nth: u32, k: u32) -> RightMatrix {
    let at = b_slot(vec2(left_of(seat, nth % EACH_ACROSS), k));
    if B_DEPTH_CONTIGUOUS { return coopLoad<RightMatrix>(&tiles[at], B_PITCH); }
    return coopLoadT<RightMatrix>(&tiles[at], B_PITCH);
}

// Writes out one matrix of every subgroup.
fn finish_matrices(sums: SumMatrix, down: u32, across: u32, seat: Seat, thread: u32, tile: Tile) {
    if across >= EACH_ACROSS { return; }
    if seat.subgroup < seat.subgroups { coopStoreT(sums, &results[seat.subgroup * SIDE * SIDE], SIDE); }
    workgroupBarrier();
    for (var at = 4u * thread; at < seat.subgroups * SIDE * SIDE; at += 4u * THREADS) {
        let owner = Seat(at / (SIDE * SIDE), seat.subgroups);
        let row = tile.top + top_of(owner, down) + at / SIDE % SIDE;
        let column = tile.left + left_of(owner, across) + at % SIDE;
        finish(tile.matrix, row, column, vec4(results[at], results[at + 1u], results[at + 2u], results[at + 3u]));
    }
    workgroupBarrier();
}

// The matrices are named one by one, since an array stays in registers only if the driver unrolls every loop over it.
// naga takes the count of subgroups, and any loop's counter, to differ between threads.
@diagnostic(off, derivative_uniformity)
@compute @workgroup_size(THREADS)
fn matmul_cooperative(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let tile = tile_of(group);
    let seat = Seat(subgroup, min(subgroups, MOST_SUBGROUPS));
    place_quads(thread, tile);

    // Metal does not promise that a new matrix is zero.
    for (var at = thread; at < SIDE * SIDE; at += THREADS) { results[at] = 0.0; }
    workgroupBarrier();
    let zero = coopLoadT<SumMatrix>(&results[0], SIDE);
    var s00 = zero; var s01 = zero; var s02 = zero; var s03 = zero;
    var s10 = zero; var s11 = zero; var s12 = zero; var s13 = zero;
    var s20 = zero; var s21 = zero; var s22 = zero; var s23 = zero;
    var s30 = zero; var s31 = zero; var s32 = zero; var s33 = zero;

    for (var k = tile.start; ; k += TILE_DEPTH) {
        fetch_tiles(thread, k, tile.end);
        if k > tile.start {
            for (var step = 0u; step < TILE_DEPTH; step += SIDE) {
                let b0 = right_matrix(seat, 0u, step);
                let b1 = right_matrix(seat, 1u, step);
                let b2 = right_matrix(seat, 2u, step);
                let b3 = right_matrix(seat, 3u, step);
                if has_row(seat, 0u) {
                    let left = left_matrix(seat, 0u, step);
                    s00 = coopMultiplyAdd(left, b0, s00);
                    if EACH_ACROSS > 1u { s01 = coopMultiplyAdd(left, b1, s01); }
                    if EACH_ACROSS > 2u { s02 = coopMultiplyAdd(left, b2, s02); }
                    if EACH_ACROSS > 3u { s03 = coopMultiplyAdd(left, b3, s03); }
                }
                if has_row(seat, 1u) {
                    let left = left_matrix(seat, 1u, step);
                    s10 = coopMultiplyAdd(left, b0, s10);
                    if EACH_ACROSS > 1u { s11 = coopMultiplyAdd(left, b1, s11); }
                    if EACH_ACROSS > 2u { s12 = coopMultiplyAdd(left, b2, s12); }
                    if EACH_ACROSS > 3u { s13 = coopMultiplyAdd(left, b3, s13); }
                }
                if has_row(seat, 2u) {
                    let left = left_matrix(seat, 2u, step);
                    s20 = coopMultiplyAdd(left, b0, s20);
                    if EACH_ACROSS > 1u { s21 = coopMultiplyAdd(left, b1, s21); }
                    if EACH_ACROSS > 2u { s22 = coopMultiplyAdd(left, b2, s22); }
                    if EACH_ACROSS > 3u { s23 = coopMultiplyAdd(left, b3, s23); }
                }
                if has_row(seat, 3u) {
                    let left = left_matrix(seat, 3u, step);
                    s30 = coopMultiplyAdd(left, b0, s30);
                    if EACH_ACROSS > 1u { s31 = coopMultiplyAdd(left, b1, s31); }
                    if EACH_ACROSS > 2u { s32 = coopMultiplyAdd(left, b2, s32); }
                    if EACH_ACROSS > 3u { s33 = coopMultiplyAdd(left, b3, s33); }
                }
            }
            if k >= tile.end { break; }
            workgroupBarrier();
            store_tiles(thread, k, tile.end);
        } else {
            store_tiles(thread, k, tile.end);
        }
        workgroupBarrier();
    }

    if has_row(seat, 0u) {
        finish_matrices(s00, 0u, 0u, seat, thread, tile);
        finish_matrices(s01, 0u, 1u, seat, thread, tile);
        finish_matrices(s02, 0u, 2u, seat, thread, tile);
        finish_matrices(s03, 0u, 3u, seat, thread, tile);
    }
    if has_row(seat, 1u) {
        finish_matrices(s10, 1u, 0u, seat, thread, tile);
        finish_matrices(s11, 1u, 1u, seat, thread, tile);
        finish_matrices(s12, 1u, 2u, seat, thread, tile);
        finish_matrices(s13, 1u, 3u, seat, thread, tile);
    }
    if has_row(seat, 2u) {
        finish_matrices(s20, 2u, 0u, seat, thread, tile);
        finish_matrices(s21, 2u, 1u, seat, thread, tile);
        finish_matrices(s22, 2u, 2u, seat, thread, tile);
        finish_matrices(s23, 2u, 3u, seat, thread, tile);
    }
    if has_row(seat, 3u) {
        finish_matrices(s30, 3u, 0u, seat, thread, tile);
        finish_matrices(s31, 3u, 1u, seat, thread, tile);
        finish_matrices(s32, 3u, 2u, seat, thread, tile);
        finish_matrices(s33, 3u, 3u, seat, thread, tile);
    }
}
