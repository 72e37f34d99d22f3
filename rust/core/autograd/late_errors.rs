//! What is put back in a tensor when its GPU reports an error late. device/gpu/undo.rs has the rule.

use super::Tensor;
use crate::Result;
use crate::array::Array;

impl Tensor {
    /// Whether it is on a GPU that may have failed a check, and has not yet said so.
    #[doc(hidden)]
    pub fn may_fail_late(&self) -> bool {
        self.state().array.gpu_buffer().is_some_and(|buffer| buffer.gpu.has_unconfirmed_check())
    }

    /// Comes before a change on the host that goes with this tensor's. If writes to the tensor turn out to be stopped
    /// by now, `undo` runs before the error is returned. `bytes` is the memory that it keeps alive.
    #[doc(hidden)]
    pub fn on_late_error(&self, bytes: usize, undo: impl FnOnce() + Send + 'static) -> Result<()> {
        let array = self.array();
        array.gpu_buffer().map_or(Ok(()), |buffer| buffer.gpu.on_late_error(array.era(), bytes, undo))
    }

    /// Comes before it gets other memory of the same form, as in `param.data = param.data - step`.
    pub(super) fn keep_array(&self, new: &Array) -> Result<()> {
        let (tensor, old) = (self.downgrade(), self.array());
        if old.shares_storage(new) {
            return Ok(());
        }
        self.on_late_error(old.storage_bytes(), move || _ = tensor.upgrade().map(|tensor| tensor.set_array(old)))
    }

    /// Comes before it gets a gradient. One that it had is not kept, which would double the gradients' memory.
    pub(super) fn keep_absence_of_grad(&self) -> Result<()> {
        if !self.may_fail_late() || self.grad().is_some() {
            return Ok(());
        }
        let tensor = self.downgrade();
        self.on_late_error(0, move || tensor.upgrade().iter().for_each(Tensor::clear_grad))
    }
}
