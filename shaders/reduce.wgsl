// One stage of a reduction. LANES threads share an output and a span of the reduced elements;
// when there are several spans, a further stage reduces what this one wrote.

const SUM: u32 = 0u;
const MAX: u32 = 1u;
const MIN: u32 = 2u;
const EMPTY: u32 = 0xffffffffu;

struct Best { value: T, position: u32 }

var<workgroup> bests: array<Best, 256>;

fn merge(a: Best, b: Best) -> Best {
    if b.position == EMPTY { return a; }
    if a.position == EMPTY { return b; }
    if KIND == SUM {
        let total = a.value + b.value;
        if CHECK_RANGE && abs(f32(a.value) + f32(b.value) - f32(total)) > 1e9 { fail(OVERFLOW, 0, 0u); }
        return Best(total, 0u);
    }
    let a_nan = IS_FLOAT && is_nan(f32(a.value));
    let b_nan = IS_FLOAT && is_nan(f32(b.value));
    var second = b.position < a.position;
    if a_nan != b_nan {
        second = b_nan;
    } else if !a_nan && a.value != b.value {
        second = (b.value > a.value) == (KIND == MAX);
    }
    if second { return b; }
    return a;
}

@compute @workgroup_size(256)
fn reduce(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let slots = 256u / LANES;
    // Neighbouring threads read neighbouring memory.
    let lane = select(thread % LANES, thread / slots, ACROSS);
    let slot = select(thread / LANES, thread % slots, ACROSS);
    let span = group % p.spans;
    let output = group / p.spans * slots + slot;
    let live = group < p.end_group && output < p.outputs;

    var best = Best(T(0), EMPTY);
    if live {
        let start = locate(output, KEPT_RANK, p.kept_shape, p.kept_strides);
        let end = min(p.depth, (span + 1u) * p.span_len);
        for (var i = span * p.span_len + lane; i < end; i += LANES) {
            let at = start + locate(i, REDUCED_RANK, p.reduced_shape, p.reduced_strides);
            best = merge(best, Best(input(at), select(i, u32(positions(at)), HAS_positions)));
        }
    }
    let mine = slot * LANES + lane;
    bests[mine] = best;
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        workgroupBarrier();
        if lane < reach { bests[mine] = merge(bests[mine], bests[mine + reach]); }
    }
    if live && lane == 0u {
        set_out(output * p.spans + span, bests[mine].value);
        set_out_positions(output * p.spans + span, i32(bests[mine].position));
    }
}
