// The index of a scatter's lane at one turn.

fn index_at(lane: u32, turn: u32) -> i32 {
    return indices(locate(lane, LANE_RANK, p.lane_shape, p.lane_indices) + locate(turn, TURN_RANK, p.turn_shape, p.turn_indices));
}
