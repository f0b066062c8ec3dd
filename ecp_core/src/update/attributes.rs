//! Declares, sets and drops attributes. No vector or code is touched.

use std::collections::HashSet;
use std::path::Path;

use roaring::RoaringBitmap;

use super::assignment::{Resolved, Update};
use super::tiers::{RATIO, first_to_merge};
use super::writer::IndexWriter;
use crate::build::IndexBuilder;
use crate::error::{Result, invalid};
use crate::storage::Location;
use crate::store::{Attribute, Manifest, TableEntry, Unit};
use crate::value::ValueKind;

/// A table is rewritten once its updates take one part in this many of its own size. That bounds the space which old
/// values waste, and costs a constant for each byte updated.
const FOLD_SHARE: u64 = 2;
/// About the least that a rewritten table holds for each value, if only for a null.
const VALUE_BYTES: u64 = 8;

impl IndexWriter {
    /// As [`create`](Self::create), for an index that starts with these attributes, each `NAME:TYPE` or `NAME`.
    ///
    /// An add reads a file's columns of these names as these types. It may still bring others, or leave some out.
    pub fn create_with(
        path: impl AsRef<Path>,
        dim: usize,
        builder: &IndexBuilder,
        attributes: &[impl AsRef<str>],
    ) -> Result<Self> {
        let mut seen = HashSet::new();
        let attributes = attributes.iter().map(|spec| match ValueKind::split_from(spec.as_ref())? {
            ("" | "*", _) => Err(invalid!("an attribute has no name; write each as NAME:TYPE, such as year:int")),
            (name, _) if !seen.insert(name) => Err(invalid!("the attribute {name:?} is given twice")),
            (name, kind) => Ok(Attribute { kind, read_as: kind, ..Attribute::named(name) }),
        });
        Self::create_empty(Location::new(path, &builder.resources)?, dim, builder, attributes.collect::<Result<_>>()?)
    }

    /// The columns stored beside the rows, counting what is uncommitted.
    pub fn attributes(&self) -> &[Attribute] {
        &self.pending.manifest.attributes
    }

    /// Sets attributes of stored rows, and returns how many rows that was. It writes only the new values.
    pub fn update(&mut self, update: &Update) -> Result<u64> {
        self.change(|writer| {
            let mut memory = writer.resources.pool().hold(update.filtering_bytes(&writer.pending));
            writer.spare()?;
            let resolved = update.resolve(&writer.pending, &mut memory)?;
            let spare = writer.spare()?;
            if resolved.rows.is_empty() {
                return Ok((writer.pending.manifest.clone(), 0));
            }
            let (mut manifest, mut changed) = (resolved.manifest.clone(), Vec::new());
            for (place, table) in manifest.tables.iter_mut().enumerate() {
                let mut rows = RoaringBitmap::new();
                rows.insert_range(table.rows.start as u32..table.rows.end as u32);
                let rows = rows & &resolved.rows;
                if !rows.is_empty() && !resolved.assignments.is_empty() {
                    table.updates.push(writer.write_values(&resolved, table, &rows, spare)?);
                    changed.push(place);
                }
            }
            let merged = writer.allowed.merge.then(|| writer.merged_updates(manifest.clone(), &changed)).transpose();
            let merged = writer.unless_it_fails("merging small files", merged)?.flatten();
            Ok((merged.unwrap_or(manifest), resolved.rows.len()))
        })
    }

    /// Removes an attribute from every row, at once. Its space comes back when the index is next compacted.
    pub fn drop_attribute(&mut self, name: &str) -> Result<()> {
        self.change(|writer| {
            let mut manifest = writer.pending.manifest.clone();
            manifest.drop_attribute(manifest.attribute(name)?);
            Ok((manifest, ()))
        })
    }

    fn write_values(&self, update: &Resolved, table: &TableEntry, rows: &RoaringBitmap, spare: usize) -> Result<Unit> {
        let writer = self.steps().table(table.rows.clone(), spare);
        let (mut unit, slots) =
            (writer.create_unit()?, Vec::from_iter(table.slots().take(update.manifest.attributes.len())));
        for assignment in &update.assignments {
            let column = (slots[assignment.place], assignment.kind);
            writer
                .write_update(&mut unit, column, rows, &mut |sink| update.cells(assignment, rows).try_for_each(sink))?;
        }
        unit.finish()
    }

    /// Merges the newest updates of the tables at `places`, or folds them all into a table that has many.
    fn merged_updates(&self, mut manifest: Manifest, places: &[usize]) -> Result<Manifest> {
        let (snapshot, most_rows) = (self.open_snapshot(manifest.clone())?, self.most_merged_rows());
        for &place in places {
            let (entry, table) = (&snapshot.manifest.tables[place], &snapshot.tables[place]);
            let (rows, sizes) =
                (entry.rows.end - entry.rows.start, Vec::from_iter(entry.updates.iter().map(Unit::bytes)));
            let columns = (0..manifest.attributes.len()).filter(|attribute| table.has_values(*attribute)).count();
            let whole = entry.unit.as_ref().map_or(0, Unit::bytes).max(rows * columns as u64 * VALUE_BYTES);
            let writer = self.steps().table(entry.rows.clone(), self.spare()?);
            let first = first_to_merge(&sizes, RATIO, (whole / rows).saturating_mul(most_rows));
            if sizes.iter().sum::<u64>() * FOLD_SHARE >= whole && rows <= most_rows {
                self.root().require_space(whole)?;
                manifest.tables[place] = writer.copy(&snapshot, place..place + 1, false)?;
            } else if first + 1 < sizes.len() {
                manifest.tables[place].updates.splice(first.., [writer.merge_updates(table, entry, first)?]);
            }
        }
        Ok(manifest)
    }
}
