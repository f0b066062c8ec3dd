//! Keeps a file open from one column to the next, so that a header that lists thousands of them is read once.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Result;
use crate::formats::{self, Choice, Container, Entry, Format};
use crate::source::Stamp;
use crate::source::choose::{Role, choose};
use crate::value::CellSink;

/// The file of arrays that was opened last.
#[derive(Default)]
pub(crate) struct LastFile {
    file: Option<ArrayFile>,
    /// The values of the columns that need no file any longer, by their addresses.
    pub(super) read_ahead: HashMap<usize, Arc<Stream>>,
}

pub(super) type Stream = dyn Fn(CellSink<'_>) -> Result<()> + Send + Sync;

pub(super) struct ArrayFile {
    pub(super) path: PathBuf,
    /// From before the header was read.
    pub(super) stamp: Stamp,
    pub(super) format: Format,
    pub(super) container: Box<dyn Container>,
    /// `None` for a name that several arrays have.
    by_name: OnceCell<HashMap<String, Option<Entry>>>,
}

impl LastFile {
    /// Returns `None` for a text file.
    pub(super) fn open(&mut self, path: &Path) -> Result<Option<&ArrayFile>> {
        if self.file.as_ref().is_none_or(|file| file.path != path) {
            // Two headers are never held at once.
            self.file = None;
            let stamp = Stamp::of(path);
            let (format, container) = match formats::open(path) {
                Err(_) if Format::of(path)? == Format::Text => return Ok(None),
                opened => opened?,
            };
            self.file = Some(ArrayFile { path: path.to_owned(), stamp, format, container, by_name: OnceCell::new() });
        }
        Ok(self.file.as_ref())
    }
}

impl ArrayFile {
    /// As [`choose`], but an exact name is found without going through all the others.
    pub(super) fn column(&self, name: &str) -> Result<Choice<Entry>> {
        let index = || {
            let mut by_name = HashMap::new();
            for entry in self.container.entries().unwrap_or_default() {
                by_name.entry(entry.name.clone()).and_modify(|other| *other = None).or_insert(Some(entry));
            }
            by_name
        };
        let exact = || self.container.find(name).or_else(|| self.by_name.get_or_init(index).get(name)?.clone());
        match (!name.is_empty()).then(exact).flatten() {
            Some(entry) => {
                Ok(Role::Column.check(self.container.name(), self.container.as_lists(&entry).unwrap_or(entry)))
            }
            None => choose(self.container.as_ref(), name, Role::Column),
        }
    }
}
