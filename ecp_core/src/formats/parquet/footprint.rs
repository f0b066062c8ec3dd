//! The memory that streaming a Parquet column takes, from the headers of its pages.

use std::collections::VecDeque;

use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;

use super::source::PageSource;
use crate::budget::MIB;

/// The pages of a smaller chunk are not worth a look.
const SMALL_CHUNK: i64 = MIB as i64;
/// What the crate keeps for each value of a dictionary, besides its bytes.
const DICTIONARY_VALUE_BYTES: usize = 32;

/// The most that is held while `chunk` is decoded `rows` rows at a time. Any damage is left for the read to report.
pub(super) fn held_bytes(source: &PageSource, chunk: &ColumnChunkMetaData, rows: usize) -> usize {
    if chunk.uncompressed_size() <= SMALL_CHUNK {
        return 2 * chunk.uncompressed_size().max(0) as usize;
    }
    let Ok(mut pages) = source.pages(chunk) else { return 0 };
    // Each decoded text keeps its whole page, so these are the size and the values of those that one step may touch.
    let (mut dictionary, mut most, mut open) = (0, 0, VecDeque::new());
    while let Ok(Some(page)) = pages.peek_next_page() {
        let (Ok((_, [plain, stored])), Ok(())) = (pages.peeked(), pages.skip_next_page()) else { break };
        if page.is_dict {
            // A value takes four bytes or more there.
            dictionary = plain + DICTIONARY_VALUE_BYTES * (plain / 4).min(chunk.num_values().max(0) as usize);
        } else {
            while open.iter().skip(1).map(|(_, values)| values).sum::<usize>() >= rows {
                open.pop_front();
            }
            open.push_back((plain, page.num_levels.unwrap_or(0).max(1)));
        }
        most = most.max(dictionary + stored + open.iter().map(|(plain, _)| plain).sum::<usize>());
    }
    most
}
