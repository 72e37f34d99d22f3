// A shader cannot raise, so it leaves words that rust/core/device/gpu/status.rs reads. The first failure stays.

@group(0) @binding(1) var<storage, read_write> status: array<atomic<u32>>;

fn fail(code: u32, culprit: i32, limit: u32) {
    // The code's top bit says that the words are taken.
    if atomicOr(&status[1], 0x80000000u) != 0u { return; }
    atomicStore(&status[0], p.stamp);
    atomicOr(&status[1], code);
    atomicStore(&status[2], bitcast<u32>(culprit));
    atomicStore(&status[3], limit);
}

// Under TAPEGRAD_GPU_CHECKS, every accessor calls one of these.
fn check_reach(i: u32, len: u32) {
    if i >= len { fail(STRAY, bitcast<i32>(i), len); }
}

fn check_quad(i: u32, n: u32, len: u32, aligned: bool) {
    if i >= len || n == 0u || min(n, 4u) > len - i || (aligned && (n < 4u || i % 4u != 0u)) {
        fail(STRAY, bitcast<i32>(i), len);
    }
}
