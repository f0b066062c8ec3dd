//! Writes NumPy's npy and npz.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use super::item::{Item, Values};
use super::output::Output;
use super::pump::{ByteSink, Job};
use crate::error::Result;
use crate::source::format::npy::MAGIC;
use crate::source::scalar::Scalar;

/// The header of an array in C order, padded so that the values start at a multiple of 64.
pub(super) fn header(scalar: &Scalar, shape: &[u64]) -> Vec<u8> {
    let descr = match scalar {
        Scalar::Bool => "|b1".into(),
        Scalar::PaddedUtf32(size) => format!("<U{}", size / 4),
        Scalar::Int(size) => format!("<i{size}"),
        Scalar::UInt(size) => format!("<u{size}"),
        float => format!("<f{}", float.size()),
    };
    let axes: String = shape.iter().map(|axis| format!("{axis}, ")).collect();
    let dict = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({axes}), }}");
    let len = (10 + dict.len() + 1).next_multiple_of(64) - 10;
    [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), format!("{dict:<0$}\n", len - 1).as_bytes()].concat()
}

/// Sets `out` to `text` as UTF-32, padded to `size` bytes.
pub(super) fn pad_text<'o>(text: &str, size: usize, out: &'o mut Vec<u8>) -> &'o [u8] {
    out.clear();
    out.extend(text.chars().flat_map(|c| u32::from(c).to_le_bytes()));
    out.resize(size, 0);
    out
}

fn write_array(job: &Job<'_>, item: &Item<'_>, sink: ByteSink<'_>) -> Result<()> {
    if !item.is_text() {
        sink(&header(&item.entry.scalar, &item.entry.shape))?;
        return item.bytes(job, sink);
    }
    let (size, mut padded) = (4 * item.survey(job)?.longest.max(1), Vec::new());
    sink(&header(&Scalar::PaddedUtf32(size), &item.entry.shape))?;
    item.texts(job, &mut |text| sink(pad_text(text, size, &mut padded)))
}

/// Writes the matrix, or else the last column, to `files[0]`, and adds a file beside it for each other item.
pub(super) fn write(job: &Job<'_>, items: &[Item<'_>], files: &mut Vec<PathBuf>) -> Result<u64> {
    let main = items.iter().position(|item| matches!(item.values, Values::Rows(_))).unwrap_or(items.len() - 1);
    let mut outputs = Vec::new();
    // The main file is committed last, so that once it is there, so are the others.
    for item in items[..main].iter().chain(&items[main + 1..]) {
        files.push(beside(&files[0], &item.entry.name));
        outputs.push((item, Output::create(&files[files.len() - 1])?));
    }
    outputs.push((&items[main], Output::create(&files[0])?));
    for (item, output) in &mut outputs {
        write_array(job, item, &mut |bytes| output.put(bytes))?;
        output.sync()?;
    }
    outputs.into_iter().map(|(_, output)| output.commit()).sum()
}

/// `out.npy` and `lang` give `out.lang.npy`.
fn beside(main: &Path, column: &str) -> PathBuf {
    let mut extension = String::new();
    for c in column.chars() {
        match c {
            '/' | '\\' | '%' | '\0'..' ' => write!(extension, "%{:02X}", u32::from(c)).unwrap_or_default(),
            _ => extension.push(c),
        }
    }
    main.with_extension(extension + ".npy")
}

/// An uncompressed npz archive.
#[cfg(feature = "zip")]
pub(super) struct NpzWriter {
    path: PathBuf,
    zip: zip::ZipWriter<Output>,
}

#[cfg(feature = "zip")]
impl NpzWriter {
    pub(super) fn new(output: Output) -> Self {
        Self { path: output.path().into(), zip: zip::ZipWriter::new(output) }
    }

    /// Adds the array `name`, whose header and values `write` gives.
    pub(super) fn add(&mut self, name: &str, write: impl FnOnce(ByteSink<'_>) -> Result<()>) -> Result<()> {
        use std::io::Write;

        use crate::error::IoContext;

        let options =
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::STORE).large_file(true);
        self.zip.start_file(format!("{name}.npy"), options).map_err(Into::into).doing("write", &self.path)?;
        write(&mut |bytes| self.zip.write_all(bytes).doing("write", &self.path))
    }

    pub(super) fn commit(self) -> Result<u64> {
        self.zip.finish().map_err(|cause| crate::EcpError::io("write", &self.path, cause.into()))?.commit()
    }
}

#[cfg(feature = "zip")]
pub(super) fn write_archive(job: &Job<'_>, items: &[Item<'_>], output: &Path) -> Result<u64> {
    let mut archive = NpzWriter::new(Output::create(output)?);
    items.iter().try_for_each(|item| archive.add(&item.entry.name, |sink| write_array(job, item, sink)))?;
    archive.commit()
}
