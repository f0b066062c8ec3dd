//! Gives an input the columns that a command's flags, or a call's keywords, name.

use std::path::{Path, PathBuf};

use crate::build::input::{Input, Vectors};
use crate::error::{Result, invalid};
use crate::flags::IDS_FILE;
use crate::formats::Survey;
use crate::source::{Column, ColumnFiles, SourceFile};

/// Among the names of attributes, every column that is not otherwise named.
const ALL: &str = "*";

impl Input<'_> {
    /// Takes ids and attributes from the columns of `paths`, which are usually the files of the vectors.
    ///
    /// Each name is `NAME` or `NAME:TYPE`, as for [`Column::open`]. Among `attrs`, `*` stands for every other column.
    /// With no name for the `ids`, none are read. An add also looks in `paths` for the index's other columns.
    pub fn columns(self, paths: &[impl AsRef<Path>], ids: Option<&str>, attrs: &[impl AsRef<str>]) -> Result<Self> {
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        self.survey().run(|| self.take_columns(&paths, ids, &attrs.iter().map(AsRef::as_ref).collect::<Vec<_>>(), None))
    }

    /// As [`columns`](Self::columns), for files that are given for their ids, which then need no name.
    ///
    /// The ids are the column `id` or `ids`, or else the only one. Beside attributes, they are the one other column that
    /// could hold ids, if it has a name such as `doc_id`. Rows are numbered only if no column could hold ids. An add
    /// first looks for the column that the index was built from.
    pub fn ids_file(
        mut self,
        paths: &[impl AsRef<Path>],
        ids: Option<&str>,
        attrs: &[impl AsRef<str>],
    ) -> Result<Self> {
        if ids.is_some() {
            return self.columns(paths, ids, attrs);
        }
        self.column_paths.insert(0, paths.iter().map(|path| path.as_ref().to_owned()).collect());
        self.beside_unnamed_ids = Some(attrs.iter().map(|name| name.as_ref().to_owned()).collect());
        Ok(self)
    }

    /// Finds the ids that [`Self::ids_file`] left unnamed: in the first of the `known` columns that is there, or by its rule.
    /// The columns `others` hold attributes of the index, and so are not the ids.
    pub(crate) fn with_ids_found(self, known: &[String], others: &[&str]) -> Result<Self> {
        self.survey().run(|| self.find_ids(known, others))
    }

    fn find_ids(mut self, known: &[String], others: &[&str]) -> Result<Self> {
        let Some(attrs) = self.beside_unnamed_ids.take() else {
            return self.take_columns(&[], None, &[], None)?.with_unnamed_columns();
        };
        let paths = self.column_paths.remove(0);
        if self.ids.is_none() && !self.numbered {
            self.ids = known.iter().find_map(|name| Column::find(&paths, name, None).transpose()).transpose()?;
        }
        let (attrs, seek_ids): (Vec<&str>, _) = (attrs.iter().map(String::as_str).collect(), !self.numbered);
        let paths: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
        self.take_columns(&paths, None, &attrs, seek_ids.then_some(others))?.with_unnamed_columns()
    }

    /// The sets of files in which a column of these rows may be, the likeliest first.
    pub(crate) fn column_places(&self) -> Vec<Vec<PathBuf>> {
        let paths = |files: Vec<SourceFile>| files.into_iter().map(|file| PathBuf::from(file.path)).collect();
        let of_ids = self.ids.as_ref().filter(|_| self.column_paths.is_empty()).map(Column::files).unwrap_or_default();
        let mut places = self.column_paths.clone();
        places.extend([paths(of_ids), paths(self.files())]);
        places.extend(self.tables().map(|tables| tables.given.clone()));
        places.retain(|paths| !paths.is_empty());
        places.dedup();
        places
    }

    /// Where its columns are looked for: with the vectors if those are at URLs, so that no file is fetched twice.
    pub(crate) fn survey(&self) -> Survey {
        let own = if let Vectors::Source(source) = self.vectors { source.survey().cloned() } else { None };
        own.or_else(|| self.resources.clone().map(Survey::new)).unwrap_or_else(Survey::current)
    }

    /// With `seek_ids`, ids that have no name are looked for, in any column but those that it names.
    fn take_columns(
        mut self,
        paths: &[&Path],
        ids: Option<&str>,
        attrs: &[&str],
        seek_ids: Option<&[&str]>,
    ) -> Result<Self> {
        let (rows, vectors) = match self.vectors {
            Vectors::Source(source) => (source.rows(), source.dataset()),
            Vectors::Spool(spool) => (spool.rows(), ""),
        };
        if !paths.is_empty() {
            self.column_paths.insert(0, paths.iter().copied().map(PathBuf::from).collect());
        }
        self.check_room(paths, attrs.len() + usize::from(ids.is_some() || seek_ids.is_some()), attrs.contains(&ALL))?;
        let mut files = ColumnFiles::new(paths).within(self.tables());
        files.expect(ids.into_iter().chain(attrs.iter().copied().filter(|spec| *spec != ALL)));
        if let Some(name) = ids {
            self.ids = Some(files.open(name)?);
        }
        for spec in attrs.iter().filter(|spec| **spec != ALL) {
            self.attributes.push(files.attribute(spec)?);
        }
        let all = attrs.contains(&ALL);
        let columns = self.attributes.iter().map(|(_, column)| column);
        let mut taken: Vec<&Column> = columns.filter(|column| column.name_in_file().is_some()).collect();
        if let Some(others) = seek_ids.filter(|_| self.ids.is_none()) {
            files.expect(others.iter().copied());
            // One that cannot be read is reported when it is taken as an attribute.
            let others: Vec<Column> = others.iter().filter_map(|name| files.find(name, None).ok().flatten()).collect();
            let beside: Vec<&Column> = taken.iter().copied().chain(&others).collect();
            self.ids = match all || !beside.is_empty() {
                true => files.ids_beside(&beside, all, rows)?,
                false => Some(files.open("")?),
            };
        }
        self.ids = self.ids.take().map(|ids| ids.fitted(&self.files(), rows)).transpose()?;
        if all {
            taken.extend(&self.ids);
            let rest = files.all_but(&taken, vectors, rows)?;
            if rest.is_empty() && taken.is_empty() && self.tables().is_none() {
                return Err(invalid!(
                    "{}: has no columns for the attribute \"*\"; give {IDS_FILE}",
                    crate::storage::redacted(paths[0]).display()
                ));
            }
            self.attributes.extend(rest);
        }
        Ok(self)
    }
}
