// What the kernels that bring `slices` into a `table` share. There are no portable float atomics, and they would not
// give the same bits twice, so one thread gathers all that meets at a place.
//
// The slices are lanes of `p.depth` turns. Elements meet only within a lane, at the turns that have equal indices.
// A row is `p.columns` neighbouring lanes that have the same indices.

fn place_of(lane: u32, index: u32) -> u32 {
    return locate(lane, LANE_RANK, p.lane_shape, p.lane_table) + index * p.stride;
}

fn slice_at(lane: u32, turn: u32) -> T {
    return slices(locate(lane, LANE_RANK, p.lane_shape, p.lane_slices) + locate(turn, TURN_RANK, p.turn_shape, p.turn_slices));
}

fn combined(held: T, value: T) -> T {
    let total = combine(value, held);
    if CHECK_RANGE && abs(estimate(f32(value), f32(held)) - f32(total)) > 1e9 { fail(OVERFLOW, 0, 0u); }
    return total;
}
