// Every product of a batch is as deep. Those of a strided convolution's gradient are not.

fn depth_of(batch: u32) -> u32 { return p.depth; }
