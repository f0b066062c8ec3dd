//! Gives an input the columns that a command's flags, or a call's keywords, name.

use std::path::Path;

use crate::build::input::{Input, Vectors};
use crate::error::{Result, invalid};
use crate::source::Column;

/// Among the names of attributes, every column that is not otherwise named.
const ALL: &str = "*";

impl Input<'_> {
    /// Takes ids and attributes from the columns of `paths`, which are usually the files of the vectors.
    ///
    /// Each name is `NAME` or `NAME:TYPE`, as for [`Column::open`]. Among `attrs`, `*` stands for every other column.
    /// With no name for the `ids`, none are read.
    pub fn columns(self, paths: &[impl AsRef<Path>], ids: Option<&str>, attrs: &[impl AsRef<str>]) -> Result<Self> {
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        self.take_columns(&paths, ids, &attrs.iter().map(AsRef::as_ref).collect::<Vec<_>>(), false)
    }

    /// As [`columns`](Self::columns), for files that are given for their ids, which then need no name.
    ///
    /// The ids are the column `id` or `ids`, or else the only one. Beside attributes, they are the one other column that
    /// could hold ids, if it has a name such as `doc_id`. Rows are numbered only if no column could hold ids.
    pub fn ids_file(self, paths: &[impl AsRef<Path>], ids: Option<&str>, attrs: &[impl AsRef<str>]) -> Result<Self> {
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        self.take_columns(&paths, ids, &attrs.iter().map(AsRef::as_ref).collect::<Vec<_>>(), true)
    }

    fn take_columns(mut self, paths: &[&Path], ids: Option<&str>, attrs: &[&str], seek_ids: bool) -> Result<Self> {
        let (rows, vectors) = match self.vectors {
            Vectors::Source(source) => (source.rows(), source.dataset()),
            Vectors::Spool(spool) => (spool.rows(), ""),
        };
        if let Some(name) = ids {
            self.ids = Some(Column::open(paths, name)?);
        }
        for spec in attrs.iter().filter(|spec| **spec != ALL) {
            self.attributes.push(Column::attribute(paths, spec)?);
        }
        let all = attrs.contains(&ALL);
        let columns = self.attributes.iter().map(|(_, column)| column);
        let mut taken: Vec<&Column> = columns.filter(|column| column.name_in_file().is_some()).collect();
        if seek_ids && self.ids.is_none() {
            self.ids = match all || !taken.is_empty() {
                true => Column::ids_beside(paths, &taken, all, rows)?,
                false => Some(Column::open(paths, "")?),
            };
        }
        self.ids = self.ids.take().map(|ids| ids.fitted(&self.files(), rows)).transpose()?;
        if all {
            taken.extend(&self.ids);
            let rest = Column::all_but(paths, &taken, vectors, rows)?;
            if rest.is_empty() && taken.is_empty() {
                return Err(invalid!("{}: has no columns for --attrs '*'; give --ids-file", paths[0].display()));
            }
            self.attributes.extend(rest);
        }
        Ok(self)
    }
}
