//! Writes the units that set attributes of some of a table's rows.

use roaring::RoaringBitmap;

use super::attribute::Updated;
use super::column::Cells;
use super::layer::rows_name;
use super::read::Table;
use super::write::TableWriter;
use crate::error::Result;
use crate::store::manifest::TableEntry;
use crate::store::row_set::write_set;
use crate::store::unit::{Unit, UnitWriter};
use crate::value::ValueKind;

impl TableWriter<'_> {
    /// Writes new values of the attribute stored as `slot`, one for each of `rows`.
    pub(crate) fn write_update(
        &self,
        unit: &mut UnitWriter,
        (slot, kind): (usize, ValueKind),
        rows: &RoaringBitmap,
        cells: Cells<'_>,
    ) -> Result<()> {
        write_set(unit, &rows_name(slot), rows)?;
        self.write_values(unit, (slot, kind), (rows.iter(), rows.len()), cells, None)
    }

    /// Joins the updates of a table from place `first` on.
    pub(crate) fn merge_updates(self, table: &Table, entry: &TableEntry, first: usize) -> Result<Unit> {
        let mut unit = self.create_unit()?;
        for (attribute, slot) in table.attributes.iter().zip(entry.slots()) {
            let Some(newest) = attribute.updates_from(first).next_back() else { continue };
            let rows = attribute.updates_from(first).fold(RoaringBitmap::new(), |rows, layer| rows | &layer.rows);
            let mut updated = Updated::new(attribute.updates_from(first), 0..u32::MAX);
            let cells: Cells<'_> = &mut |sink| rows.iter().try_for_each(|_| sink(updated.take()?));
            self.write_update(&mut unit, (slot, newest.kind), &rows, cells)?;
        }
        unit.finish()
    }
}
