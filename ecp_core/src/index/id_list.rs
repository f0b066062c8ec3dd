//! Reads a list of the ids that an index is to look up.

use std::path::Path;

use super::handle::Index;
use crate::error::{EcpError, Result, invalid};
use crate::id::{Id, IdKind, whole_u64};
use crate::source::Column;
use crate::value::Cell;

impl Index {
    /// Reads a file of ids to search among, leave out or delete. It is read as [`Column::open`] reads one.
    ///
    /// It fails where the list would silently miss its rows: if it holds text and the index numbers, or the reverse,
    /// or if a first line that looks like a header is also an id of the index.
    pub fn read_ids(&self, path: impl AsRef<Path>) -> Result<Vec<Id>> {
        let column = Column::open(&[path], "")?;
        if self.is_empty() {
            return column.read_ids();
        }
        let mut ids = column.read_ids_as(self.id_kind())?;
        if self.id_kind() == IdKind::U64 {
            return Ok(ids);
        }
        let mut finder = self.snapshot().finder();
        let mut has = |id: &Id| finder.row_of(id).map(|row| row.is_some());
        for (path, line) in column.header_lines() {
            if has(&line.into())? && !ids.contains(&line.into()) {
                return Err(invalid!(
                    "{}: the line {line:?} looks like a header, but is also an id of the index; remove it if it is a header, or else put the line \"id\" at the top",
                    path.display()
                ));
            }
        }
        for id in &mut ids {
            let Some(plain) = id.as_str().and_then(unadorned) else { continue };
            match (has(id)?, has(&plain)?) {
                (false, true) => *id = plain,
                (true, true) if id.as_str().is_some_and(|text| text.starts_with('\'')) => {
                    return Err(invalid!(
                        "{}: {:?} is an id of the index, and also how CSV holds its id {:?}; save the list as Parquet or npy",
                        column.name(),
                        id.to_string(),
                        plain.to_string()
                    ));
                }
                _ => {}
            }
        }
        if !ids.is_empty() && ids.iter().all(|id| id.as_str().and_then(whole_u64).is_some()) && !self.has_numeral()? {
            return Err(invalid!(
                "{}: holds only numbers, such as {}, and no id of the index is one; list the ids that the rows were given",
                column.name(),
                ids[0]
            ));
        }
        Ok(ids)
    }

    /// Whether any text id that the index stores spells a number.
    fn has_numeral(&self) -> Result<bool> {
        let mut visit = |id: Cell<'_>| match id {
            Cell::Text(text) if whole_u64(text).is_some() => Err(EcpError::Cancelled),
            _ => Ok(()),
        };
        match self.snapshot().tables.iter().try_for_each(|table| table.for_each(None, &mut visit)) {
            Err(EcpError::Cancelled) => Ok(true),
            other => other.map(|()| false),
        }
    }
}

/// The id that `text` was before a program saved it, if that could be another: `101` for `101.0`, and `-1` for `'-1`,
/// which is how CSV keeps a spreadsheet from running text as a formula.
fn unadorned(text: &str) -> Option<Id> {
    let guarded = text.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@', '\t', '\r']));
    guarded.map(str::to_owned).or_else(|| whole_u64(text).map(|n| n.to_string()).filter(|n| n != text)).map(Id::Text)
}
