//! Copies a unit from one folder to another, byte for byte.

use super::array::ArrayMeta;
use super::array_writer::WRITE_BYTES;
use super::layout::METADATA;
use super::unit::{Unit, UnitWriter};
use crate::error::Result;
use crate::progress::Meter;
use crate::storage::{Access, ReadFile, Root};

/// A unit with its files open, so that it can be copied after a writer has swept it.
pub(crate) struct HeldUnit<'a> {
    pub(crate) unit: &'a Unit,
    /// Each array's metadata and its rows, in the unit's order.
    arrays: Vec<(Vec<u8>, ReadFile)>,
}

impl<'a> HeldUnit<'a> {
    pub(crate) fn open(root: &Root, unit: &'a Unit, access: &Access) -> Result<Self> {
        let open = |(name, meta): (&String, &ArrayMeta)| {
            let folder = format!("{}/{name}", unit.name);
            Ok((meta.check_metadata(root, &folder)?, meta.open(root, &folder, access)?))
        };
        Ok(Self { unit, arrays: unit.arrays.iter().map(open).collect::<Result<_>>()? })
    }

    /// Makes a unit called `name` in `root`, and checks what it reads. The meter counts bytes.
    pub(crate) fn copy_to(&self, root: &Root, name: String, meter: &Meter<'_>) -> Result<Unit> {
        let (mut writer, mut buffer) = (UnitWriter::create(root, name, self.unit.plan)?, Vec::new());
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
