//! The space in which rows are clustered and coded, and the one-bit codes (RaBitQ) that estimate distances there.

mod code;
mod rotation;
mod space;

pub(crate) use code::{Factors, code_error};
pub(crate) use space::{LARGEST_SQUARE, Query, Space, check_query};

/// Values in a prepared row: the dimension, rounded up to the 32 that one line of a code block holds.
pub(crate) fn width_of(dim: usize) -> usize {
    dim.next_multiple_of(32)
}
