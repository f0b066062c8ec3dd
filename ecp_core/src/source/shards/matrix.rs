//! One array, read as embeddings of a chosen dtype.

use std::ops::Range;

use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::formats::{Array, BadRow, Chunking, Container, Entry, PIECE, ReadCost, Scalar, Tiles, guard, zeroed};
use crate::source::choose::{check_dim, label};

/// An open 2-D array of a type that [`Scalar::embedding`] accepts.
pub(in crate::source) struct Matrix<'a> {
    pub(super) file: String,
    pub(super) entry: Entry,
    array: Box<dyn Array + 'a>,
    /// The memory that opening took. It is free again, but a cap that works has to allow for it.
    header_bytes: usize,
}

impl<'a> Matrix<'a> {
    /// Opens an entry that was chosen for embeddings.
    pub(in crate::source) fn open(container: &dyn Container, entry: Entry) -> Result<Self> {
        let file = container.name().to_owned();
        entry.checked_bytes(&file)?;
        if entry.rows() > 0 || entry.width() > 0 {
            check_dim(&label(&file, &entry.name, 1), entry.width())?;
        }
        // An empty shard is never read, whatever its type.
        let array = if entry.rows() == 0 {
            Box::new(ndarray::CowArray::from(ndarray::Array2::<u8>::zeros((0, 1))))
        } else {
            container.open(&entry)?
        };
        Ok(Self { file, entry, array, header_bytes: container.header_bytes() })
    }

    pub(in crate::source) fn of_array(name: &str, entry: Entry, array: impl Array + 'a) -> Self {
        Self { file: name.into(), entry, array: Box::new(array), header_bytes: 0 }
    }

    /// Whether the stored bytes are already those of `dtype`.
    fn is(&self, dtype: EmbeddingDtype) -> bool {
        self.entry.scalar != Scalar::F64 && self.entry.scalar.as_rows() == Some(dtype)
    }

    /// Reads `rows` as `dtype`, which is the array's own or else f32.
    pub(super) fn read(
        &self,
        rows: Range<usize>,
        dtype: EmbeddingDtype,
        out: &mut [u8],
        bad: &mut Vec<BadRow>,
    ) -> Result<()> {
        guard(
            &self.file,
            || if self.is(dtype) { self.array.read(rows, out, bad) } else { self.read_f32(rows, out, bad) },
        )
    }

    /// Adds to `bad` those of the `rows` just read that the file does not store, and that were given the fill value.
    pub(super) fn find_absent(&self, rows: Range<usize>, bad: &mut Vec<BadRow>) -> Result<()> {
        const REASON: &str = "is not in the file (it was never written, or its chunk was lost, or left out as empty)";
        let absent = guard(&self.file, || self.array.absent(rows))?;
        bad.extend(absent.into_iter().flatten().map(|row| BadRow { row, reason: REASON.into() }));
        Ok(())
    }

    pub(super) fn expect(&self, rows: Range<usize>) {
        let _ = guard(&self.file, || {
            self.array.expect(rows);
            Ok(())
        });
    }

    /// The memory that it keeps while it is open.
    pub(super) fn kept_bytes(&self) -> usize {
        self.array.access().resident
    }

    pub(super) fn tiles(&self) -> Result<Vec<Tiles>> {
        guard(&self.file, || self.array.tiles())
    }

    pub(super) fn verify(&self, row: usize) -> Result<()> {
        guard(&self.file, || self.array.verify(row))
    }

    fn read_f32(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        let (row_bytes, chunking) = (self.entry.row_bytes(), self.array.chunking());
        let step = PIECE / row_bytes;
        let mut buffer = zeroed::<u8>(chunking.largest_piece(step).min(rows.len()) * row_bytes, &self.file)?;
        let mut floats = vec![0f32; self.entry.width()];
        let mut out = out.chunks_exact_mut(4 * floats.len());
        for piece in chunking.split(rows, step) {
            let stored = &mut buffer[..piece.len() * row_bytes];
            self.array.read(piece.clone(), stored, bad)?;
            for ((row, stored), out) in piece.zip(stored.chunks_exact(row_bytes)).zip(&mut out) {
                self.entry.scalar.widen(stored, &mut floats);
                let vanishes = self.entry.scalar == Scalar::F64
                    && floats.iter().all(|value| *value == 0.0)
                    && stored.as_chunks().0.iter().any(|bytes| f64::from_le_bytes(*bytes) != 0.0);
                if vanishes {
                    bad.push(BadRow { row, reason: "has only values too small for f32".into() });
                }
                out.copy_from_slice(bytemuck::cast_slice(&floats));
            }
        }
        Ok(())
    }

    /// The size of the buffer through which rows are turned into f32.
    pub(super) fn conversion_scratch(&self) -> usize {
        let row_bytes = self.entry.row_bytes().max(1);
        let rows = self.array.chunking().largest_piece(PIECE / row_bytes).min(self.entry.rows());
        rows.saturating_mul(row_bytes).saturating_add(4 * self.entry.width())
    }

    pub(super) fn access(&self) -> ReadCost {
        let mut access = self.array.access();
        access.resident = access.resident.saturating_add(self.header_bytes);
        if self.entry.scalar == Scalar::F64 {
            access.scratch = access.scratch.saturating_add(self.conversion_scratch());
        }
        access
    }

    pub(super) fn chunking(&self) -> Chunking {
        self.array.chunking()
    }
}
