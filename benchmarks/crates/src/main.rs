//! Times tapegrad's matmul beside the gemm crate's, and its thread pool beside rayon.

use rayon::prelude::*;
use std::hint::black_box;
use std::time::{Duration, Instant};
use tapegrad_kernels::matmul::{Addend, Matmul};
use tapegrad_kernels::{Strided, threads};

/// Each contender's median time in seconds. They take turns, with a pause for the other's threads to sleep.
fn race(repeats: usize, mut contenders: [&mut dyn FnMut(); 2]) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..10 {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            std::thread::sleep(Duration::from_millis(5));
            for _ in 0..repeats {
                let started = Instant::now();
                contender();
                times.push(started.elapsed());
            }
        }
    }
    times.map(|mut times| times.select_nth_unstable(5 * repeats).1.as_secs_f64())
}

fn product(name: &str, [rows, depth, columns]: [usize; 3], a_strides: [usize; 2], b_strides: [usize; 2]) {
    let (mut a, mut b, mut out) =
        (vec![0.5_f32; rows * depth], vec![0.25_f32; depth * columns], vec![0.0; rows * columns]);
    let (their_a, their_b, mut their_out) = (a.clone(), b.clone(), out.clone());
    let (a_shape, b_shape) = ([rows, depth], [depth, columns]);
    let (a, b) = (Strided::from_slice(&mut a, &a_shape, &a_strides), Strided::from_slice(&mut b, &b_shape, &b_strides));
    let mut ours = || Matmul { a, b, addend: Addend::Nothing, activation: None }.run(&mut out);
    let [a_row, a_column, b_row, b_column] =
        [a_strides[0], a_strides[1], b_strides[0], b_strides[1]].map(|s| s as isize);
    // SAFETY: the three buffers have the sizes and strides that are passed with them.
    #[rustfmt::skip]
    let mut theirs = || unsafe {
        gemm::gemm(
            rows, columns, depth, their_out.as_mut_ptr(), 1, columns as isize, false,
            their_a.as_ptr(), a_column, a_row, their_b.as_ptr(), b_column, b_row,
            0.0, 1.0, false, false, false, gemm::Parallelism::Rayon(threads::count()),
        );
    };
    let [ours, theirs] =
        race(20, [&mut ours, &mut theirs]).map(|seconds| 2e-9 * (rows * depth * columns) as f64 / seconds);
    assert_eq!(out, their_out);
    println!("| {name}, {rows} × {depth} × {columns}, GFLOP/s | {ours:.0} | {theirs:.0} |");
}

fn main() {
    println!("| Work | tapegrad | gemm, rayon |\n|---|---|---|");
    product("Forward", [768, 128, 512], [128, 1], [1, 128]);
    product("Input gradient", [768, 512, 128], [512, 1], [128, 1]);
    product("Weight gradient", [512, 768, 128], [1, 512], [128, 1]);
    product("Square", [1024, 1024, 1024], [1024, 1], [1024, 1]);

    let mut ours = || threads::run(8, &|task| _ = black_box(task));
    let mut theirs = || (0..8).into_par_iter().for_each(|task| _ = black_box(task));
    let [ours, theirs] = race(1000, [&mut ours, &mut theirs]).map(|seconds| seconds * 1e6);
    println!("| Eight empty tasks, µs | {ours:.1} | {theirs:.1} |");
}
