//! The columns that lie beside a source's vectors.

use std::path::PathBuf;

use super::column::{Column, ColumnFiles};
use super::embeddings::EmbeddingsSource;
use crate::error::{Result, invalid};
use crate::formats::Survey;

impl EmbeddingsSource<'_> {
    /// The column `NAME` or `NAME:TYPE` of the table, indexes or files that the vectors are in.
    pub fn column(&self, name: &str) -> Result<Column> {
        Survey::within(self.survey(), || ColumnFiles::new(self.column_paths()?).within(self.tables()).open(name))
    }

    /// What a [`ColumnFiles`] takes to find the source's columns.
    pub(crate) fn column_paths(&self) -> Result<&[PathBuf]> {
        match self.given_paths() {
            [] => Err(invalid!("{}: has no columns; give their values", self.name())),
            paths => Ok(paths),
        }
    }

    /// The ids that the rows have without being asked, as those of an index do.
    pub(crate) fn own_ids(&self) -> Result<Option<Column>> {
        self.own_ids_name().map(|name| self.column(name)).transpose()
    }
}
