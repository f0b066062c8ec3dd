//! Checks the sizes that a Parquet page claims, because the crate allocates them before it reads what they count.

use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::page::sections;
use super::rle::varint;

/// The most values in a page of delta-coded text, whose lengths are all decoded at once.
pub(super) const MAX_DELTA_VALUES: u32 = 1 << 23;

/// Whether `stored` bytes can decompress to `plain`, in a chunk that the footer says has `chunk_bytes` once decompressed.
pub(super) fn can_expand(compression: Compression, [plain, stored]: [usize; 2], chunk_bytes: usize) -> bool {
    /// Snappy and LZ4 write no more than 255 bytes for one. The other codecs may, if the footer bears that out.
    const MAX_RATIO: usize = 256;
    let is_bounded = matches!(compression, Compression::SNAPPY | Compression::LZ4 | Compression::LZ4_RAW);
    plain / MAX_RATIO <= stored || !is_bounded && plain <= chunk_bytes
}

pub(super) fn is_delta_text(page: &Page) -> bool {
    matches!(page.encoding(), Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY)
}

/// Whether a decompressed page can hold as many values as it says.
pub(super) fn holds_its_values(page: &Page, column: &ColumnDescriptor) -> bool {
    let count = page.num_values() as usize;
    if page.is_dictionary_page() {
        return count <= page.buffer().len();
    }
    let lengths_fit = |mut values: &[u8]| {
        let streams = if page.encoding() == Encoding::DELTA_BYTE_ARRAY { 2 } else { 1 };
        values.is_empty() || (0..streams).all(|_| skip_deltas(&mut values, count).is_some())
    };
    !is_delta_text(page) || sections(page, column).is_some_and(|[.., values]| lengths_fit(&values))
}

/// Moves past a stream of delta-coded numbers, unless it is cut short or has more than `most`.
fn skip_deltas(bytes: &mut &[u8], most: usize) -> Option<()> {
    let (block, groups, count) = (take_number(bytes)?, take_number(bytes)?, take_number(bytes)?);
    let per_group = block.checked_div(groups).filter(|per_group| *per_group > 0 && count <= most)?;
    // The header holds the first number. Each block has its least step, and a bit width for each group.
    take_number(bytes)?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        take_number(bytes)?;
        for width in bytes.split_off(..groups)?.iter().take(left.div_ceil(per_group)) {
            bytes.split_off(..usize::from(*width) * per_group / 8)?;
            left = left.saturating_sub(per_group);
        }
    }
    Some(())
}

fn take_number(bytes: &mut &[u8]) -> Option<usize> {
    let (number, len) = varint(bytes)?;
    *bytes = &bytes[len..];
    Some(number as usize)
}
