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
    /// After those, to keep a computed tensor's gradient.
    Retain(usize),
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
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The caller runs them after it has let go of every lock.
    pub fn at(&self, moment: Moment) -> Vec<Function> {
        self.0.iter().filter(|hook| hook.moment == moment).filter_map(|hook| lock(&hook.function).clone()).collect()
    }
}

/// The way to remove a hook. Dropping it leaves the hook in place.
pub struct HookHandle(Weak<Hook>);

impl HookHandle {
    /// Whether this handle to the tensor is all that keeps the hook alive, which a garbage collector needs to know.
    #[doc(hidden)]
    pub fn is_kept_only_by(&self, tensor: &Tensor) -> bool {
        let holds = |edge: &Edge| {
            Arc::strong_count(&edge.node) == 1
                && lock(&edge.node.hooks).0.iter().any(|hook| Arc::as_ptr(hook) == self.0.as_ptr())
        };
        tensor.is_only_handle() && self.0.strong_count() == 1 && tensor.state().edge.as_ref().is_some_and(holds)
    }

    /// Stops the hook from being called, and frees it.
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
    /// Makes the backward pass fill this computed tensor's `grad`, as it does a leaf's.
    pub fn retain_grad(&self) -> Result<()> {
        let Some(edge) = self.edge() else {
            bail!(Runtime, "retain_grad: the tensor does not require a gradient");
        };
        if !edge.node.is_leaf() {
            let weak = self.downgrade();
            let keep = move |grad: &Tensor| {
                weak.upgrade().map_or(Ok(()), |tensor| tensor.accumulate_grad(grad.clone())).map(|()| None)
            };
            let old = self.state().retained.replace(add(&edge, Moment::Retain(edge.output), Arc::new(keep)));
            old.iter().for_each(HookHandle::remove);
        }
        Ok(())
    }

    /// Whether [`retain_grad`](Self::retain_grad) has been called on this computed tensor.
    pub fn retains_grad(&self) -> bool {
        self.state().retained.is_some()
    }

    /// After an in-place edit, the gradient to retain is that of the new values.
    pub(super) fn retain_again(&self) {
        if self.retains_grad() {
            self.retain_grad().expect("an edited tensor is on the tape");
        }
    }

    pub(crate) fn has_hooks(&self) -> bool {
        self.edge().is_some_and(|edge| !lock(&edge.node.hooks).is_empty())
    }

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
