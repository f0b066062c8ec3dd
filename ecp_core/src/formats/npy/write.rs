//! Writes an npy file, or one member of an npz archive.

use super::read::MAGIC;
use crate::error::Result;
use crate::formats::scalar::Scalar;
use crate::formats::write::batches::{ByteSink, WriteJob};
use crate::formats::write::item::Item;
use crate::formats::write::{Holds, WriteSpec, Writes};

pub(super) const WRITER: WriteSpec = WriteSpec {
    holds: Holds::OneArray,
    has_metadata: false,
    ..WriteSpec::new(Writes::File(|job, items, _, output| write_array(job, &items[0], &mut |bytes| output.put(bytes))))
};

/// The header of an array in C order, padded so that the values start at a multiple of 64.
pub(crate) fn npy_header(scalar: &Scalar, shape: &[u64]) -> Vec<u8> {
    let descr = scalar.to_numpy();
    let axes: String = shape.iter().map(|axis| format!("{axis}, ")).collect();
    let dict = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({axes}), }}");
    let len = (10 + dict.len() + 1).next_multiple_of(64) - 10;
    [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), format!("{dict:<0$}\n", len - 1).as_bytes()].concat()
}

/// Sets `out` to `text` as UTF-32, padded to `size` bytes.
pub(crate) fn pad_text<'o>(text: &str, size: usize, out: &'o mut Vec<u8>) -> &'o [u8] {
    out.clear();
    out.extend(text.chars().flat_map(|c| u32::from(c).to_le_bytes()));
    out.resize(size, 0);
    out
}

pub(super) fn write_array(job: &WriteJob<'_>, item: &Item<'_>, sink: ByteSink<'_>) -> Result<()> {
    if !item.is_text() {
        sink(&npy_header(&item.entry.scalar, &item.entry.shape))?;
        return item.bytes(job, sink);
    }
    let (size, mut padded) = (4 * item.text_sizes(job)?.longest.max(1), Vec::new());
    sink(&npy_header(&Scalar::PaddedUtf32(size), &item.entry.shape))?;
    item.texts(job, &mut |text| sink(pad_text(text, size, &mut padded)))
}
