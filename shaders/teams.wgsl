// A workgroup of 256 as teams of `p.lanes` threads, each team with a job of its own. A team's threads are `p.apart`
// from each other, which lets neighbouring threads read neighbouring memory either way.
// The shader declares `Partial`, what a thread has found, and `merged`, which makes one of two.

var<workgroup> found_by: array<Partial, 256>;

fn lane_of(thread: u32) -> u32 { return thread / p.apart % p.lanes; }

fn job_of(group: u32, thread: u32) -> u32 {
    return group * (256u / p.lanes) + select(thread / p.lanes, thread % p.apart, p.apart > 1u);
}

// What the whole team has found, merged in a fixed order. Every thread of the workgroup must call it.
fn team_fold(thread: u32, own: Partial) -> Partial {
    if p.lanes == 1u { return own; }
    let lane = lane_of(thread);
    workgroupBarrier();
    found_by[thread] = own;
    for (var reach = p.lanes / 2u; reach > 0u; reach /= 2u) {
        workgroupBarrier();
        if lane < reach { found_by[thread] = merged(found_by[thread], found_by[thread + reach * p.apart]); }
    }
    workgroupBarrier();
    return found_by[thread - lane * p.apart];
}
