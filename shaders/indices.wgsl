// Indices along a dimension of `p.positions`. `p.wrap` is added to a negative one.

const NOWHERE: u32 = 0xffffffffu;

fn wrapped(index: i32) -> u32 { return u32(index) + select(0u, p.wrap, index < 0); }

fn checked(index: i32) -> u32 {
    if wrapped(index) < p.positions { return wrapped(index); }
    fail(BAD_INDEX, index, p.positions);
    return NOWHERE;
}
