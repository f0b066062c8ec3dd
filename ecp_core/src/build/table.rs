//! Brings the ids, attributes and files of an [`Input`] to a [`TableWriter`].

use std::collections::HashMap;

use roaring::RoaringBitmap;

use super::input::{Input, OnDuplicate};
use crate::error::{Result, invalid};
use crate::flags::{IDS, IDS_FILE, ON_DUPLICATE};
use crate::id::IdKind;
use crate::progress::{Meter, Stage};
use crate::source::Column;
use crate::storage::{Root, Spill};
use crate::store::{
    Attribute, ColumnDigests, Keep, Manifest, Snapshot, StoredFile, Table, TableEntry, TableWriter, UnitWriter,
    write_files,
};
use crate::value::{Cell, CellSink};

/// Columns that are read together get one part in this many of the memory, and sorting and writing one of them the rest.
const READ_AHEAD_SHARE: usize = 4;

impl TableWriter<'_> {
    /// Stores the ids of `input`, and records their kind and the highest in `manifest`.
    pub(crate) fn begin<'w>(&'w self, input: &'w Input<'w>, manifest: &mut Manifest) -> Result<Draft<'w>> {
        if manifest.id_kind.is_none() {
            manifest.given_ids = input.ids.as_ref().is_some_and(|ids| !ids.is_numbering());
        }
        if manifest.id_kind.is_none() || manifest.id_columns.is_empty() {
            let name = input.ids.as_ref().and_then(Column::name_in_file).filter(|name| !name.is_empty());
            manifest.id_columns = name.into_iter().map(str::to_owned).collect();
        }
        let first_id = if input.ids.is_none() { Some(self.number_rows(manifest)?) } else { None };
        let mut files = input.origins();
        for StoredFile { file, first_id: own_id, stored, .. } in &mut files {
            *own_id = first_id.map(|first| first.wrapping_add(file.first_row));
            *stored = Some(self.rows.start + file.first_row..self.rows.start + file.first_row + file.rows);
            file.first_row += manifest.rows_read;
        }
        manifest.rows_read += self.count();
        let columns = (input.attributes.len() + usize::from(input.ids.is_some())) as u64;
        let mut unit = (columns > 0 || !files.is_empty()).then(|| self.create_unit()).transpose()?;
        let meter = (columns > 0).then(|| self.resources.begin(Stage::Ids, columns * self.count()));
        let mut losers = RoaringBitmap::new();
        if let Some((ids, unit)) = input.ids.as_ref().zip(unit.as_mut()) {
            let kind = manifest.id_kind.map_or_else(|| ids.id_kind(), Ok)?;
            manifest.id_kind = Some(kind);
            let mut digests = ColumnDigests::new(&mut files, None, kind.value_kind());
            let mut cells = |sink: CellSink<'_>| {
                let given = |id: Cell<'_>| {
                    digests.push(id);
                    if let Cell::Int(number) = id {
                        manifest.highest_id = manifest.highest_id.max(Some(number as u64));
                    }
                };
                input.each_id((ids, kind, self.rows.start), given, sink)
            };
            let rule = input.on_duplicate.unwrap_or(OnDuplicate::Error);
            let keep = if rule == OnDuplicate::Last { Keep::Last } else { Keep::First };
            let repeats = self.write_ids(unit, (kind, &mut cells), keep, meter.as_ref())?;
            if let (Some((id, earlier, row)), OnDuplicate::Error) = (repeats.first, rule) {
                return Err(invalid!(
                    "{}: the id {id} is repeated, in rows {earlier} and {row}; remove the duplicate, or pass {} or {}",
                    ids.name(),
                    ON_DUPLICATE.with("first"),
                    ON_DUPLICATE.with("last")
                ));
            }
            losers = repeats.losers;
        }
        Ok(Draft {
            writer: self,
            input,
            entry: TableEntry { rows: self.rows.clone(), first_id, ..TableEntry::default() },
            unit,
            files,
            losers,
            meter,
        })
    }

    /// Takes the next free ids, and returns the first.
    fn number_rows(&self, manifest: &mut Manifest) -> Result<u64> {
        let root = self.root;
        if *manifest.id_kind.get_or_insert(IdKind::U64) == IdKind::Text {
            return Err(invalid!("{root}: the index has text ids, so new rows need ids too; pass {IDS} or {IDS_FILE}"));
        }
        let first = manifest.highest_id.map_or(Some(0), |highest| highest.checked_add(1));
        let ids = first.and_then(|first| Some((first, first.checked_add(self.count() - 1)?)));
        let (first, last) =
            ids.ok_or_else(|| invalid!("{root}: no ids are left above the highest used; pass {IDS} or {IDS_FILE}"))?;
        manifest.highest_id = Some(last);
        Ok(first)
    }
}

/// A table whose ids are written, and whose attributes are still to come.
pub(crate) struct Draft<'a> {
    writer: &'a TableWriter<'a>,
    input: &'a Input<'a>,
    entry: TableEntry,
    unit: Option<UnitWriter>,
    files: Vec<StoredFile>,
    losers: RoaringBitmap,
    meter: Option<Meter<'a>>,
}

impl Draft<'_> {
    /// The ids, open for reading.
    pub(crate) fn open(&self, root: &Root, manifest: &Manifest) -> Result<Table> {
        let unit = self.unit.as_ref().map(|unit| unit.so_far().0);
        Table::open_alone(root, &TableEntry { unit, ..self.entry.clone() }, manifest)
    }

    /// Stores the attributes, and records their types in `manifest`. Returns the table, and the rows that lost to
    /// another with the same id.
    ///
    /// `replaced` pairs new rows, in order, with the rows of a snapshot from which they take any attribute not given.
    pub(crate) fn finish(
        self,
        manifest: &mut Manifest,
        replaced: Option<(&Snapshot, &[(u32, u32)])>,
    ) -> Result<(TableEntry, RoaringBitmap)> {
        let Self { writer, input, mut entry, unit, mut files, losers, meter } = self;
        let Some(mut unit) = unit else { return Ok((entry, losers)) };
        // The place of each attribute that the index has, until it turns out to be given.
        let mut others: HashMap<String, usize> =
            manifest.attributes.iter().map(|attribute| attribute.name.clone()).zip(0..).collect();
        let (mut places, mut columns) = (Vec::new(), Vec::new());
        for (name, column) in &input.attributes {
            let place = others.remove(name).unwrap_or_else(|| add_attribute(manifest, name, column));
            let attribute = &mut manifest.attributes[place];
            attribute.note_precision(column.precision());
            // A column of nulls is not stored.
            if let Some(own) = column.kind() {
                places.push(place);
                let kind = attribute.kind_for(Some(own)).unwrap_or(own);
                attribute.set_kind(kind, column.given_kind().is_some());
                columns.push((column, kind));
            }
        }
        let together = Column::most_read_ahead(writer.memory / READ_AHEAD_SHARE);
        for (places, columns) in places.chunks(together).zip(columns.chunks(together)) {
            let spill = || Spill::create(writer.root, writer.resources);
            let last = &mut Column::read_ahead(columns, spill, || writer.resources.check_cancelled())?;
            for (&place, &(column, kind)) in places.iter().zip(columns) {
                let mut digests = ColumnDigests::new(&mut files, Some(&manifest.attributes[place].name), kind);
                let mut no_items = manifest.attributes[place].no_items;
                let mut cells = |sink: CellSink<'_>| {
                    column.each_as(last, kind, &mut |cell| {
                        no_items = no_items && !cell.shows_type();
                        digests.push(cell);
                        sink(cell)
                    })
                };
                writer.write_attribute(&mut unit, (place, kind), &mut cells, meter.as_ref())?;
                manifest.attributes[place].no_items = no_items;
            }
        }
        if let Some(replaced @ (snapshot, [_, ..])) = replaced {
            let mut kept = snapshot.manifest.attributes.iter().filter_map(|attribute| others.get(&attribute.name));
            kept.try_for_each(|place| writer.copy_replaced(&mut unit, *place, replaced))?;
        }
        write_files(&mut unit, &files)?;
        entry.unit = Some(unit.finish()?);
        Ok((entry, losers))
    }
}

/// Returns the new attribute's place.
fn add_attribute(manifest: &mut Manifest, name: &str, values: &Column) -> usize {
    let column = values.name_in_file().filter(|in_file| ![name, ""].contains(in_file)).map(str::to_owned);
    let read_as = values.given_kind();
    manifest.attributes.push(Attribute { column, read_as, ..Attribute::named(name) });
    manifest.attributes.len() - 1
}
