//! Scans blocks of codes through a query's lookup table.

use super::prefetch::{Line, Streams};
use super::simd::{AlignedBytes, LANES, LEAST_SIZE, ROUND_TO_BYTE, Simd};
use super::transform::signs_where;
use super::{Kernels, dispatch};

/// Rows in a block.
pub const BLOCK_ROWS: usize = LANES;

/// Where things are in a block: the codes, with the rows' bytes interleaved, then a line each of the rows' biases
/// (f32), scales (f32) and numbers (u32).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockLayout {
    code_bytes: usize,
}

impl BlockLayout {
    /// The number of a slot that holds no row. Its bias is infinite, so no scan reports it.
    pub const NO_ROW: u32 = u32::MAX;

    /// For codes of `bits` bits, a multiple of 32.
    pub fn new(bits: usize) -> Self {
        Self { code_bytes: bits / 8 }
    }

    /// Bytes in one row's code.
    pub fn code_bytes(self) -> usize {
        self.code_bytes
    }

    /// Bytes in one block.
    pub fn bytes(self) -> usize {
        BLOCK_ROWS * (self.code_bytes + 12)
    }

    /// Empties every slot of a block.
    pub fn clear(self, block: &mut [u8]) {
        let (codes, words) = block.split_at_mut(BLOCK_ROWS * self.code_bytes);
        codes.fill(0);
        for (line, word) in words.chunks_exact_mut(64).zip([f32::INFINITY.to_bits(), 0, Self::NO_ROW]) {
            line.as_chunks_mut().0.fill(word.to_le_bytes());
        }
    }

    /// Fills one slot with the bits of its bias, scale and row number, and its code.
    #[inline]
    pub fn put(self, block: &mut [u8], slot: usize, words: [u32; 3], code: &[u8]) {
        let (codes, rest) = block.split_at_mut(BLOCK_ROWS * self.code_bytes);
        for (group, byte) in codes.as_chunks_mut::<BLOCK_ROWS>().0.iter_mut().zip(code) {
            group[slot % BLOCK_ROWS] = *byte;
        }
        for (line, word) in rest.chunks_exact_mut(64).zip(words) {
            line[4 * slot..][..4].copy_from_slice(&word.to_le_bytes());
        }
    }

    /// The words that [`Self::put`] wrote, for every slot.
    #[inline]
    pub fn words(self, block: &[u8]) -> [[u32; BLOCK_ROWS]; 3] {
        bytemuck::pod_read_unaligned(&block[BLOCK_ROWS * self.code_bytes..][..192])
    }

    /// Copies out one slot's code.
    pub fn read_code(self, block: &[u8], slot: usize, code: &mut [u8]) {
        for (group, byte) in block.as_chunks::<BLOCK_ROWS>().0.iter().zip(code) {
            *byte = group[slot % BLOCK_ROWS];
        }
    }
}

/// For each four values of a query: their sums under all sixteen choices of sign, in 7 bits around 64.
#[derive(Clone, Default)]
pub struct Lut {
    /// The tables of the low nibbles, then those of the high ones.
    entries: AlignedBytes,
    unit: f32,
    two_bits: bool,
}

impl Lut {
    fn tables(&self) -> usize {
        self.entries.len() / 16
    }

    /// Whether it is for codes with two bits for each value.
    pub fn has_two_bits(&self) -> bool {
        self.two_bits
    }

    /// The entries, for prefetching.
    pub fn bytes(&self) -> &[u8] {
        &self.entries
    }

    /// The variance that rounding the entries adds to a row's sum.
    pub fn variance(&self) -> f32 {
        self.unit * self.unit * self.tables() as f32 / 12.0
    }
}

/// What a scan computes, `base + bias - scale * (signed sum of the query + margin)`, and which rows it reports.
#[derive(Debug, Clone, Copy)]
pub struct ScanParams<'a> {
    /// Added to every row's bound.
    pub base: f32,
    /// Added to every row's sum, to allow for the error of its code.
    pub margin: f32,
    /// Rows whose bound is above this are left out. It must be finite.
    pub limit: f32,
    /// For each block, the slots to consider. Empty means all of them.
    pub masks: &'a [u16],
}

/// Keys, each with a row number.
#[derive(Debug, Clone, Default)]
pub struct Found {
    pub(super) keys: Vec<f32>,
    pub(super) rows: Vec<u32>,
    pub(super) len: usize,
}

impl Found {
    /// Entries held.
    #[inline]
    pub fn count(&self) -> usize {
        self.len
    }

    /// The entries' keys.
    #[inline]
    pub fn keys(&self) -> &[f32] {
        &self.keys[..self.len]
    }

    /// The entries' rows.
    #[inline]
    pub fn rows(&self) -> &[u32] {
        &self.rows[..self.len]
    }

    /// Drops every entry.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Appends one entry.
    pub fn push(&mut self, key: f32, row: u32) {
        self.reserve(1);
        (self.keys[self.len], self.rows[self.len]) = (key, row);
        self.len += 1;
    }

    /// Appends the entries of `other` from place `from` on, in whole vectors, which is quicker than a copy of any length.
    #[inline]
    pub fn extend_from(&mut self, other: &Self, from: usize) {
        self.reserve(other.len - from);
        for (source, target) in (from..other.len).step_by(LANES).zip((self.len..).step_by(LANES)) {
            self.keys[target..][..LANES].copy_from_slice(&other.keys[source..][..LANES]);
            self.rows[target..][..LANES].copy_from_slice(&other.rows[source..][..LANES]);
        }
        self.len += other.len - from;
    }

    /// Drops the entries from place `from` on whose row `keep` refuses.
    #[inline]
    pub fn retain_from(&mut self, from: usize, mut keep: impl FnMut(u32) -> bool) {
        for place in from..std::mem::replace(&mut self.len, from) {
            (self.keys[self.len], self.rows[self.len]) = (self.keys[place], self.rows[place]);
            self.len += usize::from(keep(self.rows[place]));
        }
    }

    /// Adds to each key from place `from` on what `more` gives for its row.
    #[inline]
    pub fn raise_from(&mut self, from: usize, more: impl Fn(u32) -> f32) {
        self.keys[from..self.len].iter_mut().zip(&self.rows[from..]).for_each(|(key, row)| *key += more(*row));
    }

    /// Makes room for `more` entries, and for a whole vector past them.
    #[inline]
    pub(super) fn reserve(&mut self, more: usize) {
        let needed = self.len + more + LANES;
        if needed > self.keys.len() {
            self.keys.resize(needed + needed / 2, 0.0);
            self.rows.resize(needed + needed / 2, 0);
        }
    }

    #[inline(always)]
    pub(super) fn append<S: Simd>(&mut self, s: S, mask: u16, keys: S::V, rows: S::V) {
        let key_bits: &mut [u32] = bytemuck::cast_slice_mut(&mut self.keys);
        s.compress(mask, keys, &mut key_bits[self.len..].as_chunks_mut().0[0]);
        s.compress(mask, rows, &mut self.rows[self.len..].as_chunks_mut().0[0]);
        self.len += mask.count_ones() as usize;
    }
}

#[inline(always)]
fn build_lut<S: Simd>(s: S, query: &[f32], bits: usize, lut: &mut Lut) {
    let mut lowest = s.splat(0.0);
    for values in query.as_chunks::<LANES>().0 {
        let magnitudes = s.abs(s.load(values));
        let pairs = s.add(magnitudes, s.swap::<1>(magnitudes));
        lowest = s.min(s.negate(s.add(pairs, s.swap::<2>(pairs))), lowest);
    }
    let largest = (-s.store(s.least(lowest))[0]).max(LEAST_SIZE);
    lut.unit = largest / 63.0;
    lut.two_bits = bits > query.len();
    lut.entries.resize(4 * bits);
    let signs = const { [signs_where(1), signs_where(2), signs_where(4), signs_where(8)] };
    let (low, high) = lut.entries.as_chunks_mut::<16>().0.split_at_mut(bits / 8);
    let (mut tables, round) = (low.iter_mut().zip(high), s.splat(ROUND_TO_BYTE));
    // The signs negate the values whose bit is set, and a set bit means plus, so the scales are negative.
    // Tables are left for the second scale only if the codes have second bits.
    for scale in [-63.0 / largest, -31.5 / largest] {
        for (values, (low, high)) in query.as_chunks::<8>().0.iter().zip(&mut tables) {
            for (values, table) in values.as_chunks::<4>().0.iter().zip([low, high]) {
                let mut sum = s.xor(s.splat(values[0]), s.load(&signs[0]));
                for i in 1..4 {
                    sum = s.add(sum, s.xor(s.splat(values[i]), s.load(&signs[i])));
                }
                *table = s.low_bytes(s.mul_add(sum, s.splat(scale), round));
            }
        }
    }
}

#[inline(always)]
fn scan<S: Simd>(s: S, lut: &Lut, blocks: &[u8], params: &ScanParams<'_>, streams: &mut Streams, found: &mut Found) {
    let tables: &[Line] = lut.entries.as_chunks().0;
    let (low, high) = tables.split_at(tables.len() / 2);
    let (mut blocks, mut ahead, lines) = (blocks.as_chunks::<64>().0, *streams, low.len() + 3);
    found.reserve(blocks.len() / lines * BLOCK_ROWS);
    let shift = s.splat(params.margin - 64.0 * lut.tables() as f32 * lut.unit);
    let terms = [s.splat(lut.unit), shift, s.splat(params.base), s.splat(params.limit)];
    while params.masks.is_empty()
        && let Some(two) = blocks.split_off(..2 * lines)
    {
        let (first, second) = two.split_at(lines);
        let sums = s.lookup_two([&first[..low.len()], &second[..low.len()]], low, high, &ahead.advance(low));
        report(s, sums[0], &first[low.len()..], u16::MAX, &terms, found);
        report(s, sums[1], &second[low.len()..], u16::MAX, &terms, found);
    }
    let mut masks = params.masks.iter();
    while let Some(block) = blocks.split_off(..lines) {
        let allowed = masks.next().copied().unwrap_or(u16::MAX);
        if allowed != 0 {
            let sums = s.lookup(&block[..low.len()], low, high, &ahead.advance(low));
            report(s, sums, &block[low.len()..], allowed, &terms, found);
        }
    }
    *streams = ahead;
}

/// Turns a block's sums into bounds by its three lines of `words`, and appends those within the limit.
#[inline(always)]
fn report<S: Simd>(s: S, sums: S::V, words: &[Line], allowed: u16, terms: &[S::V; 4], found: &mut Found) {
    let [unit, shift, base, limit] = *terms;
    let bounds = s.sub(s.add(base, s.load(&words[0])), s.mul(s.load(&words[1]), s.mul_add(sums, unit, shift)));
    let mask = s.at_most(bounds, limit) & allowed;
    if mask != 0 {
        found.append(s, mask, bounds, s.load(&words[2]));
    }
}

impl Kernels {
    /// Builds the table of a query whose length is a multiple of 32, for codes of `bits` bits: one or two for each value.
    pub fn build_lut(self, query: &[f32], bits: usize, lut: &mut Lut) {
        dispatch!(self, s => build_lut(s, query, bits, lut))
    }

    /// Appends the bound and the number of each row in `blocks` that `params` lets through.
    pub fn scan(self, lut: &Lut, blocks: &[u8], params: &ScanParams<'_>, found: &mut Found) {
        self.scan_and_load(lut, blocks, params, &mut Streams::default(), found);
    }

    /// The same, while it loads more of each of the `streams`: together, somewhat more than it scans.
    pub fn scan_and_load(
        self,
        lut: &Lut,
        blocks: &[u8],
        params: &ScanParams<'_>,
        streams: &mut Streams,
        found: &mut Found,
    ) {
        dispatch!(self, s => scan(s, lut, blocks, params, streams, found))
    }
}
