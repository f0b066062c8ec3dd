//! Searches a table's sorted pairs of an id's key and its row, in a few small reads.

use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::storage::{ReadFile, Wave};
use crate::value::Cell;

/// An entry is a key and a row.
pub(super) const ENTRY_BYTES: u64 = 16;
/// 2^64 over the golden ratio, which spreads neighbouring numbers evenly, and its inverse modulo 2^64.
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
const UNSPREAD: u64 = 0xF1DE_83E1_9937_733D;

/// The key under which an id is looked up. Keys are spread evenly, and those of different numbers differ.
pub(super) fn id_key(id: Cell<'_>) -> u64 {
    match id {
        Cell::Text(text) => xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
        Cell::Int(number) => (number as u64).wrapping_mul(SPREAD),
        _ => 0,
    }
}

/// A hash of a key with its row. Sums of these compare two arrangements of the same pairs.
pub(super) fn mix(key: u64, row: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&key.to_le_bytes(), row)
}

/// The numeric id whose key this is.
pub(crate) fn number_of_key(key: u64) -> u64 {
    key.wrapping_mul(UNSPREAD)
}

/// The lookup entries read last, kept because ids are often sought in the order of their keys.
#[derive(Default)]
pub(crate) struct LookupWindow {
    first: u64,
    entries: Vec<[u64; 2]>,
    /// For reading the ids that entries point to.
    pub(super) text: AlignedBytes,
}

impl LookupWindow {
    /// A KiB, so that a guess that is nearly right needs no further read.
    const ENTRIES: u64 = 64;
    /// Among even keys, interpolating takes about log log n reads, which is five for the largest table.
    const MOST_GUESSES: usize = 8;

    pub(super) fn entry(&mut self, lookup: &ReadFile, place: u64) -> Result<[u64; 2]> {
        if !(self.first..self.first + self.entries.len() as u64).contains(&place) {
            self.first = place - place % Self::ENTRIES;
            self.entries.resize(Self::ENTRIES.min(lookup.len() / ENTRY_BYTES - self.first) as usize, [0; 2]);
            lookup.read_into(self.first * ENTRY_BYTES, bytemuck::cast_slice_mut(&mut self.entries))?;
        }
        Ok(self.entries[(place - self.first) as usize])
    }

    /// The first entry whose key is not below `key`. Interpolating finds it in a few reads; if the keys turn out not
    /// to be spread evenly, halving takes over.
    pub(super) fn lower_bound(&mut self, lookup: &ReadFile, key: u64) -> Result<u64> {
        self.seek(lookup, key, |_, _| true).map(Option::unwrap_or_default)
    }

    /// The same, if that needs no new request to a server. If it does, the entries that are likely to hold the answer join
    /// `wave`.
    pub(super) fn want(&mut self, lookup: &ReadFile, key: u64, wave: &mut Wave) -> Result<Option<u64>> {
        self.seek(lookup, key, |guess, among| {
            let is_here = lookup.want(guess * ENTRY_BYTES, ENTRY_BYTES as usize, wave);
            if !is_here {
                // A guess among n even keys has a standard error of half the root of n at most.
                let error = among.isqrt();
                let [start, end] = [guess.saturating_sub(error), guess + 1 + error].map(|place| place * ENTRY_BYTES);
                lookup.want(start, (end.min(lookup.len()) - start) as usize, wave);
            }
            is_here
        })
    }

    /// Gives up unless it `may_read` each guess, which is passed with the number of entries still in question.
    #[inline]
    fn seek(&mut self, lookup: &ReadFile, key: u64, mut may_read: impl FnMut(u64, u64) -> bool) -> Result<Option<u64>> {
        let ((mut low, mut low_key), (mut high, mut high_key)) = ((0, 0), (lookup.len() / ENTRY_BYTES, u64::MAX));
        let mut reads = 0;
        while low < high {
            if let (Some(first), Some(last)) = (self.entries.first(), self.entries.last()) {
                let below = self.entries.partition_point(|entry| entry[0] < key);
                let place = (self.first + below as u64).clamp(low, high);
                match below {
                    0 => (high, high_key) = (place, first[0]),
                    _ if below == self.entries.len() => (low, low_key) = (place, last[0]),
                    _ => return Ok(Some(place)),
                }
            }
            if low < high {
                let share = key.saturating_sub(low_key) as f64 / (high_key.saturating_sub(low_key) as f64 + 1.0);
                let share = if reads < Self::MOST_GUESSES { share } else { 0.5 };
                let guess = (low + ((high - low) as f64 * share) as u64).min(high - 1);
                if !may_read(guess, high - low) {
                    return Ok(None);
                }
                self.entry(lookup, guess)?;
                reads += 1;
            }
        }
        Ok(Some(low))
    }
}
