//! Streams a column of text of variable length, whose size only its chunks tell.

use super::chunks::Chunks;
use super::decompress::MAX_CHUNK;
use crate::error::{EcpError, Result};
use crate::formats::array::Array;
use crate::formats::file::InputFile;
use crate::storage::is_url;
use crate::value::{Cell, CellSink};

/// Texts that are decoded at once, unless a chunk holds more.
const TEXT_ROWS: usize = 4096;
/// Chunks that are fetched ahead from a URL. No more are looked at there for their size, as each look is a request.
const BANDS_AHEAD: usize = 8;
/// The most chunks on a disk that are looked at for their size, which takes a few hundredths of a second.
const MOST_MEASURED: usize = 4096;
/// A chunk's text is held as it is stored, decompressed, parsed, and as strings.
const COPIES: usize = 4;
/// What a text takes beside its bytes: its offsets, and its string.
const TEXT_OVERHEAD: usize = 64;
/// Stands for the ratio of a codec that states no size. Prose shrinks by about half as much.
const ASSUMED_RATIO: u64 = 8;

impl Chunks {
    pub(super) fn texts(&self, sink: CellSink<'_>) -> Result<()> {
        if self.header.entry.width() != 1 || self.header.unit[0] > MAX_CHUNK / TEXT_OVERHEAD as u64 {
            return Err(EcpError::Unsupported(format!(
                "{}: {} is not a column of text in chunks that can be read",
                self.name, self.header.entry
            )));
        }
        self.bands(0..self.header.entry.rows(), TEXT_ROWS).try_for_each(|(band, rows)| {
            let (height, all) = (self.header.chunk[0] as usize, self.header.entry.rows());
            self.expect(band * height..all.min((band + BANDS_AHEAD).saturating_mul(height)));
            self.decode::<Vec<String>>([band, 0], rows, 1)?.iter().try_for_each(|text| sink(Cell::Text(text)))
        })
    }

    /// The memory that [`texts`](Self::texts) takes, going by the largest of some evenly spaced chunks.
    pub(super) fn text_bytes(&self) -> usize {
        let Some(store) = self.local.as_deref() else { return 0 };
        let (rows, height) = (self.header.entry.rows(), self.header.unit[0] as usize);
        let (units, most) =
            (rows.div_ceil(height), if is_url(self.name.as_ref()) { BANDS_AHEAD } else { MOST_MEASURED });
        // Damage is left for the read to report.
        let measured = (0..units).step_by(units.div_ceil(most).max(1));
        let stored = measured.filter_map(|unit| self.stored_unit(store, [unit * height, 0]).ok()?);
        let largest =
            stored.map(|unit| self.stated_len(&unit).unwrap_or(unit.len().saturating_mul(ASSUMED_RATIO))).max();
        let each =
            (largest.unwrap_or(0) as usize).saturating_mul(COPIES).saturating_add(height.saturating_mul(TEXT_OVERHEAD));
        each.saturating_mul((TEXT_ROWS.min(self.header.chunk[0] as usize) / height).max(1))
    }

    /// The size of `unit` once it is decompressed, if its codec states that.
    fn stated_len(&self, unit: &InputFile) -> Option<u64> {
        /// The longest header of a zstd frame.
        const ZSTD_HEADER: u64 = 18;
        let is_inner = self.header.unit != self.header.chunk;
        let names = self.header.codecs.iter().map(|name| name.trim_start_matches("numcodecs."));
        let codecs: Vec<_> =
            names.filter(|name| !(name.starts_with("vlen") || is_inner && *name == "sharding")).collect();
        let word = |at: u64| unit.array_at(at).ok().map(|bytes| u64::from(u32::from_le_bytes(bytes)));
        match codecs[..] {
            [] | ["crc32c"] => Some(unit.len()),
            ["zstd"] | ["zstd", "crc32c"] => {
                zstd::zstd_safe::get_frame_content_size(&unit.head(ZSTD_HEADER).ok()?).ok()?
            }
            ["blosc"] | ["blosc", "crc32c"] => word(4),
            ["lz4"] => word(0),
            ["gzip"] => word(unit.len().checked_sub(4)?),
            _ => None,
        }
    }
}
