// A thread sums BLOCKS_DOWN x BLOCKS_ACROSS blocks of 4 x 4 in registers. They lie half a tile apart, so that
// neighbouring threads read neighbouring vectors. Each output is one chain of multiply-adds along the depth, so every
// tiling gives the same bits.

const DEPTH_QUADS: u32 = TILE_DEPTH / 4u;
const THREADS_DOWN: u32 = TILE_ROWS / 4u / BLOCKS_DOWN;
const THREADS_ACROSS: u32 = TILE_COLUMNS / 4u / BLOCKS_ACROSS;

// A tile is [four steps of the depth][line of a block][block]. Quads stay as they were loaded, so a block's lines
// run along the depth where the operand's do. The padding keeps stores on different memory banks.
const PADDING: u32 = 8u / DEPTH_QUADS;
const B_TILE: u32 = DEPTH_QUADS * (TILE_ROWS + PADDING);
var<workgroup> tiles: array<vec4<f32>, B_TILE + DEPTH_QUADS * (TILE_COLUMNS + PADDING)>;

// Neighbouring threads read neighbouring memory.
fn tile_quad(number: u32, outers: u32, depth_contiguous: bool) -> vec2<u32> {
    let blocks = outers / 4u;
    if !depth_contiguous { return vec2(number % blocks * 4u, number / blocks); }
    let line = number / DEPTH_QUADS;
    return vec2(line % blocks * 4u + line / blocks, number % DEPTH_QUADS * 4u);
}

fn slot(quad: vec2<u32>, outers: u32, depth_contiguous: bool) -> u32 {
    let line = select(quad.y, quad.x, depth_contiguous) % 4u;
    return quad.y / 4u * (outers + PADDING) + line * (outers / 4u) + quad.x / 4u;
}

fn store_a(quad: vec2<u32>, fetched: AFetched, place: APlace, k: u32, end: u32) {
    tiles[slot(quad, TILE_ROWS, A_DEPTH_CONTIGUOUS)] = a_values(fetched, place, k + quad.y, end);
}

fn store_b(quad: vec2<u32>, fetched: BFetched, place: BPlace, k: u32, end: u32) {
    tiles[B_TILE + slot(quad, TILE_COLUMNS, B_DEPTH_CONTIGUOUS)] = b_values(fetched, place, k + quad.y, end);
}

fn tile_block(at: u32, outers: u32, depth_contiguous: bool) -> Block {
    let next = outers / 4u;
    return by_depth(Block(tiles[at], tiles[at + next], tiles[at + 2u * next], tiles[at + 3u * next]), depth_contiguous);
}

struct Sums { top_left: Block, top_right: Block, bottom_left: Block, bottom_right: Block }

// Four steps of the depth.
fn add_steps(sums: Sums, a_at: u32, b_at: u32) -> Sums {
    var next = sums;
    let top = tile_block(a_at, TILE_ROWS, A_DEPTH_CONTIGUOUS);
    let left = tile_block(b_at, TILE_COLUMNS, B_DEPTH_CONTIGUOUS);
    next.top_left = add_product(sums.top_left, top, left);
    var bottom = Block();
    if BLOCKS_DOWN == 2u {
        bottom = tile_block(a_at + THREADS_DOWN, TILE_ROWS, A_DEPTH_CONTIGUOUS);
        next.bottom_left = add_product(sums.bottom_left, bottom, left);
    }
    if BLOCKS_ACROSS == 2u {
        let right = tile_block(b_at + THREADS_ACROSS, TILE_COLUMNS, B_DEPTH_CONTIGUOUS);
        next.top_right = add_product(sums.top_right, top, right);
        if BLOCKS_DOWN == 2u { next.bottom_right = add_product(sums.bottom_right, bottom, right); }
    }
    return next;
}

@compute @workgroup_size(THREADS)
fn matmul_tiled(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let tile = tile_of(group);
    let here = vec2(thread / THREADS_ACROSS, thread % THREADS_ACROSS);
    // Every tiling pads the depth alike, since even a step of zeros turns -0 into 0.
    let padded_end = (tile.end + 15u) & ~15u;

    var sums = Sums();
    place_quads(thread, tile);
    for (var k = tile.start; ; k += TILE_DEPTH) {
        fetch_tiles(thread, k, tile.end);
        if k > tile.start {
            for (var quad = 0u; quad < DEPTH_QUADS; quad++) {
                let a_at = quad * (TILE_ROWS + PADDING) + here.x;
                sums = add_steps(sums, a_at, B_TILE + quad * (TILE_COLUMNS + PADDING) + here.y);
            }
            if k >= padded_end { break; }
            workgroupBarrier();
            store_tiles(thread, k, tile.end);
        } else {
            store_tiles(thread, k, tile.end);
        }
        workgroupBarrier();
    }

    for (var row = 0u; row < 4u * BLOCKS_DOWN; row++) {
        let at = tile.top + 4u * (here.x + row / 4u * THREADS_DOWN) + row % 4u;
        finish(tile.matrix, at, tile.left + 4u * here.y, sums.top_left[0]);
        if BLOCKS_ACROSS == 2u { finish(tile.matrix, at, tile.left + 4u * (here.y + THREADS_ACROSS), sums.top_right[0]); }
        sums = Sums(
            pushed(sums.top_left, sums.bottom_left[0]), pushed(sums.top_right, sums.bottom_right[0]),
            pushed(sums.bottom_left, vec4(0.0)), pushed(sums.bottom_right, vec4(0.0)));
    }
}
