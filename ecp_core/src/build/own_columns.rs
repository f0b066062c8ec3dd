//! Gives an input the columns that lie beside its vectors.

use super::input::{Input, Vectors};
use crate::error::{Result, invalid};
use crate::source::{ColumnFiles, Tables};

impl<'a> Input<'a> {
    /// As [`columns`](Self::columns), from the Arrow table, the indexes or the files that the vectors are in.
    pub fn own_columns(self, ids: Option<&str>, attrs: &[impl AsRef<str>]) -> Result<Self> {
        match self.vectors {
            Vectors::Source(source) => self.columns(source.column_paths()?, ids, attrs),
            Vectors::Spool(_) => Err(invalid!("the batches have no columns to name; give their values")),
        }
    }

    pub(crate) fn tables(&self) -> Option<&'a Tables> {
        if let Vectors::Source(source) = self.vectors { source.tables() } else { None }
    }

    /// Takes what the source gives without being asked: its own ids, unless the rows have others, and every attribute of
    /// an index, unless some of those are named.
    pub(super) fn with_unnamed_columns(mut self) -> Result<Self> {
        let Vectors::Source(source) = self.vectors else { return Ok(self) };
        if self.ids.is_none() && !self.numbered {
            self.ids = source.own_ids()?;
        }
        let any_named = self.attributes.iter().any(|(_, column)| column.is_in_table());
        if let Some(tables) = source.tables().filter(|tables| tables.whole && !any_named) {
            let mut all =
                ColumnFiles::new(&tables.given).within(Some(tables)).all_but(&[], source.dataset(), source.rows())?;
            all.retain(|(name, _)| self.attributes.iter().all(|(given, _)| given != name));
            self.attributes.splice(..0, all);
        }
        Ok(self)
    }
}
