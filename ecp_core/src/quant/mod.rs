//! The space in which rows are clustered and coded, and the codes (RaBitQ) that estimate distances there.

mod code;
mod rotation;
mod space;

use crate::kernel::BlockLayout;
pub(crate) use code::{Factors, code_against, code_error};
pub(crate) use rotation::Rotation;
pub(crate) use space::{LARGEST_SQUARE, Query, SMALLEST_VALUE, Space, check_query, quantile};

/// Values in a prepared row: the dimension, rounded up to the 32 that one line of a code block holds.
pub(crate) fn width_of(dim: usize) -> usize {
    dim.next_multiple_of(32)
}

/// One bit a value estimates short rows so roughly that reranking costs more than scanning a second bit would. The two
/// break even near 256 values. This is part of the format.
const WIDEST_TWO_BIT: usize = 192;

/// Bits in the code of a row of `width` values.
fn code_bits(width: usize) -> usize {
    if width <= WIDEST_TWO_BIT { 2 * width } else { width }
}

/// The blocks that hold the codes of rows of `dim` values.
pub(crate) fn layout_of(dim: usize) -> BlockLayout {
    BlockLayout::new(code_bits(width_of(dim)))
}
