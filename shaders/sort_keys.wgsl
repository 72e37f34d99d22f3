// Contiguous `values` as the keys of a sort. NaN counts as largest, and `p.flip` reverses the order.

fn key_of(row: u32, i: u32) -> u32 {
    let bits = bitcast<u32>(values(row * p.width + i));
    var key = bits ^ 0x80000000u;
    if IS_FLOAT {
        // Both zeros get one key.
        if bits >= 0x80000000u { key = 0u - bits; }
        if (bits & 0x7fffffffu) > 0x7f800000u { key = 0xffffffffu; }
    }
    return key ^ p.flip;
}
