// Reading a strided operand of a product. It is seen as [batch, outer, depth], where outer is a's rows or b's
// columns. One of the two is contiguous, and `p.a_stride` or `p.b_stride` is the other's stride.
//
// The loops take an operand a quad at a time, along whichever is contiguous, through three functions. Convolution
// has its own:
// - `a_place(batch, outer)` does once what need not be done at each depth;
// - `a_fetch(place, k, end)` only loads, from clamped positions. At a branch, or any use of what was loaded, a
//   compiler waits for memory;
// - `a_values(fetched, place, k, end)` decodes, and selects 0 for the depths from `end` on. Lanes past the outer
//   size may hold anything, since they reach no output.

// A position in an operand, and how many neighbours from it on are in reach.
struct Reach { at: u32, len: u32 }

fn last_quad(len: u32) -> u32 { return (len - 1u) & ~3u; }

fn outer_reach(depth_contiguous: bool, stride: u32, start: u32, outer: u32, size: u32) -> Reach {
    if depth_contiguous { return Reach(start + min(outer, size - 1u) * stride, 1u); }
    let first = min(outer, last_quad(size));
    return Reach(start + first, size - first);
}

fn quad_reach(depth_contiguous: bool, stride: u32, place: Reach, k: u32, end: u32) -> Reach {
    if !depth_contiguous { return Reach(place.at + min(k, end - 1u) * stride, place.len); }
    let first = min(k, last_quad(end));
    return Reach(place.at + first, end - first);
}

fn within_depth(depth_contiguous: bool, k: u32, end: u32) -> vec4<bool> {
    return k + vec4(0u, 1u, 2u, 3u) * u32(depth_contiguous) < vec4(end);
}
