//! An array with its place on the tape.

use super::journal::note_replacement;
use super::node::{Edge, Kind, Node, Spec};
use super::view::View;
use crate::array::{Array, Dims, Shown, copied};
use crate::device::lock;
use crate::{DType, Device, Element, Result, Scalar};
use smallvec::smallvec;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

/// Numbers in any number of dimensions, on a device, with their place on the tape.
///
/// It is a handle: clones are the same tensor, with the same gradient, and [`copy`](Self::copy) makes another. Methods
/// mean what PyTorch's of the same name do: operands broadcast, types promote, a negative dimension counts from the
/// end, and a name that ends in `_` works in place.
///
/// # Operators
///
/// `+`, `-`, `*` and `/` take tensors, owned or borrowed, and numbers on either side. They can fail, so they give a
/// [`Result`]. That may itself stand beside a tensor, and its error comes out at the end. Beside a number or another
/// `Result` it needs its `?`.
///
/// ```
/// # use tapegrad::Tensor;
/// let x = Tensor::from_slice(&[1.0_f32, 2.0], &[2])?;
/// assert_eq!((&x * &x + &x)?.to_string(), "tensor([2., 6.])");
/// assert_eq!(((1.0 / &x)? - x.pow(2))?.to_vec::<f32>()?, [0.0, -3.5]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
///
/// # Printing
///
/// `{}` shows the values as PyTorch does, and only the corners of a tensor of over 1,000 elements. `{:.2}` sets the
/// digits, and `{:#}` shows every element. `{:?}` shows the shape, type and device, and never waits for a GPU.
///
/// # Threads
///
/// Threads may share a tensor. An op that writes it, in place or as an optimizer's step, waits for those that are using
/// any view of its memory, and they wait for it.
#[derive(Clone)]
pub struct Tensor(Arc<Mutex<State>>);

pub(super) struct State {
    pub array: Array,
    /// The op that made it or, for a leaf, its own node, which outlives `requires_grad` for its hooks' sake.
    pub edge: Option<Edge>,
    pub requires_grad: bool,
    pub grad: Option<Tensor>,
    pub retained: Option<super::HookHandle>,
    pub view: View,
    /// How many times an in-place edit has replaced `edge`. Its views watch this.
    pub rewrites: u64,
}

#[derive(Clone)]
pub(super) struct WeakTensor(Weak<Mutex<State>>);

impl WeakTensor {
    pub fn upgrade(&self) -> Option<Tensor> {
        self.0.upgrade().map(Tensor)
    }
}

#[doc(hidden)]
impl From<Array> for Tensor {
    fn from(array: Array) -> Self {
        Self::with_edge(array, None)
    }
}

impl Tensor {
    pub(super) fn with_edge(array: Array, edge: Option<Edge>) -> Self {
        let requires_grad = edge.is_some();
        Self(Arc::new(Mutex::new(State {
            array,
            edge,
            requires_grad,
            grad: None,
            retained: None,
            view: View::None,
            rewrites: 0,
        })))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub(super) fn downgrade(&self) -> WeakTensor {
        WeakTensor(Arc::downgrade(&self.0))
    }

    /// Where this tensor's gradient goes, if it needs one.
    pub(super) fn edge(&self) -> Option<Edge> {
        let state = self.current_state();
        state.edge.as_ref().filter(|_| state.requires_grad).cloned()
    }

    /// Whether both are handles to one tensor.
    pub fn is(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Equal for handles to one tensor, while it lives.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn is_only_handle(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// Whether this handle is the only way to the memory, so that it may be written or kept.
    pub(super) fn is_sole_owner(&self) -> bool {
        let state = self.state();
        self.is_only_handle() && state.array.is_sole_owner() && state.array.layout().is_dense()
    }

    #[doc(hidden)]
    pub fn array(&self) -> Array {
        let mut state = self.state();
        state.forget_vanished_base();
        state.array.clone()
    }

    /// The size of each dimension.
    pub fn shape(&self) -> Dims {
        copied(&self.state().array.layout().shape)
    }

    /// The number of dimensions.
    pub fn ndim(&self) -> usize {
        self.state().array.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.state().array.numel()
    }

    /// Whether the elements lie in row-major order, without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.state().array.is_contiguous()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.state().array.dtype()
    }

    /// Where the elements are.
    pub fn device(&self) -> Device {
        self.state().array.device()
    }

    /// The elements in row-major order, converted to `T` as C would. From a GPU, it waits for the queued work.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.array().to_vec()
    }

    /// The only element. [`Scalar::to`] makes it a plain number.
    pub fn item(&self) -> Result<Scalar> {
        self.array().item()
    }

    /// Whether ops on this tensor are recorded.
    pub fn requires_grad(&self) -> bool {
        self.current_state().requires_grad
    }

    /// The recorded op that made this tensor. A leaf has none.
    #[doc(hidden)]
    pub fn grad_fn(&self) -> Option<Arc<Node>> {
        self.edge().map(|edge| edge.node).filter(|node| !node.is_leaf())
    }

    /// Whether no recorded op made it. Only a leaf's [`grad`](Self::grad) is filled unasked.
    pub fn is_leaf(&self) -> bool {
        self.grad_fn().is_none()
    }

    /// The same memory, off the tape.
    pub fn detach(&self) -> Tensor {
        self.array().into()
    }

    /// Takes this tensor itself off the tape.
    pub fn detach_(&self) -> Result<()> {
        let mut state = self.state();
        ensure!(!matches!(state.view, View::Of { .. }), Runtime, "a view cannot be detached in place: use detach()");
        let _old =
            (state.edge.take_if(|edge| !edge.node.is_leaf()), state.retained.take().inspect(super::HookHandle::remove));
        state.requires_grad = false;
        drop(state);
        Ok(())
    }

    /// Starts or stops recording the ops on this leaf, which must hold floats.
    pub fn set_requires_grad(&self, required: bool) -> Result<()> {
        if !self.is_leaf() {
            ensure!(
                required,
                Runtime,
                "requires_grad can only be turned off on a leaf: use detach() for a computed tensor"
            );
            return Ok(());
        }
        let dtype = self.dtype();
        if required {
            crate::array::refuse_complex_step(dtype, "require a gradient")?;
        }
        ensure!(
            !required || !dtype.is_integral(),
            Runtime,
            "only floating-point tensors can require gradients, not {dtype}"
        );
        let mut state = self.state();
        state.requires_grad = required;
        if required {
            // A view that becomes a leaf is a base from here on.
            let _old_base = std::mem::take(&mut state.view);
            if state.edge.is_none() {
                state.edge = Some(self.leaf_edge(&state.array));
            }
            drop(state);
        }
        Ok(())
    }

    /// This tensor, after [`set_requires_grad(true)`](Self::set_requires_grad): how a parameter is made.
    pub fn requiring_grad(self) -> Result<Tensor> {
        self.set_requires_grad(true).map(|()| self)
    }

    fn leaf_edge(&self, array: &Array) -> Edge {
        let kind = Kind::Leaf { tensor: self.downgrade(), adding: Mutex::new(()) };
        Edge { node: Node::new("leaf", smallvec![], smallvec![Spec::of(array)], kind), output: 0 }
    }

    /// Replaces the values, and with them perhaps the shape, type or device, while every handle
    /// stays this tensor: that is how tied weights stay tied when a model moves.
    #[doc(hidden)]
    pub fn set_array(&self, array: Array) -> Result<()> {
        let reformed = !Spec::of(&array).fits(&self.array());
        ensure!(!reformed || self.is_leaf(), Runtime, "only a leaf's data can change its shape, dtype or device");
        ensure!(
            !array.dtype().is_integral() || !self.requires_grad(),
            Runtime,
            "a tensor that requires a gradient cannot hold {}",
            array.dtype()
        );
        // A parameter of another form is another entry on the tape, which cannot be taken back.
        if !(array.shares_storage(&self.array()) || reformed && self.requires_grad()) {
            note_replacement(self);
        }
        if !reformed {
            self.keep_array(&array)?;
        }
        let mut state = self.state();
        if reformed && let Some(edge) = &mut state.edge {
            let old = std::mem::replace(edge, self.leaf_edge(&array));
            *lock(&edge.node.hooks) = lock(&old.node.hooks).clone();
        }
        let _old_base = (!array.shares_storage(&state.array)).then(|| std::mem::take(&mut state.view));
        let _old = std::mem::replace(&mut state.array, array);
        drop(state);
        Ok(())
    }

    /// The sum of what the backward passes have found since it was last cleared.
    pub fn grad(&self) -> Option<Tensor> {
        self.state().grad.clone()
    }

    /// Replaces the gradient. It must have this tensor's shape, type and device.
    pub fn set_grad(&self, grad: Option<Tensor>) -> Result<()> {
        if let Some(grad) = &grad {
            ensure!(!grad.is(self), Runtime, "a tensor cannot be its own gradient");
            ensure!(
                Spec::of(&grad.array()).fits(&self.array()),
                Runtime,
                "the gradient {grad:?} does not match its tensor, {self:?}"
            );
        }
        if grad.is_some() {
            self.keep_absence_of_grad()?;
        }
        let _old = std::mem::replace(&mut self.state().grad, grad);
        Ok(())
    }

    /// Frees the gradient.
    pub fn clear_grad(&self) {
        let _old = self.state().grad.take();
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let array = self.array();
        write!(f, "{} {} on {}", Shown(array.shape()), array.dtype(), array.device())
    }
}
