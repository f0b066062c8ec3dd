//! Writes tables from what a snapshot already holds.

use std::ops::Range;

use super::origins::write_files;
use super::write::{Keep, TableWriter};
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::store::manifest::TableEntry;
use crate::store::snapshot::Snapshot;
use crate::store::unit::UnitWriter;
use crate::value::{Cell, CellSink};

impl TableWriter<'_> {
    /// Copies `tables` of a snapshot into one: all their rows, or with `live` only the live rows of all tables.
    ///
    /// Updates are folded in, and dropped attributes left behind.
    pub(crate) fn copy(self, snapshot: &Snapshot, tables: Range<usize>, live: bool) -> Result<TableEntry> {
        let (manifest, entries) = (&snapshot.manifest, &snapshot.manifest.tables[tables.clone()]);
        let stream = |attribute: Option<usize>, sink: CellSink<'_>| match live {
            true => snapshot.for_each_live(attribute, 0..manifest.stored_rows(), sink),
            false => snapshot.tables[tables.clone()].iter().try_for_each(|table| table.for_each(attribute, sink)),
        };
        let offset = |entry: &TableEntry| entry.first_id.map(|first| i128::from(first) - i128::from(entry.rows.start));
        let counting =
            entries.iter().all(|entry| offset(entry) == offset(&entries[0])) && (!live || snapshot.dead.is_empty());
        let first_id = entries[0].first_id.filter(|_| counting);
        let entry = TableEntry { rows: self.rows.clone(), first_id, ..TableEntry::default() };
        if entry.first_id.is_some() && entries.iter().all(|entry| entry.units().next().is_none()) {
            return Ok(entry);
        }
        let mut unit = self.create_unit()?;
        if entry.first_id.is_none() {
            let kind = manifest.id_kind.unwrap_or_default();
            self.write_ids(&mut unit, (kind, &mut |sink| stream(None, sink)), Keep::All, None)?;
        }
        for (place, attribute) in manifest.attributes.iter().enumerate() {
            let stored = snapshot.tables[tables.clone()].iter().any(|table| table.has_values(place));
            let Some(kind) = attribute.kind.filter(|_| stored) else { continue };
            self.write_attribute(&mut unit, (place, kind), &mut |sink| stream(Some(place), sink), None)?;
        }
        let files = if live { snapshot.live_files(self.resources) } else { snapshot.stored_files(tables.clone()) };
        write_files(&mut unit, &files?)?;
        Ok(TableEntry { unit: Some(unit.finish()?), ..entry })
    }

    /// Writes, for each row, the attribute at `place` of the row that it replaces, or null if it replaces none.
    ///
    /// `pairs` are new rows, in order, each with the row of the snapshot that it replaces.
    pub(crate) fn copy_replaced(
        &self,
        unit: &mut UnitWriter,
        place: usize,
        (snapshot, pairs): (&Snapshot, &[(u32, u32)]),
    ) -> Result<()> {
        let Some(kind) = snapshot.manifest.attributes[place].kind else { return Ok(()) };
        let (mut pairs, mut buffer) = (pairs.iter().peekable(), AlignedBytes::default());
        let mut cells = |sink: CellSink<'_>| {
            self.rows.clone().try_for_each(|row| match pairs.next_if(|(new, _)| u64::from(*new) == row) {
                Some(&(_, old)) => sink(snapshot.table_of(old).cell(place, old, &mut buffer)?),
                None => sink(Cell::Null),
            })
        };
        self.write_attribute(unit, (place, kind), &mut cells, None)
    }
}
