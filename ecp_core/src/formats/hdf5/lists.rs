//! Vectors that are saved as lists of variable length, whose values lie in the file's heap.
//!
//! The crate reads such lists only all at once, so the heap is walked here with its decoders.

use std::ops::Range;

use rust_hdf5::format::FormatContext;
use rust_hdf5::format::global_heap::{GlobalHeapCollection, decode_vlen_reference};

use super::file::File;
use super::stored::StoredDataset;
use crate::budget::MIB;
use crate::error::Result;
use crate::formats::array::{BadRow, Entry};
use crate::formats::file::{InputFile, damaged};

/// What the dataset holds for each list: its length, the address of its part of the heap, and its number there.
const REFERENCE_BYTES: usize = 16;
/// What a part of the heap starts with, its size included.
const HEADER_BYTES: u64 = 16;
/// The HDF5 library lets a part grow to 64 KiB, or to the size of one list, which is far less than this for a vector.
const LARGEST_PART: usize = MIB;
/// The lists that are looked at to tell vectors from sequences, such as tokens or sound.
const PROBED_ROWS: usize = 64;
/// That look comes before the memory cap is checked, so it must not decode a chunk of just any size.
const PROBE_BYTES: usize = 16 * MIB;

/// The length, the address and the number of each list in `rows`.
fn references(stored: &StoredDataset, rows: Range<usize>) -> Result<Vec<(u32, u64, u32)>> {
    let decode = |bytes| {
        decode_vlen_reference(bytes, &FormatContext::default_v3()).map_err(|cause| damaged(&stored.name, cause))
    };
    stored.bytes(rows)?.chunks(REFERENCE_BYTES).map(decode).collect()
}

/// The length of the first lists of the 1-D dataset `name`, if they can be read and those that were written agree.
pub(super) fn common_length(file: &File, name: &str) -> Option<u64> {
    let stored = StoredDataset::open(file, name, 0).ok()?;
    if stored.links.is_some() || stored.row_bytes() != REFERENCE_BYTES || stored.access.scratch > PROBE_BYTES {
        return None;
    }
    let first = references(&stored, 0..stored.rows().min(PROBED_ROWS)).ok()?;
    let mut lengths = first.iter().map(|(len, ..)| u64::from(*len)).filter(|len| *len > 0);
    lengths.next().filter(|first| lengths.all(|len| len == *first))
}

pub(super) struct Heap {
    input: InputFile,
    /// Where the file's addresses count from.
    base: u64,
    big_endian: bool,
}

impl Heap {
    /// A part of the heap as it is stored, and two as they are decoded, in which a list takes up to thrice its size.
    pub(super) const SCRATCH: usize = 7 * LARGEST_PART;

    pub(super) fn open(stored: &StoredDataset, big_endian: bool) -> Result<Self> {
        let path = &stored.address.path;
        Ok(Self { input: InputFile::open(path)?, base: File::open(path)?.handle.userblock_size(), big_endian })
    }

    fn part(&self, address: u64) -> Result<GlobalHeapCollection> {
        let (at, context) = (self.base.saturating_add(address), FormatContext::default_v3());
        let wrong = |cause| self.input.damaged(cause);
        let size = GlobalHeapCollection::decode_size(&self.input.vec_at(at, HEADER_BYTES)?, &context).map_err(wrong)?;
        self.input.limit("a part of its heap", size as u64, LARGEST_PART as u64)?;
        Ok(GlobalHeapCollection::decode(&self.input.vec_at(at, size as u64)?, &context).map_err(wrong)?.0)
    }

    /// Fills `out` with the lists in `rows` of `stored`, which is the matrix `entry`.
    pub(super) fn read(
        &self,
        stored: &StoredDataset,
        entry: &Entry,
        rows: Range<usize>,
        out: &mut [u8],
        bad: &mut Vec<BadRow>,
    ) -> Result<()> {
        let (lists, mut open) = (references(stored, rows.clone())?, None);
        for ((row, (len, address, number)), out) in rows.zip(lists).zip(out.chunks_mut(entry.row_bytes())) {
            if len as usize != entry.width() {
                out.fill(0);
                bad.push(BadRow { row, reason: format!("has length {len}, not {}", entry.width()) });
                continue;
            }
            let part = match open.take().filter(|(at, _)| *at == address) {
                Some(kept) => &open.insert(kept).1,
                None => &open.insert((address, self.part(address)?)).1,
            };
            let values = u16::try_from(number).ok().and_then(|number| part.get_object(number));
            let lost = || self.input.damaged(format_args!("its heap lacks row {row} of {entry}"));
            out.copy_from_slice(values.filter(|values| values.len() == out.len()).ok_or_else(lost)?);
        }
        if self.big_endian {
            entry.scalar.swap_bytes(out);
        }
        Ok(())
    }
}
