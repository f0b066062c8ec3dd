//! Copies a unit from one folder to another, byte for byte; or a part whose rows are read in place, with its rows.

use std::sync::Arc;

use super::array::{ArrayMeta, BLOCK_BYTES, ZarrType};
use super::array_writer::WRITE_BYTES;
use super::in_place::{InPlace, sum_of};
use super::layout::{METADATA, arrays};
use super::manifest::{Manifest, Span};
use super::row_set::read_dead;
use super::rows::RowFormat;
use super::unit::{Unit, UnitWriter};
use crate::error::Result;
use crate::progress::Meter;
use crate::storage::{Access, ReadFile, Root};

impl Manifest {
    /// The commit as a copy has it: with the rows of every part, and no source. Until the copy is made, the arrays that it
    /// adds have no checksums.
    pub(crate) fn with_rows_held(&self) -> Self {
        let (mut held, format) = (self.clone(), self.row_format());
        let (dtype, columns) = (format.dtype().into(), Some((format.bytes() / format.dtype().size()) as u64));
        for Span { rows, unit } in &mut held.parts[..self.parts_in_place().len()] {
            let vectors =
                ArrayMeta { dtype, rows: rows.end - rows.start, columns, crc32: 0, block_bytes: Some(BLOCK_BYTES) };
            unit.arrays.retain(|name, _| name == arrays::SUMS);
            unit.arrays.insert(arrays::VECTORS.to_owned(), vectors);
        }
        held.set_source(None);
        held
    }
}

impl Unit {
    /// Whether `other` has the same contents. Rows that were once read in place are known by their checksums.
    pub(crate) fn is_held_by(&self, other: &Self) -> bool {
        let same_rows = |sums| other.arrays.get(arrays::SUMS) == Some(sums) && other.has(arrays::VECTORS);
        self.arrays == other.arrays || self.arrays.get(arrays::SUMS).is_some_and(same_rows)
    }
}

/// A unit with its files open, so that it can be copied after a writer has swept it.
pub(crate) struct HeldUnit<'a> {
    pub(crate) unit: &'a Unit,
    /// Each array's metadata and its rows, in the unit's order.
    arrays: Vec<(Vec<u8>, ReadFile)>,
    /// In their stead, the rows of a part that is read in place.
    in_place: Option<(&'a RowFormat, Arc<ReadFile>)>,
}

impl<'a> HeldUnit<'a> {
    /// Every unit of `held`, which [`Manifest::with_rows_held`] made of `stored`.
    pub(crate) fn open_all(root: &Root, stored: &Manifest, held: &'a Manifest, access: &Access) -> Result<Vec<Self>> {
        let dead = read_dead(root, stored.deleted.iter().filter(|_| stored.source.is_some()))?;
        let open = |unit: &Unit, array: &str| unit.open(root, array, access).map(Arc::new);
        let in_place = InPlace::open((root, access), (stored, &dead), None, open)?;
        let mut files = held.parts.iter().zip(in_place.iter().flat_map(|in_place| in_place.files(root))).peekable();
        let open = |unit: &'a Unit| match files.next_if(|(part, _)| part.unit.name == unit.name) {
            Some((_, (_, file))) => Ok(Self { unit, arrays: Vec::new(), in_place: Some((held.row_format(), file)) }),
            None => Self::open(root, unit, access),
        };
        held.units().map(open).collect()
    }

    fn open(root: &Root, unit: &'a Unit, access: &Access) -> Result<Self> {
        let open = |(name, meta): (&String, &ArrayMeta)| {
            let folder = format!("{}/{name}", unit.name);
            Ok((meta.check_metadata(root, &folder)?, meta.open(root, &folder, access)?))
        };
        Ok(Self { unit, arrays: unit.arrays.iter().map(open).collect::<Result<_>>()?, in_place: None })
    }

    /// Makes a unit called `name` in `root`, and checks what it reads. The meter counts bytes.
    pub(crate) fn copy_to(&self, root: &Root, name: String, meter: &Meter<'_>) -> Result<Unit> {
        let (mut writer, mut buffer) = (UnitWriter::create(root, name, self.unit.plan)?, Vec::new());
        if let Some((format, file)) = &self.in_place {
            copy_rows(format, file, &mut writer, meter)?;
            meter.advance(self.unit.bytes().saturating_sub(file.len()))?;
        }
        for ((array, meta), (metadata, file)) in self.unit.arrays.iter().zip(&self.arrays) {
            let folder = writer.adopt(array, *meta)?;
            root.write(&format!("{folder}/{METADATA}"), metadata)?;
            let out = root.stage_file(&format!("{folder}/{}", ArrayMeta::file_name(meta.columns)))?;
            meta.check_trailer(file)?;
            for start in (0..meta.file_bytes()).step_by(WRITE_BYTES) {
                buffer.resize((meta.file_bytes() - start).min(WRITE_BYTES as u64) as usize, 0);
                let checked = file.len().saturating_sub(start).min(buffer.len() as u64);
                let (rows, trailer) = buffer.split_at_mut(checked as usize);
                file.read_into(start.min(file.len()), rows)?;
                file.read_unchecked(start + checked, trailer)?;
                out.write_at(start, &buffer)?;
                meter.advance(buffer.len() as u64)?;
            }
        }
        writer.finish()
    }
}

/// Stores rows with their checksums, by which a later copy knows them.
fn copy_rows(format: &RowFormat, file: &ReadFile, unit: &mut UnitWriter, meter: &Meter<'_>) -> Result<()> {
    /// The writers of both arrays gather whole runs, so a small buffer costs no speed.
    const BUFFER_BYTES: usize = 256 << 10;
    let (vectors, mut sums) = (format.array(unit)?, unit.appender(arrays::SUMS, ZarrType::Uint32, None)?);
    let mut buffer = vec![0; BUFFER_BYTES.next_multiple_of(format.bytes())];
    for start in (0..file.len()).step_by(buffer.len()) {
        buffer.truncate((file.len() - start) as usize);
        file.read_into(start, &mut buffer)?;
        vectors.write_at(start, &buffer)?;
        buffer.chunks_exact(format.bytes()).try_for_each(|row| sums.push(&sum_of(row).to_le_bytes()))?;
        meter.advance(buffer.len() as u64)?;
    }
    unit.close(vectors, file.len() / format.bytes() as u64)?;
    unit.close_appender(sums)
}
