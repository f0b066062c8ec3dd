//! Writes NumPy's npy and npz.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use super::MAGIC;
use crate::error::Result;
use crate::formats::array::Entry;
use crate::formats::batches::{ByteSink, Job};
use crate::formats::item::Item;
use crate::formats::scalar::Scalar;
use crate::formats::times::numpy_unit;
use crate::formats::{Format, VALID_SUFFIX};
use crate::output::claim::Claim;
use crate::output::file::{OutputFile, Undo};
use crate::output::layout::Layout;
use crate::output::options::WriteOptions;
use crate::source::describe_file;

/// The header of an array in C order, padded so that the values start at a multiple of 64.
pub(crate) fn header(scalar: &Scalar, shape: &[u64]) -> Vec<u8> {
    let descr = match scalar {
        Scalar::Bool => "|b1".into(),
        Scalar::PaddedUtf32(size) => format!("<U{}", size / 4),
        Scalar::Int(size) => format!("<i{size}"),
        Scalar::UInt(size) => format!("<u{size}"),
        Scalar::Time(tick) => format!("<M8[{}]", numpy_unit(*tick)),
        float => format!("<f{}", float.size()),
    };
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

fn write_array(job: &Job<'_>, item: &Item<'_>, sink: ByteSink<'_>) -> Result<()> {
    if !item.is_text() {
        sink(&header(&item.entry.scalar, &item.entry.shape))?;
        return item.bytes(job, sink);
    }
    let (size, mut padded) = (4 * item.survey(job)?.longest.max(1), Vec::new());
    sink(&header(&Scalar::PaddedUtf32(size), &item.entry.shape))?;
    item.texts(job, &mut |text| sink(pad_text(text, size, &mut padded)))
}

/// The files beside an npy output: one for each column, and one for the companion that it may have.
#[derive(Default)]
pub(crate) struct NpyFiles(Vec<(String, Claim)>);

impl NpyFiles {
    /// Claims `output` for the matrix, or else the last column, and the files beside it for the rest.
    ///
    /// The caller did not name those, so one is replaced only as part of an earlier output, whose rows it has.
    pub(crate) fn claim(layout: &Layout, output: &Path, options: &WriteOptions) -> Result<(Claim, Self)> {
        let arrays = &layout.arrays;
        let main = arrays.iter().position(|array| array.shape.len() == 2).unwrap_or(arrays.len() - 1);
        let alone = |array: &Entry, essential: bool| Layout {
            format: Format::Npy,
            arrays: vec![Entry { name: String::new(), ..array.clone() }],
            essential: essential.into(),
        };
        let columns = || arrays.iter().enumerate().filter(|(place, _)| *place != main);
        let essential = columns().find(|(place, _)| *place < layout.essential);
        let (whole, sibling) = (alone(&arrays[main], true), essential.map(|(_, ids)| beside(output, &ids.name)));
        let claim = Claim::file(output, options, move |path| {
            let absent = sibling.as_ref().filter(|sibling| !sibling.exists());
            let lone = |sibling: &PathBuf| format!("exists without {}, so is no earlier output", sibling.display());
            whole.objection(path).or_else(|| absent.map(lone))
        })?;
        let rows = |path: &Path| describe_file(path).ok()?.arrays.first()?.shape.first().copied();
        let (earlier_rows, mut files) = (claim.target().is_file().then(|| rows(claim.target())).flatten(), Vec::new());
        let own = columns().map(|(place, column)| (column.clone(), place < layout.essential));
        let companions = columns().filter(|(place, _)| *place >= layout.essential).map(|(_, column)| {
            (Entry { name: column.name.clone() + VALID_SUFFIX, scalar: Scalar::Bool, ..column.clone() }, true)
        });
        for (column, essential) in own.chain(companions) {
            if files.iter().any(|(name, _)| *name == column.name) {
                continue;
            }
            let stranger = format!("exists, and is not part of an earlier output to {}", output.display());
            let part = alone(&column, essential);
            let objection = move |path: &Path| {
                let belongs = earlier_rows.is_some() && rows(path) == earlier_rows && part.objection(path).is_none();
                (!belongs).then(|| stranger.clone())
            };
            files.push((column.name.clone(), Claim::file(&beside(output, &column.name), options, objection)?));
        }
        Ok((claim, Self(files)))
    }

    /// Writes every item, all or none, and adds the paths of those beside `main` to `files`.
    pub(crate) fn write(
        &self,
        job: &Job<'_>,
        items: &[Item<'_>],
        main: &Claim,
        files: &mut Vec<PathBuf>,
    ) -> Result<u64> {
        let (mut outputs, mut bytes) = (Vec::new(), 0);
        for item in items {
            let side = self.0.iter().find(|(name, _)| *name == item.entry.name).map(|(_, claim)| claim);
            files.extend(side.map(|claim| claim.path().to_owned()));
            let mut output = OutputFile::open(side.unwrap_or(main))?;
            write_array(job, item, &mut |bytes| output.put(bytes))?;
            bytes += output.prepare()?;
            outputs.push((side.is_none(), output));
        }
        // An earlier companion would mark nulls in a column that now has none.
        let unused = self.0.iter().filter(|(name, _)| items.iter().all(|item| item.entry.name != *name));
        let removed = unused.filter(|(_, claim)| claim.path().exists()).map(|(_, claim)| Undo::remove(claim));
        // The main file goes last, so that once it is there, so are the others.
        outputs.sort_by_key(|(is_main, _)| *is_main);
        let done = removed.chain(outputs.into_iter().map(|(_, output)| output.place())).collect::<Result<Vec<_>>>()?;
        done.into_iter().for_each(Undo::dismiss);
        Ok(bytes)
    }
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
pub(crate) struct NpzWriter {
    path: PathBuf,
    zip: zip::ZipWriter<OutputFile>,
}

#[cfg(feature = "zip")]
impl NpzWriter {
    pub(crate) fn new(output: OutputFile) -> Self {
        Self { path: output.path().into(), zip: zip::ZipWriter::new(output) }
    }

    /// Adds the array `name`, whose header and values `write` gives.
    pub(crate) fn add(&mut self, name: &str, write: impl FnOnce(ByteSink<'_>) -> Result<()>) -> Result<()> {
        use std::io::Write;

        use crate::error::IoContext;

        let options =
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::STORE).large_file(true);
        self.zip.start_file(format!("{name}.npy"), options).map_err(Into::into).doing("write", &self.path)?;
        write(&mut |bytes| self.zip.write_all(bytes).doing("write", &self.path))
    }

    pub(crate) fn finish(self) -> Result<OutputFile> {
        self.zip.finish().map_err(|cause| crate::EcpError::io("write", &self.path, cause.into()))
    }
}

#[cfg(feature = "zip")]
pub(crate) fn write_archive(job: &Job<'_>, items: &[Item<'_>], claim: &Claim) -> Result<u64> {
    let mut archive = NpzWriter::new(OutputFile::open(claim)?);
    items.iter().try_for_each(|item| archive.add(&item.entry.name, |sink| write_array(job, item, sink)))?;
    archive.finish()?.commit()
}
