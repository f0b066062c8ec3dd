//! Finds live rows by id.

use roaring::RoaringBitmap;

use super::snapshot::Snapshot;
use super::table::Table;
use super::table::lookup::{LookupWindow, number_of_key};
use crate::error::{EcpError, Result};
use crate::id::{Id, IdKind, whole_u64};
use crate::kernel::AlignedBytes;
use crate::value::Cell;

impl Snapshot {
    pub(crate) fn finder(&self) -> Finder<'_> {
        Finder { snapshot: self, windows: self.tables.iter().map(|_| LookupWindow::default()).collect() }
    }

    /// The live rows that have these ids.
    pub(crate) fn rows_of(&self, ids: &[Id]) -> Result<RoaringBitmap> {
        let mut finder = self.finder();
        let mut rows = ids.iter().filter_map(|id| finder.row_of(id).transpose()).collect::<Result<Vec<_>>>()?;
        rows.sort_unstable();
        Ok(rows.into_iter().collect())
    }
}

/// Keeps what it last read of each lookup, for the next id.
pub(crate) struct Finder<'a> {
    snapshot: &'a Snapshot,
    windows: Vec<LookupWindow>,
}

impl Finder<'_> {
    /// A number and the text that spells it name the same row, since a file or a shell cannot tell them apart.
    pub(crate) fn row_of(&mut self, id: &Id) -> Result<Option<u32>> {
        match (id, self.snapshot.manifest.id_kind == Some(IdKind::Text)) {
            (Id::U64(number), true) => self.row_of_cell(Cell::Text(&number.to_string())),
            (Id::U64(number), false) => self.row_of_cell(Cell::Int(i128::from(*number))),
            (Id::Text(text), true) => self.row_of_cell(Cell::Text(text)),
            (Id::Text(text), false) => whole_u64(text).map_or(Ok(None), |number| self.row_of(&Id::U64(number))),
        }
    }

    /// Passes each row of `table` whose id a live row has to `visit`, with that row.
    ///
    /// It goes in the order of the keys, so that each lookup file is read once from start to end at most.
    pub(crate) fn each_shared(&mut self, table: &Table, mut visit: impl FnMut(u32, u32) -> Result<()>) -> Result<()> {
        let (snapshot, mut buffer) = (self.snapshot, AlignedBytes::default());
        table.each_key(|key, row| {
            let old = if snapshot.manifest.id_kind == Some(IdKind::Text) {
                let mut tables = snapshot.tables.iter().zip(&mut self.windows);
                let known = tables.try_fold(false, |known, (table, window)| {
                    Ok::<_, EcpError>(known || table.has_key(key, window)?)
                })?;
                if known { self.row_of(&table.id(row, &mut buffer)?)? } else { None }
            } else {
                self.row_of_cell(Cell::Int(i128::from(number_of_key(key))))?
            };
            old.map_or(Ok(()), |old| visit(row, old))
        })
    }

    fn row_of_cell(&mut self, id: Cell<'_>) -> Result<Option<u32>> {
        for (table, window) in self.snapshot.tables.iter().zip(&mut self.windows).rev() {
            if let Some(row) = table.find(id, window, |row| !self.snapshot.dead.contains(row))? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}
