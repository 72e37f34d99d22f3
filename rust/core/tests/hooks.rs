use crate::{DType, Device, Result, Tensor};
use std::sync::{Arc, Mutex};

fn leaf(value: f64) -> Result<Tensor> {
    let leaf = Tensor::full(&[], value, DType::F32, Device::Cpu)?;
    leaf.set_requires_grad(true)?;
    Ok(leaf)
}

#[test]
fn a_leaf_fires_once_its_last_contribution_is_in_and_before_older_ops_run() -> Result<()> {
    let (early, late, log) = (leaf(2.0)?, leaf(3.0)?, Arc::new(Mutex::new(Vec::new())));
    let hidden = early.mul(5.0)?;
    let (on_hidden, on_late) = (log.clone(), log.clone());
    hidden.register_hook(move |grad| {
        on_hidden.lock().unwrap().push(("hidden", grad.to_vec::<f32>()?[0]));
        grad.neg().map(Some)
    })?;
    late.register_post_accumulate_grad_hook(move |leaf| {
        on_late.lock().unwrap().push(("late", leaf.grad().unwrap().to_vec::<f32>()?[0]));
        Ok(())
    })?;
    late.register_hook(|_| panic!("a removed hook ran"))?.remove();
    hidden.mul(&late)?.mul(&late)?.backward()?;
    assert_eq!(*log.lock().unwrap(), [("late", 60.0), ("hidden", 9.0)]);
    assert_eq!(early.grad().unwrap().to_vec::<f32>()?, [-45.0]);
    Ok(())
}

#[test]
fn hooks_follow_a_leaf_whose_array_is_replaced() -> Result<()> {
    let weight = leaf(1.0)?;
    weight.register_hook(|grad| grad.mul(7.0).map(Some))?;
    weight.set_array(weight.to_dtype(DType::F64)?.array())?;
    weight.mul(2.0)?.backward()?;
    assert_eq!(weight.grad().unwrap().to_vec::<f64>()?, [14.0]);
    Ok(())
}
