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
        let mut rows = Vec::new();
        self.find_each(ids, |_, row| rows.push(row))?;
        rows.sort_unstable();
        Ok(rows.into_iter().collect())
    }

    /// Passes the place of each of `ids` that a live row has to `visit`, with that row.
    pub(crate) fn find_each(&self, ids: &[Id], mut visit: impl FnMut(usize, u32)) -> Result<()> {
        let (mut finder, mut places) = (self.finder(), 0..);
        for ids in ids.chunks(self.lookups_per_wave()) {
            self.fetch_ids(ids, None)?;
            for (id, place) in ids.iter().zip(&mut places) {
                finder.row_of(id)?.into_iter().for_each(|row| visit(place, row));
            }
        }
        Ok(())
    }

    /// Sends for what finding `ids` reads; and with `fields`, for those and the vectors of their rows. It does nothing for
    /// a local index.
    #[inline]
    pub(crate) fn fetch_ids(&self, ids: &[Id], fields: Option<&[usize]>) -> Result<()> {
        self.fetch(|wave| {
            for (id, table) in ids.iter().flat_map(|id| self.tables.iter().map(move |table| (id, table))) {
                let row = self.as_stored(id, |id| table.want_id(id, |row| !self.dead.contains(row), wave))?;
                if let Some((row, fields)) = row.zip(fields) {
                    self.want_row(row, wave);
                    self.want_cells(fields, std::iter::once(row), wave)?;
                }
            }
            Ok(())
        })
    }

    /// A number and the text that spells it name the same row, since a file or a shell cannot tell them apart.
    #[inline]
    fn as_stored(&self, id: &Id, find: impl FnOnce(Cell<'_>) -> Result<Option<u32>>) -> Result<Option<u32>> {
        match (id, self.manifest.id_kind == Some(IdKind::Text)) {
            (Id::U64(number), true) => find(Cell::Text(&number.to_string())),
            (Id::U64(number), false) => find(Cell::Int(i128::from(*number))),
            (Id::Text(text), true) => find(Cell::Text(text)),
            (Id::Text(text), false) => whole_u64(text).map_or(Ok(None), |number| find(Cell::Int(i128::from(number)))),
        }
    }
}

/// Keeps what it last read of each lookup, for the next id.
pub(crate) struct Finder<'a> {
    snapshot: &'a Snapshot,
    windows: Vec<LookupWindow>,
}

impl Finder<'_> {
    pub(crate) fn row_of(&mut self, id: &Id) -> Result<Option<u32>> {
        self.snapshot.as_stored(id, |id| self.row_of_cell(id))
    }

    /// Passes each row of `table` whose id a live row has to `visit`, with that row.
    ///
    /// It goes in the order of the keys, so that each lookup file is read once from start to end at most.
    pub(crate) fn each_shared(&mut self, table: &Table, mut visit: impl FnMut(u32, u32) -> Result<()>) -> Result<()> {
        let (snapshot, mut buffer) = (self.snapshot, AlignedBytes::default());
        // The lookups of more ids are close enough to be served by reading ahead.
        if snapshot.distant().is_some() && table.rows.end - table.rows.start <= snapshot.lookups_per_wave() as u64 {
            let ids = table.rows.clone().map(|row| table.id(row as u32, &mut buffer));
            snapshot.fetch_ids(&ids.collect::<Result<Vec<_>>>()?, None)?;
        }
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
