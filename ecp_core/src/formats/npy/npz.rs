//! NumPy's `.npz`: a zip archive of npy files.

use std::io::Write;
use std::path::PathBuf;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::read::Npy;
use super::write::write_array;
use crate::error::{IoContext, Result};
use crate::formats::archive::Archive;
use crate::formats::array::{Array, Container, Details, Entry, MAX_ARRAYS};
use crate::formats::file::past_limit;
use crate::formats::spec::Candidate;
use crate::formats::write::batches::{ByteSink, WriteJob};
use crate::formats::write::item::Item;
use crate::formats::write::{Destination, Pairs, WriteSpec, Writes};

pub(super) const WRITER: WriteSpec = WriteSpec { has_metadata: false, ..WriteSpec::new(Writes::File(write)) };

pub(super) fn open(file: Candidate<'_>) -> Result<Box<dyn Container>> {
    Ok(Box::new(Npz(file.archive.ok_or_else(|| file.input.damaged("it is not a zip archive"))?)))
}

struct Npz(Archive);

impl Npz {
    fn array(&self, name: &str) -> Result<Npy> {
        let member = self.0.unchecked(&format!("{name}.npy"))?;
        Npy::parse(member.ok_or_else(|| self.0.input.damaged(format_args!("{name}.npy is missing")))?)
    }

    fn entry(&self, name: &str) -> Result<Entry> {
        self.array(name).map(|array| Entry { name: name.into(), ..array.entry })
    }
}

impl Container for Npz {
    fn name(&self) -> &str {
        self.0.input.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let names: Vec<_> = self.0.names().filter_map(|name| name.strip_suffix(".npy")).collect();
        if names.len() > MAX_ARRAYS {
            return Err(past_limit(self.name(), format_args!("it lists {} arrays", names.len()), MAX_ARRAYS));
        }
        names.into_iter().map(|name| self.entry(name)).collect()
    }

    fn find(&self, name: &str) -> Option<Entry> {
        self.entry(name).ok()
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        let mut array = self.array(&entry.name)?;
        if let Some(checked) = self.0.member(&format!("{}.npy", entry.name))? {
            array.input = checked;
        }
        array.open(entry)
    }

    fn details(&self, entry: &Entry) -> Details {
        let details = self.array(&entry.name).map(|array| array.details(entry)).unwrap_or_default();
        Details { compression: self.0.compression(&format!("{}.npy", entry.name)), ..details }
    }
}

/// Writes an uncompressed archive.
pub(crate) struct NpzWriter<'o> {
    path: PathBuf,
    zip: ZipWriter<&'o mut dyn Destination>,
}

impl<'o> NpzWriter<'o> {
    pub(crate) fn new(output: &'o mut dyn Destination) -> Self {
        Self { path: output.path().into(), zip: ZipWriter::new(output) }
    }

    /// Adds the array `name`, whose header and values `write` gives.
    pub(crate) fn add(&mut self, name: &str, write: impl FnOnce(ByteSink<'_>) -> Result<()>) -> Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::STORE).large_file(true);
        self.zip.start_file(format!("{name}.npy"), options).map_err(Into::into).doing("write", &self.path)?;
        write(&mut |bytes| self.zip.write_all(bytes).doing("write", &self.path))
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.zip.finish().map(drop).map_err(Into::into).doing("write", &self.path)
    }
}

fn write(job: &WriteJob<'_>, items: &[Item<'_>], _: &Pairs, output: &mut dyn Destination) -> Result<()> {
    let mut archive = NpzWriter::new(output);
    items.iter().try_for_each(|item| archive.add(&item.entry.name, |sink| write_array(job, item, sink)))?;
    archive.finish()
}
