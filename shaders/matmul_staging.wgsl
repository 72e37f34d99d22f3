// Bringing a product's tiles into workgroup memory. A workgroup of THREADS makes TILE_ROWS x TILE_COLUMNS outputs,
// from tiles TILE_DEPTH deep. The depth is cut into parts of `p.span`, and each has `p.groups_per_part` workgroups.
//
// Every thread fetches up to four quads of each operand, with no branch, so that all are on their way before any is
// waited for. The loop's file says which they are, in `tile_quad`, and where they go, in `store_a` and `store_b`.
//
// A turn of the loop fetches tiles, multiplies the last turn's while they arrive, and stores them. The first turn, which
// has nothing to multiply, stores in a branch of its own: with a single use, AMD's compiler moves the loads down to
// it. Nor is anything fetched carried from turn to turn, since that compiler then waits for it, to change its register.

const A_QUADS: u32 = TILE_ROWS * TILE_DEPTH / 4u / THREADS;
const B_QUADS: u32 = TILE_COLUMNS * TILE_DEPTH / 4u / THREADS;

// Tiles are taken down bands this tall, so that those running together share operands in the cache.
const BAND: u32 = 8u;

// `matrix` is what `finish` takes.
struct Tile { batch: u32, matrix: u32, top: u32, left: u32, start: u32, end: u32 }

fn tile_of(group: u32) -> Tile {
    let part = group / p.groups_per_part;
    let across = (p.columns + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    let down = (p.rows + TILE_ROWS - 1u) / TILE_ROWS;
    let batch = group % p.groups_per_part / (across * down);
    let tile = group % (across * down);
    let band_top = tile / (BAND * across) * BAND;
    let band_height = min(BAND, down - band_top);
    let top = (band_top + tile % (BAND * across) % band_height) * TILE_ROWS;
    let left = tile % (BAND * across) / band_height * TILE_COLUMNS;
    return Tile(batch, part * p.batches + batch, top, left, part * p.span, min(depth_of(batch), (part + 1u) * p.span));
}

// Where a thread's `nth` quad starts in its tile, as (outer, depth).
fn a_quad(thread: u32, nth: u32) -> vec2<u32> { return tile_quad(nth * THREADS + thread, TILE_ROWS, A_DEPTH_CONTIGUOUS); }
fn b_quad(thread: u32, nth: u32) -> vec2<u32> { return tile_quad(nth * THREADS + thread, TILE_COLUMNS, B_DEPTH_CONTIGUOUS); }

// Only constants index these, which keeps them in registers.
var<private> a_places: array<APlace, 4>;
var<private> b_places: array<BPlace, 4>;
var<private> a_held: array<AFetched, 4>;
var<private> b_held: array<BFetched, 4>;

fn place_quads(thread: u32, tile: Tile) {
    a_places[0] = a_place(tile.batch, tile.top + a_quad(thread, 0u).x);
    if A_QUADS > 1u { a_places[1] = a_place(tile.batch, tile.top + a_quad(thread, 1u).x); }
    if A_QUADS > 2u { a_places[2] = a_place(tile.batch, tile.top + a_quad(thread, 2u).x); }
    if A_QUADS > 3u { a_places[3] = a_place(tile.batch, tile.top + a_quad(thread, 3u).x); }
    b_places[0] = b_place(tile.batch, tile.left + b_quad(thread, 0u).x);
    if B_QUADS > 1u { b_places[1] = b_place(tile.batch, tile.left + b_quad(thread, 1u).x); }
    if B_QUADS > 2u { b_places[2] = b_place(tile.batch, tile.left + b_quad(thread, 2u).x); }
    if B_QUADS > 3u { b_places[3] = b_place(tile.batch, tile.left + b_quad(thread, 3u).x); }
}

fn fetch_tiles(thread: u32, k: u32, end: u32) {
    a_held[0] = a_fetch(a_places[0], k + a_quad(thread, 0u).y, end);
    if A_QUADS > 1u { a_held[1] = a_fetch(a_places[1], k + a_quad(thread, 1u).y, end); }
    if A_QUADS > 2u { a_held[2] = a_fetch(a_places[2], k + a_quad(thread, 2u).y, end); }
    if A_QUADS > 3u { a_held[3] = a_fetch(a_places[3], k + a_quad(thread, 3u).y, end); }
    b_held[0] = b_fetch(b_places[0], k + b_quad(thread, 0u).y, end);
    if B_QUADS > 1u { b_held[1] = b_fetch(b_places[1], k + b_quad(thread, 1u).y, end); }
    if B_QUADS > 2u { b_held[2] = b_fetch(b_places[2], k + b_quad(thread, 2u).y, end); }
    if B_QUADS > 3u { b_held[3] = b_fetch(b_places[3], k + b_quad(thread, 3u).y, end); }
}

// Those that were fetched for the same `k`.
fn store_tiles(thread: u32, k: u32, end: u32) {
    store_a(a_quad(thread, 0u), a_held[0], a_places[0], k, end);
    if A_QUADS > 1u { store_a(a_quad(thread, 1u), a_held[1], a_places[1], k, end); }
    if A_QUADS > 2u { store_a(a_quad(thread, 2u), a_held[2], a_places[2], k, end); }
    if A_QUADS > 3u { store_a(a_quad(thread, 3u), a_held[3], a_places[3], k, end); }
    store_b(b_quad(thread, 0u), b_held[0], b_places[0], k, end);
    if B_QUADS > 1u { store_b(b_quad(thread, 1u), b_held[1], b_places[1], k, end); }
    if B_QUADS > 2u { store_b(b_quad(thread, 2u), b_held[2], b_places[2], k, end); }
    if B_QUADS > 3u { store_b(b_quad(thread, 3u), b_held[3], b_places[3], k, end); }
}
