//! The backward pass and grad mode.

use crate::convert::{Core, LONG, unwrapped};
use pyo3::prelude::*;
use tapegrad::Tensor;
use tapegrad::autograd::{self as core, BackwardOptions};

type Roots = Vec<(Core<Tensor>, Option<Core<Tensor>>)>;

fn plain(roots: Roots) -> Vec<(Tensor, Option<Tensor>)> {
    roots.into_iter().map(|(root, grad)| (root.0, grad.map(|grad| grad.0))).collect()
}

functions! {
    fn is_grad_enabled() -> bool, 0 => Ok(core::is_grad_enabled());
    fn set_grad_enabled(enabled: bool) -> (), 0 => { core::set_grad_enabled(enabled); Ok(()) };
    fn backward(roots: Roots, retain_graph: bool, create_graph: bool) -> (), LONG =>
        core::backward(&plain(roots), BackwardOptions { retain_graph, create_graph });
    fn grad(roots: Roots, inputs: Vec<Core<Tensor>>, retain_graph: bool, create_graph: bool) -> Vec<Option<Core<Tensor>>>, LONG => {
        let grads = core::grad(&plain(roots), &unwrapped(inputs), BackwardOptions { retain_graph, create_graph })?;
        Ok(grads.into_iter().map(|grad| grad.map(Core)).collect())
    };
}
