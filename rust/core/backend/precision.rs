//! The trainer's mixed precision. Tensors keep their types, and a kernel rounds its operands as it stages them.

use std::cell::Cell;

thread_local! {
    static HALF_PRODUCTS: Cell<bool> = const { Cell::new(false) };
}

/// Has this thread's products and attention round their operands to f16 and sum in f32, on a GPU that has
/// cooperative matrices. Returns what was set before.
pub fn set_half_products(on: bool) -> bool {
    HALF_PRODUCTS.replace(on)
}

/// What [`set_half_products`] last set on this thread.
pub fn half_products() -> bool {
    HALF_PRODUCTS.get()
}
