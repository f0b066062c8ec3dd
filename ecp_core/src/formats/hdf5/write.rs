//! Writes HDF5 datasets, uncompressed, through the rust-hdf5 crate.

use std::path::Path;

use rust_hdf5::{DatatypeMessage, H5File, H5Type, HBool, VarLenUnicode};

use crate::error::{Result, invalid};
use crate::formats::array::PIECE;
use crate::formats::scalar::{MICROSECOND, Scalar};
use crate::formats::write::batches::WriteJob;
use crate::formats::write::item::Item;
use crate::formats::write::{Destination, Pairs, WriteSpec, Writes, failure, groups};

pub(super) const WRITER: WriteSpec = WriteSpec::new(Writes::File(write));

/// Texts in a chunk. Each has a reference of 16 bytes there, so a chunk takes 64 KiB.
const TEXT_CHUNK: usize = 4096;

struct Hdf5Writer<'w> {
    job: &'w WriteJob<'w>,
    path: &'w Path,
    file: H5File,
}

fn write(job: &WriteJob<'_>, items: &[Item<'_>], metadata: &Pairs, output: &mut dyn Destination) -> Result<()> {
    let path = output.path();
    let failed = |cause| failure(path, cause);
    let file = H5File::options().no_locking().create(output.draft_path()).map_err(failed)?;
    metadata.iter().try_for_each(|(key, value)| file.set_attr_string(key, value)).map_err(failed)?;
    groups(path, items)?.into_iter().try_for_each(|group| file.create_group(group).map(drop)).map_err(failed)?;
    let writer = Hdf5Writer { job, path, file };
    items.iter().try_for_each(|item| writer.dataset(item))?;
    writer.file.close_no_sync().map_err(failed)
}

impl Hdf5Writer<'_> {
    fn dataset(&self, item: &Item<'_>) -> Result<()> {
        match item.entry.scalar {
            Scalar::Text => self.texts(item),
            Scalar::Bool => self.numbers(item, None, |[byte]| HBool::from(byte != 0)),
            // The crate has no half type, but narrows floats to the stored one, and these narrow exactly.
            Scalar::F16 => {
                self.numbers(item, Some(DatatypeMessage::f16_type()), |bytes| half::f16::from_le_bytes(bytes).to_f32())
            }
            Scalar::F64 => self.numbers(item, None, f64::from_le_bytes),
            Scalar::Int(1) => self.numbers(item, None, i8::from_le_bytes),
            Scalar::Int(2) => self.numbers(item, None, i16::from_le_bytes),
            Scalar::Int(4) => self.numbers(item, None, i32::from_le_bytes),
            Scalar::Int(_) | Scalar::Time(_) => self.numbers(item, None, i64::from_le_bytes),
            Scalar::UInt(1) => self.numbers(item, None, u8::from_le_bytes),
            Scalar::UInt(2) => self.numbers(item, None, u16::from_le_bytes),
            Scalar::UInt(4) => self.numbers(item, None, u32::from_le_bytes),
            Scalar::UInt(_) => self.numbers(item, None, u64::from_le_bytes),
            _ => self.numbers(item, None, f32::from_le_bytes),
        }
    }

    fn numbers<T: H5Type, const N: usize>(
        &self,
        item: &Item<'_>,
        stored: Option<DatatypeMessage>,
        decode: impl Fn([u8; N]) -> T,
    ) -> Result<()> {
        let (entry, failed) = (&item.entry, |cause| failure(self.path, cause));
        let builder = self.file.new_dataset::<T>().datatype(stored.unwrap_or_else(T::hdf5_type));
        let builder = if entry.shape.is_empty() { builder.scalar() } else { builder.shape(&entry.shape) };
        let dataset = builder.create(&entry.name).map_err(failed)?;
        if let Scalar::Time(tick) = entry.scalar {
            // HDF5 has no type for times, so they follow the CF conventions.
            let unit = if tick == MICROSECOND { "microseconds" } else { "nanoseconds" };
            let units = format!("{unit} since 1970-01-01 00:00:00");
            for (key, text) in [("units", units.as_str()), ("calendar", "proleptic_gregorian")] {
                let attribute = dataset.new_attr::<VarLenUnicode>().shape(()).create(key);
                attribute.and_then(|attribute| attribute.write_string(text)).map_err(failed)?;
            }
        }
        let (mut starts, mut counts, row_bytes) =
            (vec![0; entry.shape.len()], entry.shape.clone(), entry.row_bytes().max(1));
        item.bytes(self.job, &mut |bytes| {
            for piece in bytes.chunks((PIECE / row_bytes).max(1) * row_bytes) {
                let values: Vec<T> = piece.as_chunks().0.iter().map(|value| decode(*value)).collect();
                let Some(rows) = counts.first_mut() else { return dataset.write_raw(&values).map_err(failed) };
                *rows = (piece.len() / row_bytes) as u64;
                dataset.write_slice(&starts, &counts, &values).map_err(failed)?;
                starts[0] += counts[0];
            }
            Ok(())
        })
    }

    fn texts(&self, item: &Item<'_>) -> Result<()> {
        let (name, failed) = (&item.entry.name, |cause| failure(self.path, cause));
        let chunk = item.entry.rows().clamp(1, TEXT_CHUNK);
        let _open = self.file.create_appendable_vlen_dataset(name, chunk as u64, None).map_err(failed)?;
        let (mut batch, mut bytes, mut left) = (Vec::<String>::new(), 0, item.entry.rows());
        item.texts(self.job, &mut |text| {
            if text.contains('\0') {
                return Err(invalid!(
                    "{}: HDF5 text cannot hold the zero byte in {text:?}; write .parquet",
                    self.path.display()
                ));
            }
            batch.push(text.into());
            (bytes, left) = (bytes + text.len(), left.saturating_sub(1));
            if batch.len() == chunk || bytes >= PIECE || left == 0 {
                self.file
                    .append_vlen_strings(name, &batch.iter().map(String::as_str).collect::<Vec<_>>())
                    .map_err(failed)?;
                (batch, bytes) = (Vec::new(), 0);
            }
            Ok(())
        })
    }
}
