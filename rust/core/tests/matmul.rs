use crate::backend::matmul::Matmul;
use crate::ops::{Generator, Op};
use crate::{DType, Device, Result};
use tapegrad_kernels::matmul::Addend;

#[test]
fn operands_of_mixed_floats_accumulate_and_take_an_epilogue() -> Result<()> {
    let (rows, depth, columns) = (53, 790, 37);
    for device in super::devices() {
        for (a_type, b_type, with_bias) in [(DType::F32, DType::BF16, true), (DType::F16, DType::F32, false)] {
            let generator = Generator::new(1);
            let draw = |shape: &[usize], dtype| generator.randn(shape, Device::Cpu)?.to(dtype, device);
            let (a, b) =
                (draw(&[rows, depth], a_type)?.array(), draw(&[columns, depth], b_type)?.transpose(0, 1)?.array());
            let (bias, mut out) = (draw(&[columns], b_type)?.array(), draw(&[rows, columns], DType::F32)?.array());
            let [x, y, shift, before] = [&a, &b, &bias, &out].map(|array| array.to_vec::<f64>().unwrap());

            let addend = if with_bias { Addend::Bias(&bias) } else { Addend::Output };
            Matmul { a: &a, b: &b, addend, activation: Some(Op::Relu) }.run_into(&mut out)?;
            for (at, found) in out.to_vec::<f64>()?.into_iter().enumerate() {
                let (row, column) = (at / columns, at % columns);
                let product: f64 = (0..depth).map(|k| x[row * depth + k] * y[k * columns + column]).sum();
                let expected = (product + if with_bias { shift[column] } else { before[at] }).max(0.0);
                assert!((found - expected).abs() < 2e-4, "{device} at {at}: {found} is not {expected}");
            }
        }
    }
    Ok(())
}
