//! Writes the ids and attributes of a run of rows.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::cells::{Sink, each_id, each_value, id_kind_of};
use super::input::{Input, OnDuplicate};
use crate::error::{Result, invalid};
use crate::flags::{IDS, IDS_FILE, ON_DUPLICATE};
use crate::id::IdKind;
use crate::kernel::AlignedBytes;
use crate::progress::{Meter, Resources, Stage};
use crate::source::{Column, SourceFile};
use crate::storage::{Access, Root, Spill};
use crate::store::table::sort::Sorter;
use crate::store::{
    Attribute, ColumnNames, Manifest, Numbered, Snapshot, StoredColumn, StoredFile, Table, TableEntry, UnitWriter,
    ZarrType, arrays, id_key, text_hash,
};
use crate::value::{Cell, Time, ValueKind};

type Stream<'a> = dyn Fn(&mut Sink<'_>) -> Result<()> + 'a;

pub(crate) struct TableWriter<'a> {
    pub(crate) root: &'a Root,
    pub(crate) name: String,
    pub(crate) plan: u64,
    /// The rows, as the index numbers them.
    pub(crate) rows: Range<u64>,
    /// Bytes for sorting ids.
    pub(crate) memory: usize,
    pub(crate) resources: &'a Resources,
}

impl TableWriter<'_> {
    fn count(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    /// Stores the ids of `input`, and records their kind and the highest in `manifest`.
    pub(crate) fn begin<'w>(&'w self, input: &'w Input<'w>, manifest: &mut Manifest) -> Result<Draft<'w>> {
        if manifest.id_kind.is_none() {
            let name = input.ids.as_ref().and_then(Column::name_in_file).filter(|name| !name.is_empty());
            (manifest.given_ids, manifest.id_columns) =
                (input.ids.is_some(), name.into_iter().map(str::to_owned).collect());
        }
        let first_id = if input.ids.is_none() { Some(self.number_rows(manifest)?) } else { None };
        let contents = if first_id.is_some() { input.contents()? } else { Vec::new() };
        let stored = |file: SourceFile| {
            let content = contents
                .binary_search_by_key(&file.first_row, |content| content.first_row)
                .ok()
                .filter(|_| file.rows > 0);
            let numbered = content
                .zip(first_id)
                .map(|(place, first)| Numbered { hash: contents[place].hash, first_id: first + file.first_row });
            StoredFile { file: SourceFile { first_row: manifest.rows_read + file.first_row, ..file }, numbered }
        };
        let files: Vec<StoredFile> = input.files().into_iter().map(stored).collect();
        manifest.rows_read += self.count();
        let columns = (input.attributes.len() + usize::from(input.ids.is_some())) as u64;
        let mut unit = (columns > 0 || !files.is_empty())
            .then(|| UnitWriter::create(self.root, self.name.clone(), self.plan))
            .transpose()?;
        let meter = (columns > 0).then(|| self.resources.begin(Stage::Ids, columns * self.count()));
        let mut losers = RoaringBitmap::new();
        if let Some((ids, unit)) = input.ids.as_ref().zip(unit.as_mut()) {
            let kind = manifest.id_kind.map_or_else(|| id_kind_of(ids), Ok)?;
            let highest = std::cell::Cell::new(manifest.highest_id);
            let stream = |sink: &mut Sink<'_>| each_id(ids, kind, &highest, sink);
            let rule = input.on_duplicate.unwrap_or(OnDuplicate::Error);
            losers = self.write_ids(unit, kind, &stream, Some((rule, ids.name())), meter.as_ref())?;
            (manifest.id_kind, manifest.highest_id) = (Some(kind), highest.get());
        }
        Ok(Draft {
            input,
            entry: TableEntry { rows: self.rows.clone(), first_id, unit: None },
            unit,
            files,
            losers,
            meter,
        })
    }

    /// Copies `tables` of a snapshot into one: all their rows, or with `live` only the live rows of all tables.
    pub(crate) fn copy(self, snapshot: &Snapshot, tables: Range<usize>, live: bool) -> Result<TableEntry> {
        let (manifest, entries) = (&snapshot.manifest, &snapshot.manifest.tables[tables.clone()]);
        let stream = |attribute: Option<usize>, sink: &mut Sink<'_>| match live {
            true => snapshot.for_each_live(attribute, 0..manifest.stored_rows(), sink),
            false => snapshot.tables[tables.clone()].iter().try_for_each(|table| table.for_each(attribute, sink)),
        };
        let offset = |entry: &TableEntry| entry.first_id.map(|first| i128::from(first) - i128::from(entry.rows.start));
        let counting =
            entries.iter().all(|entry| offset(entry) == offset(&entries[0])) && (!live || snapshot.dead.is_empty());
        let mut entry =
            TableEntry { rows: self.rows.clone(), first_id: entries[0].first_id.filter(|_| counting), unit: None };
        if entry.first_id.is_some() && entries.iter().all(|entry| entry.unit.is_none()) {
            return Ok(entry);
        }
        let mut unit = UnitWriter::create(self.root, self.name.clone(), self.plan)?;
        if entry.first_id.is_none() {
            self.write_ids(&mut unit, manifest.id_kind.unwrap_or_default(), &|sink| stream(None, sink), None, None)?;
        }
        for (place, kind) in
            manifest.attributes.iter().enumerate().filter_map(|(place, attribute)| Some((place, attribute.kind?)))
        {
            self.resources.check_cancelled()?;
            write_column(&mut unit, Some(place), kind, &|sink| stream(Some(place), sink), None)?;
        }
        write_files(&mut unit, &snapshot.stored_files(tables.clone())?)?;
        entry.unit = Some(unit.finish()?);
        Ok(entry)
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

    /// Writes the ids and their lookup. With a rule, and a name for errors, returns the rows that lose under it.
    fn write_ids(
        &self,
        unit: &mut UnitWriter,
        kind: IdKind,
        ids: &Stream<'_>,
        rule: Option<(OnDuplicate, &str)>,
        meter: Option<&Meter<'_>>,
    ) -> Result<RoaringBitmap> {
        let kind = if kind == IdKind::Text { ValueKind::Text } else { ValueKind::Int };
        let spill = || Spill::create(self.root, self.resources);
        let sorter = Sorter::new(&spill, self.count() as usize, self.memory.min(256 << 20));
        let sorter = std::cell::RefCell::new(sorter);
        let keyed = |sink: &mut Sink<'_>| {
            let mut rows = 0..;
            ids(&mut |id| sorter.borrow_mut().push([id_key(id), rows.next().unwrap_or(0)]).and_then(|()| sink(id)))
        };
        write_column(unit, None, kind, &keyed, meter)?;
        let (written, root) = unit.so_far();
        let mut open = |array: &str| {
            written.has(array).then(|| written.open(root, array, &Access::Direct).map(Arc::new)).transpose()
        };
        let column =
            StoredColumn::open(None, kind, &mut open)?.ok_or_else(|| root.corrupt("", "the ids have vanished"))?;

        let mut lookup = unit.appender(arrays::LOOKUP, ZarrType::Uint64, Some(2))?;
        // Under the current key: the row kept so far for each distinct id. There is more than one only if hashes collide.
        let (mut current, mut kept, mut losers) = (None, Vec::<u64>::new(), RoaringBitmap::new());
        let (mut repeat, [mut ours, mut theirs]) = (None::<(u64, u64)>, <[AlignedBytes; 2]>::default());
        sorter.into_inner().for_each(|[key, row]| {
            if row.is_multiple_of(1 << 16) {
                self.resources.check_cancelled()?;
            }
            lookup.push(bytemuck::bytes_of(&[key, row]))?;
            let Some((rule, _)) = rule else { return Ok(()) };
            if current.replace(key) != Some(key) {
                kept.clear();
            }
            for earlier in &mut kept {
                if kind == ValueKind::Int || column.cell(row, &mut ours)? == column.cell(*earlier, &mut theirs)? {
                    repeat = repeat.into_iter().chain([(row, *earlier)]).min();
                    let loser = if rule == OnDuplicate::Last { std::mem::replace(earlier, row) } else { row };
                    losers.insert((self.rows.start + loser) as u32);
                    return Ok(());
                }
            }
            kept.push(row);
            Ok(())
        })?;
        if let Some(((row, earlier), (OnDuplicate::Error, name))) = repeat.zip(rule) {
            let id = column.cell(row, &mut ours)?;
            return Err(invalid!(
                "{name}: the id {id} is repeated, in rows {earlier} and {row}; remove the duplicate, or pass {} or {}",
                ON_DUPLICATE.with("first"),
                ON_DUPLICATE.with("last")
            ));
        }
        unit.close_appender(lookup)?;
        Ok(losers)
    }
}

/// A table whose ids are written, and whose attributes are still to come.
pub(crate) struct Draft<'a> {
    input: &'a Input<'a>,
    entry: TableEntry,
    unit: Option<UnitWriter>,
    pub(crate) files: Vec<StoredFile>,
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
        let Self { input, mut entry, unit, files, losers, meter } = self;
        let Some(mut unit) = unit else { return Ok((entry, losers)) };
        let mut given = Vec::new();
        for (name, column) in &input.attributes {
            let (place, kind) = register(manifest, name, column)?;
            if let Some(kind) = kind {
                write_column(&mut unit, Some(place), kind, &|sink| each_value(column, kind, sink), meter.as_ref())?;
            }
            given.push(place);
        }
        if let Some((snapshot, pairs)) = replaced.filter(|(_, pairs)| !pairs.is_empty()) {
            for (place, attribute) in snapshot.manifest.attributes.iter().enumerate() {
                if let Some(kind) = attribute.kind.filter(|_| !given.contains(&place)) {
                    let cells = |sink: &mut Sink<'_>| each_kept(snapshot, place, entry.rows.clone(), pairs, sink);
                    write_column(&mut unit, Some(place), kind, &cells, None)?;
                }
            }
        }
        write_files(&mut unit, &files)?;
        entry.unit = Some(unit.finish()?);
        Ok((entry, losers))
    }
}

/// Streams, for each of `rows`, an attribute of the row that it replaces, or null if it replaces none.
fn each_kept(
    snapshot: &Snapshot,
    attribute: usize,
    mut rows: Range<u64>,
    pairs: &[(u32, u32)],
    sink: &mut Sink<'_>,
) -> Result<()> {
    let (mut pairs, mut buffer) = (pairs.iter().peekable(), AlignedBytes::default());
    rows.try_for_each(|row| match pairs.next_if(|(new, _)| u64::from(*new) == row) {
        Some(&(_, old)) => sink(snapshot.table_of(old).cell(attribute, old, &mut buffer)?),
        None => sink(Cell::Null),
    })
}

fn write_files(unit: &mut UnitWriter, files: &[StoredFile]) -> Result<()> {
    if files.is_empty() {
        Ok(())
    } else {
        unit.put(arrays::FILES, ZarrType::Uint8, None, serde_json::json!(files).to_string().as_bytes())
    }
}

/// Finds or adds the attribute. Returns its place, and the type to store it as unless every value is null.
fn register(manifest: &mut Manifest, name: &str, column: &Column) -> Result<(usize, Option<ValueKind>)> {
    let place = manifest.attribute(name).unwrap_or_else(|_| {
        let in_file = column.name_in_file().filter(|in_file| ![name, ""].contains(in_file)).map(str::to_owned);
        let read_as = column.given_kind();
        manifest.attributes.push(Attribute {
            name: name.to_owned(),
            kind: None,
            precision: None,
            column: in_file,
            read_as,
        });
        manifest.attributes.len() - 1
    });
    let Attribute { kind, precision, .. } = &mut manifest.attributes[place];
    *precision = precision.iter().copied().chain(column.precision()).min_by_key(|dtype| dtype.size());
    Ok((place, column.kind().map(|own| *kind.get_or_insert(own))))
}

/// Writes an attribute, or else the ids, from cells of the right type.
fn write_column(
    unit: &mut UnitWriter,
    attribute: Option<usize>,
    kind: ValueKind,
    cells: &Stream<'_>,
    meter: Option<&Meter<'_>>,
) -> Result<()> {
    const REPORT: u64 = 1 << 14;
    let names = ColumnNames::new(attribute);
    let scalar = match kind {
        ValueKind::Bool => ZarrType::Uint8,
        ValueKind::Float => ZarrType::Float64,
        ValueKind::Int if attribute.is_some() => ZarrType::Int64,
        ValueKind::Int | ValueKind::Text => ZarrType::Uint64,
        ValueKind::Time => ZarrType::Int64,
    };
    let optional =
        |wanted: bool, name: &str, scalar: ZarrType| wanted.then(|| unit.appender(name, scalar, None)).transpose();
    let mut values = unit.appender(&names.values, scalar, (kind == ValueKind::Time).then_some(2))?;
    let mut text = optional(kind == ValueKind::Text, &names.text, ZarrType::Uint8)?;
    let mut hashes = optional(kind == ValueKind::Text && attribute.is_some(), &names.hashes, ZarrType::Uint32)?;
    let (mut valid, mut rows) = (None, 0u64);
    cells(&mut |cell| {
        if cell == Cell::Null && valid.is_none() {
            let flags = valid.insert(unit.appender(&names.valid, ZarrType::Uint8, None)?);
            (0..rows).try_for_each(|_| flags.push(&[1]))?;
        }
        valid.iter_mut().try_for_each(|flags| flags.push(&[u8::from(cell != Cell::Null)]))?;
        let word = match (cell, &mut text) {
            (_, Some(text)) => {
                let value = if let Cell::Text(value) = cell { value } else { "" };
                hashes.iter_mut().try_for_each(|hashes| hashes.push(&text_hash(value).to_le_bytes()))?;
                text.push(value.as_bytes())?;
                text.bytes()
            }
            (Cell::Bool(value), _) => u64::from(value),
            (Cell::Int(value), _) => value as u64,
            (Cell::Float(value), _) => value.to_bits(),
            _ if kind == ValueKind::Time => {
                let nanos = if let Cell::Time(time) = cell { time.unix_nanos() } else { 0 };
                values.push(&(nanos.div_euclid(Time::NANOS_PER_SECOND) as i64).to_le_bytes())?;
                nanos.rem_euclid(Time::NANOS_PER_SECOND) as u64
            }
            _ => 0,
        };
        rows += 1;
        meter.iter().filter(|_| rows.is_multiple_of(REPORT)).try_for_each(|meter| meter.advance(REPORT))?;
        values.push(&word.to_le_bytes()[..scalar.size() as usize])
    })?;
    meter.iter().try_for_each(|meter| meter.advance(rows % REPORT))?;
    [Some(values), text, hashes, valid].into_iter().flatten().try_for_each(|array| unit.close_appender(array))
}
