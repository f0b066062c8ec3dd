//! The space in which rows are clustered and coded, and the codes (RaBitQ) that estimate distances there.

mod code;
mod rotation;
mod space;

use crate::kernel::BlockLayout;
pub(crate) use code::{Factors, code_error};
pub(crate) use space::{LARGEST_SQUARE, Query, SMALLEST_VALUE, Space, check_query};

/// Values in a prepared row: the dimension, rounded up to the 32 that one line of a code block holds.
pub(crate) fn width_of(dim: usize) -> usize {
    dim.next_multiple_of(32)
}

/// Bits in the code of a row of `width` values. This is part of the format.
///
/// One bit a value estimates short rows so roughly that reranking costs more than scanning a second bit would. The two
/// break even near 256 values.
fn code_bits(width: usize) -> usize {
    if width <= 192 { 2 * width } else { width }
}

/// The blocks that hold the codes of rows of `dim` values.
pub(crate) fn layout_of(dim: usize) -> BlockLayout {
    BlockLayout::new(code_bits(width_of(dim)))
}
