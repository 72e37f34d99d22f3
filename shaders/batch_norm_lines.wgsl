// BatchNorm and GroupNorm see [samples, lines, area]. A line has one weight, and a set of `p.members` lines shares its
// statistics: `stats` holds each set's mean and reciprocal deviation. For BatchNorm a set is one line, a channel of
// every sample. For GroupNorm there is one sample, and each plane is a line.
//
// A team takes one of a line's `p.parts`. Where a set has several teams, a first dispatch leaves each one's sums in
// `partials`, and in the second each team merges those of its set. Otherwise there is only the second.

// A thread takes every `p.lanes`th quad from `first` to `end`. Past the last line there are none.
struct Share { line: u32, part: u32, lane: u32, first: u32, end: u32, is_leader: bool }

fn share_of(group: u32, thread: u32) -> Share {
    let job = job_of(group / p.parts, thread);
    let part = group % p.parts;
    let lane = lane_of(thread);
    let end = select(0u, min(p.quads, (part + 1u) * p.span), job < p.lines);
    return Share(min(job, p.lines - 1u), part, lane, part * p.span + lane, end, job < p.lines && lane == 0u);
}

// Where a quad of a line starts, and how much is left of its plane.
struct Quad { at: u32, n: u32 }

fn quad_of(line: u32, quad: u32) -> Quad {
    let in_plane = (p.area + 3u) / 4u;
    let offset = quad % in_plane * 4u;
    return Quad((quad / in_plane * p.lines + line) * p.area + offset, p.area - offset);
}

fn first_of_set(line: u32) -> u32 { return line - line % p.members; }
fn gain(line: u32) -> f32 { return select(1.0, weight(line % p.channels), HAS_weight); }
