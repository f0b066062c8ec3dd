//! The benchmark formats with no signature: `*vecs` puts the dimension before each row, and `*bin` the shape first.

use std::ops::Range;

use super::array::tiles::Tiles;
use super::array::{Array, BadRow, Container, Entry, PIECE, ReadCost};
use super::file::InputFile;
use super::scalar::Scalar;
use super::strided::Strided;
use crate::dtype::MAX_DIM;
use crate::error::{Result, invalid};

/// The extension of each format, which is also its name.
pub(crate) const NAMES: [&str; 8] = ["fvecs", "ivecs", "bvecs", "fbin", "ibin", "f16bin", "u8bin", "i8bin"];

#[derive(Clone)]
pub(crate) struct Raw {
    input: InputFile,
    entry: Entry,
    prefixed: bool,
}

impl Raw {
    /// Reads `input` as the format `name`, which its size must bear out.
    pub(crate) fn parse(input: &InputFile, name: &str) -> Result<Self> {
        let scalar = match name {
            "fvecs" | "fbin" => Scalar::F32,
            "ivecs" | "ibin" => Scalar::Int(4),
            "f16bin" => Scalar::F16,
            "i8bin" => Scalar::Int(1),
            _ => Scalar::UInt(1),
        };
        let prefixed = name.ends_with("vecs");
        let word = |at| input.array_at(at).map(|bytes| u64::from(u32::from_le_bytes(bytes)));
        let dim = word(if prefixed { 0 } else { 4 })?;
        if dim == 0 || dim > MAX_DIM as u64 {
            let file = input.name();
            return Err(invalid!(
                "{file}: not {name}, as its rows would have {dim} dimensions, and the limit is {MAX_DIM}"
            ));
        }
        let row_bytes = dim * scalar.size() as u64;
        let rows = if prefixed { input.len().div_ceil(4 + row_bytes) } else { word(0)? };
        let len = if prefixed { rows * (4 + row_bytes) } else { 8 + rows * row_bytes };
        input.require(0, len)?;
        // A file of true neighbours may hold their distances after them.
        if input.len() != len && !(name == "ibin" && input.len() == 2 * len - 8) {
            return Err(input.damaged(format_args!("{rows} x {dim} {scalar} takes {len} bytes, not {}", input.len())));
        }
        let raw = Self { input: input.clone(), entry: Entry::new("", vec![rows, dim], scalar, 0), prefixed };
        for row in [1, rows / 2, rows.saturating_sub(1)].into_iter().filter(|row| prefixed && *row < rows) {
            raw.check_prefix(row as usize, input.array_at(row * (4 + row_bytes))?)?;
        }
        Ok(raw)
    }

    /// The format whose layout fits `input`, if any. `extension` settles what the bytes cannot.
    pub(crate) fn detect(input: &InputFile, extension: &str) -> Result<Option<&'static str>> {
        // One row proves nothing: any file that starts with a small number has some length at which it fits.
        let fits = |name: &&str| {
            Self::parse(input, name).is_ok_and(|raw| *name == extension || !raw.prefixed || raw.entry.rows() > 1)
        };
        let hinted = NAMES.into_iter().find(|name| *name == extension);
        if hinted.as_ref().is_some_and(fits) {
            return Ok(hinted);
        }
        // Small integers, read as floats, are subnormal.
        let integers = |at: usize| {
            let head = input.head(4096).unwrap_or_default();
            let words = || head[at.min(head.len())..].as_chunks().0.iter().map(|word| i32::from_le_bytes(*word));
            words().all(|word| (-1..1 << 23).contains(&word)) && words().take(2).any(|word| word != 0)
        };
        Ok(match ["fvecs", "bvecs", "fbin", "u8bin"].into_iter().find(fits) {
            // A cut file can happen to have the size of one with narrower values.
            _ if hinted.is_some_and(|name| name.ends_with("bin")) && !fits(&"fvecs") && !fits(&"bvecs") => hinted,
            Some("fvecs") if integers(4) => Some("ivecs"),
            Some("fbin") if integers(8) => Some("ibin"),
            Some("u8bin") => {
                let file = input.name();
                return Err(invalid!("{file}: holds bytes, but not whether they are signed; name it .u8bin or .i8bin"));
            }
            found => found.or(hinted),
        })
    }

    fn check_prefix(&self, row: usize, prefix: [u8; 4]) -> Result<()> {
        match (u32::from_le_bytes(prefix) as usize, self.entry.width()) {
            (found, dim) if found == dim => Ok(()),
            (found, dim) => {
                Err(self.input.damaged(format_args!("row {row} has {found} dimensions, but row 0 has {dim}")))
            }
        }
    }
}

impl Container for Raw {
    fn name(&self) -> &str {
        self.input.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        Ok(vec![self.entry.clone()])
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        Ok(if self.prefixed {
            Box::new(self.clone())
        } else {
            Box::new(Strided::packed(&self.input, 8, entry, false)?)
        })
    }
}

impl Array for Raw {
    fn read(&self, rows: Range<usize>, out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        let row_bytes = self.entry.row_bytes();
        let step = (PIECE / (4 + row_bytes)).min(rows.len()).max(1);
        let mut buffer = vec![0; step * (4 + row_bytes)];
        for (first, out) in rows.step_by(step).zip(out.chunks_mut(step * row_bytes)) {
            let stored = &mut buffer[..out.len() / row_bytes * (4 + row_bytes)];
            self.input.read_at((first * (4 + row_bytes)) as u64, stored)?;
            for (row, (stored, out)) in (first..).zip(stored.chunks(4 + row_bytes).zip(out.chunks_mut(row_bytes))) {
                self.check_prefix(row, [stored[0], stored[1], stored[2], stored[3]])?;
                out.copy_from_slice(&stored[4..]);
            }
        }
        Ok(())
    }

    fn expect(&self, rows: Range<usize>) {
        let [start, end] = [rows.start, rows.end].map(|row| (row * (4 + self.entry.row_bytes())) as u64);
        self.input.expect(start..end);
    }

    fn access(&self) -> ReadCost {
        ReadCost { scratch: PIECE, ..ReadCost::default() }
    }

    fn tiles(&self) -> Result<Vec<Tiles>> {
        Ok(vec![Tiles::single(&self.input, 4, [self.entry.rows(), self.entry.width()], 4 + self.entry.row_bytes())?])
    }
}
