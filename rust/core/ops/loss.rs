//! Cross-entropy of `[rows, classes]` logits against `[rows]` class numbers.

use super::{check_devices, check_float, is_fusable};
use crate::array::Shown;
use crate::autograd::{Pass, grads, is_grad_enabled, record_computed};
use crate::backend::cross_entropy::CrossEntropy;
use crate::{DType, Result, Tensor};

fn twin(logits: &Tensor, targets: &Tensor, ignored: i64) -> Result<Tensor> {
    let (scored, classes) = (targets.ne(ignored)?, Tensor::arange(logits.shape()[1], logits.device())?);
    // Looking the targets up checks their range.
    let hits = classes.index_select(0, &scored.choose(targets, 0)?)?.unsqueeze(1)?.eq(&classes)?;
    let scored = scored.unsqueeze(1)?;
    let surprise = scored.choose(logits.widened()?, 0.0)?.log_softmax(1)?.neg()?;
    hits.mul(scored)?.choose(surprise, 0.0)?.sum(Some(&[1]), false)
}

/// Each row's loss, in the logits' compute type; 0 where the target is `ignored`.
pub fn cross_entropy_rows(logits: &Tensor, targets: &Tensor, ignored: i64) -> Result<Tensor> {
    check_devices("cross_entropy", [logits, targets])?;
    let (array, labels) = (logits.array(), targets.array());
    check_float("cross_entropy", &array)?;
    ensure!(
        array.shape().len() == 2 && *labels.shape() == array.shape()[..1],
        Value,
        "cross_entropy: expected one target for each row of logits, but got logits {} and targets {}",
        Shown(array.shape()),
        Shown(labels.shape())
    );
    ensure!(
        matches!(labels.dtype(), DType::I64 | DType::U8),
        Runtime,
        "cross_entropy: class numbers must be int64, not {}",
        labels.dtype()
    );
    let targets = targets.to_dtype(DType::I64)?;
    if !is_fusable(&array, array.shape()[1]) {
        return twin(logits, &targets, ignored);
    }
    let (losses, stats) = CrossEntropy::new(&array, &labels, ignored)?.forward()?;
    record_computed("cross_entropy", &[Some(logits)], losses, |tape| {
        let (logits, targets) = (tape.save(logits), tape.save(&targets));
        move |pass: &Pass| {
            let (logits, targets) = (pass.load(&logits)?, pass.load(&targets)?);
            if is_grad_enabled() {
                return pass.through_twin([&logits], [], |[logits], []| twin(logits, &targets, ignored));
            }
            grads![pass; CrossEntropy::new(&logits.array(), &targets.array(), ignored)?.backward(&stats, &pass.grad().array())?.into()]
        }
    })
}

/// The mean loss over the targets that are not `ignored`. With none, it is NaN and its gradient 0.
pub fn cross_entropy(logits: &Tensor, targets: &Tensor, ignored: i64) -> Result<Tensor> {
    let total = cross_entropy_rows(logits, targets, ignored)?.sum(None, false)?;
    total.div(targets.ne(ignored)?.sum(None, false)?)?.to_dtype(logits.dtype())
}
