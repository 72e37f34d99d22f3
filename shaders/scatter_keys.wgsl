// A scatter's indices as the keys of a sort. A bad one goes last.

fn key_of(row: u32, turn: u32) -> u32 { return checked(index_at(row * p.columns, turn)); }
