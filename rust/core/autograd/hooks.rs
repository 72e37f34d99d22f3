//! Functions that the backward pass calls on its way.

use super::Tensor;
use super::node::Edge;
use crate::Result;
use crate::device::lock;
use std::sync::{Arc, Mutex, Weak};

type Function = Arc<dyn Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    /// When this output's gradient is complete.
    Gradient(usize),
    /// When a leaf's `grad` has been added to.
    Accumulated,
}

struct Hook {
    moment: Moment,
    function: Mutex<Option<Function>>,
}

#[derive(Clone, Default)]
pub(super) struct Hooks(Vec<Arc<Hook>>);

impl Hooks {
    /// The caller runs them after it has let go of every lock.
    pub fn at(&self, moment: Moment) -> Vec<Function> {
        self.0.iter().filter(|hook| hook.moment == moment).filter_map(|hook| lock(&hook.function).clone()).collect()
    }
}

/// Dropping it leaves the hook in place.
pub struct HookHandle(Weak<Hook>);

impl HookHandle {
    pub fn remove(&self) {
        drop(self.0.upgrade().map(|hook| lock(&hook.function).take()));
    }
}

fn add(edge: &Edge, moment: Moment, function: Function) -> HookHandle {
    let hook = Arc::new(Hook { moment, function: Mutex::new(Some(function)) });
    let mut hooks = lock(&edge.node.hooks);
    hooks.0.retain(|hook| lock(&hook.function).is_some());
    hooks.0.push(hook.clone());
    HookHandle(Arc::downgrade(&hook))
}

impl Tensor {
    /// Calls `hook` with this tensor's gradient in each backward pass. It may return a replacement.
    pub fn register_hook(
        &self,
        hook: impl Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync + 'static,
    ) -> Result<HookHandle> {
        let Some(edge) = self.edge() else {
            bail!(Runtime, "register_hook: the tensor does not require a gradient");
        };
        Ok(add(&edge, Moment::Gradient(edge.output), Arc::new(hook)))
    }

    /// Calls `hook` with this leaf as soon as its `grad` is final, while the pass goes on elsewhere.
    pub fn register_post_accumulate_grad_hook(
        &self,
        hook: impl Fn(&Tensor) -> Result<()> + Send + Sync + 'static,
    ) -> Result<HookHandle> {
        let Some(edge) = self.edge().filter(|edge| edge.node.is_leaf()) else {
            bail!(Runtime, "register_post_accumulate_grad_hook: the tensor is not a leaf that requires a gradient");
        };
        Ok(add(&edge, Moment::Accumulated, Arc::new(move |leaf| hook(leaf).map(|()| None))))
    }
}
