//! The optimizer's kernels on a GPU, several tensors to a dispatch. Every array is one contiguous row.

use super::Slot;
use crate::array::Array;
use crate::backend::launch::lists::{Item, batches, groups_of};
use crate::backend::launch::{Access, Launch, Shader, shader};
use crate::{DType, Device, Result};
use smallvec::smallvec;
use tapegrad_kernels::optim::Update;

/// A quad for each of 256 threads.
const PIECE: usize = 1024;

pub(super) fn step(mut slots: Vec<Slot>) -> Result<()> {
    let kind = |slot: &Slot| (slot.update, slot.arrays.len(), slot.arrays[0].device());
    while let Some(first) = slots.first().map(kind) {
        // A NaN among the constants makes them differ from themselves.
        let mut is_first = true;
        let alike = slots.extract_if(.., |slot| std::mem::take(&mut is_first) || kind(slot) == first);
        batches(alike.map(|slot| slot.arrays), 0).iter().try_for_each(|batch| update(&first.0, batch))?;
    }
    Ok(())
}

const CONSTANTS: [&str; 9] =
    ["grad_sign", "penalty", "decay", "step_size", "mean_rate", "retention", "square_rate", "eps", "root_correction"];

/// The bits of those constants. They stand together among the uniforms, where a replay finds them.
pub(crate) fn words_of(update: &Update) -> [u32; 9] {
    let Update {
        grad_sign, penalty, decay, step_size, mean_rate, retention, square_rate, eps, root_correction, ..
    } = *update;
    [grad_sign, penalty, decay, step_size, mean_rate, retention, square_rate, eps, root_correction].map(f32::to_bits)
}

fn update(update: &Update, batch: &[Item]) -> Result<()> {
    static SHADER: Shader = shader!("lists", "optim");
    let mut launch = Launch::new(&SHADER, "update");
    launch.gated().flag("NESTEROV", update.nesterov);
    for (name, bits) in CONSTANTS.into_iter().zip(words_of(update)) {
        launch.f32(name, f32::from_bits(bits));
    }
    launch.list("grad", batch, 0, Access::Read);
    for (place, name) in (1..).zip(["weights", "mean", "square"]) {
        launch.list(name, batch, place, Access::Write);
    }
    launch.run_list(batch, PIECE)
}

pub(super) fn scale(rows: impl Iterator<Item = Array>, factor: Option<&Array>) -> Result<()> {
    static SHADER: Shader = shader!("lists", "scale");
    batches(rows.map(|row| smallvec![row]), factor.iter().count()).iter().try_for_each(|batch| {
        let mut launch = Launch::new(&SHADER, "scale");
        launch.gated().float("factor", Access::read(factor));
        launch.list("values", batch, 0, Access::Write).run_list(batch, PIECE)
    })
}

/// One stage of a norm: that of each piece of the rows.
pub(super) fn piece_norms(rows: Vec<Array>, device: Device) -> Result<Array> {
    static SHADER: Shader = shader!("lists", "global_norm");
    const PIECE: usize = 16_384;
    let batches = batches(rows.into_iter().map(|row| smallvec![row]), 1);
    let norms = Array::empty(&[batches.iter().map(|batch| groups_of(batch, PIECE)).sum()], DType::F32, device)?;
    let mut done = 0;
    for batch in &batches {
        let out = norms.narrow(0, done..done + groups_of(batch, PIECE));
        let mut launch = Launch::new(&SHADER, "piece_norms");
        launch.folds(256).list("input", batch, 0, Access::Read).float("out", Access::Write(&out));
        launch.run_list(batch, PIECE)?;
        done += out.numel();
    }
    Ok(norms)
}
