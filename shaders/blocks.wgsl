// A 4 x 4 block in registers, as a matrix whose vectors are its rows. Nothing indexes one by a
// variable, which would push it out to memory: a loop takes `block[0]`, and moves on with `pushed`.

alias Block = mat4x4<f32>;

fn add_outer(sums: Block, down: vec4<f32>, across: vec4<f32>) -> Block {
    return Block(
        fma(down.xxxx, across, sums[0]), fma(down.yyyy, across, sums[1]),
        fma(down.zzzz, across, sums[2]), fma(down.wwww, across, sums[3]));
}

// Each operand's rows are four steps of the depth.
fn add_product(sums: Block, down: Block, across: Block) -> Block {
    let half = add_outer(add_outer(sums, down[0], across[0]), down[1], across[1]);
    return add_outer(add_outer(half, down[2], across[2]), down[3], across[3]);
}

// Makes such an operand of four quads as they were loaded.
fn by_depth(quads: Block, depth_contiguous: bool) -> Block {
    if depth_contiguous { return transpose(quads); }
    return quads;
}

// Without its first row, and with a new last one.
fn pushed(block: Block, row: vec4<f32>) -> Block { return Block(block[1], block[2], block[3], row); }

fn scale_rows(block: Block, factors: vec4<f32>) -> Block {
    return Block(block[0] * factors.x, block[1] * factors.y, block[2] * factors.z, block[3] * factors.w);
}
