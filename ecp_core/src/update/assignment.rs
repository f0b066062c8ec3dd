//! Says which attributes of which rows an update sets, and fits the new values to the attributes' types.

use std::collections::{HashMap, HashSet};

use roaring::RoaringBitmap;

use crate::budget::Reservation;
use crate::error::{Result, invalid};
use crate::filter::Filter;
use crate::formats::Seen;
use crate::id::Id;
use crate::index::Index;
use crate::plural::counted;
use crate::progress::Resources;
use crate::source::{Column, LastFile};
use crate::store::{Attribute, Manifest, Snapshot};
use crate::value::{Cell, Value, ValueKind};

/// New values for attributes of stored rows, which [`IndexWriter::update`](crate::IndexWriter::update) writes.
///
/// It applies to the rows that have one of its ids and pass its filter, and needs at least one of the two. An attribute
/// that the index lacks is added, and is null in the other rows.
///
/// ```
/// use ecp_core::{Filter, Update, Value};
///
/// let archive = Update::new().filter(Filter::lt("year", 2020)).set("state", "archived").set("owner", Value::Null);
/// let scores = Update::new().ids(["east", "north"]).set_each("score", vec![0.5, 0.25]);
/// ```
#[derive(Debug, Clone, Default)]
pub struct Update {
    ids: Option<Vec<Id>>,
    filter: Option<Filter>,
    values: Vec<(String, Given)>,
}

#[derive(Debug, Clone)]
enum Given {
    Same(Value),
    Written(String),
    Each(Column),
}

/// An update, resolved against one snapshot.
pub(super) struct Resolved {
    /// With any attributes that are new.
    pub(super) manifest: Manifest,
    pub(super) rows: RoaringBitmap,
    /// If the ids have values of their own: each row in order, with the place of its id.
    places: Vec<(u32, usize)>,
    pub(super) assignments: Vec<Assignment>,
}

pub(super) struct Assignment {
    /// That of the attribute.
    pub(super) place: usize,
    pub(super) kind: ValueKind,
    /// One for all the rows, or one for each id.
    values: Vec<Value>,
}

impl Resolved {
    /// The new values of some of the rows, which must follow one another among them.
    pub(super) fn cells<'a>(
        &'a self,
        assignment: &'a Assignment,
        rows: &RoaringBitmap,
    ) -> impl Iterator<Item = Cell<'a>> + use<'a> {
        let first = self.places.partition_point(|(row, _)| Some(*row) < rows.min());
        (first..first + rows.len() as usize).map(|at| match &assignment.values[..] {
            [same] => same.cell(),
            each => each[self.places[at].1].cell(),
        })
    }
}

impl Update {
    /// An update that has no rows and no values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes only the rows with these ids. Those that the index lacks are ignored.
    #[must_use]
    pub fn ids(mut self, ids: impl IntoIterator<Item = impl Into<Id>>) -> Self {
        self.ids = Some(ids.into_iter().map(Into::into).collect());
        self
    }

    /// Changes only the rows that pass `filter`, and every filter given before.
    #[must_use]
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = self.filter.into_iter().chain([filter]).reduce(Filter::and);
        self
    }

    /// Gives all the rows this value, which may be [`Value::Null`].
    #[must_use]
    pub fn set(self, attribute: impl Into<String>, value: impl Into<Value>) -> Self {
        self.with(attribute, Given::Same(value.into()))
    }

    /// Gives each of the [`ids`](Self::ids) a value of its own. Where an id is repeated, its last value stands.
    #[must_use]
    pub fn set_each(self, attribute: impl Into<String>, values: impl Into<Column>) -> Self {
        self.with(attribute, Given::Each(values.into()))
    }

    /// Gives all the rows the value that `text` spells in the attribute's type, as `--set NAME=VALUE` does.
    ///
    /// `null` is null, and quotes keep a value text. A new attribute has the type of `NAME:TYPE`, or else of its value.
    #[must_use]
    pub fn set_parsed(self, attribute: impl Into<String>, text: impl Into<String>) -> Self {
        self.with(attribute, Given::Written(text.into()))
    }

    fn with(mut self, attribute: impl Into<String>, given: Given) -> Self {
        self.values.push((attribute.into(), given));
        self
    }

    /// How many rows it would change in `index`. It fails where the update would.
    pub fn dry_run(&self, index: &Index) -> Result<u64> {
        let _memory = index.reserve(self.filtering_bytes(index.snapshot()), "check this update")?;
        let mut memory = index.pool().cloned().unwrap_or_else(|| Resources::new().pool()).hold(0);
        Ok(self.resolve(index.snapshot(), &mut memory)?.rows.len())
    }

    pub(super) fn filtering_bytes(&self, snapshot: &Snapshot) -> usize {
        self.filter.as_ref().map_or(0, |filter| filter.working_bytes(snapshot))
    }

    /// `memory` grows by what the values of single ids take.
    pub(super) fn resolve(&self, snapshot: &Snapshot, memory: &mut Reservation) -> Result<Resolved> {
        if self.values.is_empty() {
            return Err(invalid!("the update sets no attribute; give at least one, with its value"));
        }
        let (mut manifest, mut assignments) = (snapshot.manifest.clone(), Vec::new());
        let (mut set, last) = (HashSet::new(), &mut LastFile::default());
        let mut known: HashMap<String, usize> =
            manifest.attributes.iter().map(|own| own.name.clone()).zip(0..).collect();
        for (spec, given) in &self.values {
            let (name, asked) = match given {
                Given::Written(_) if !known.contains_key(spec) => ValueKind::split_from(spec)?,
                _ => (spec.as_str(), None),
            };
            let own =
                known.get(name).and_then(|place| manifest.attributes[*place].kind_for(asked.or_else(|| given.kind())));
            if let Some((own, asked)) = own.zip(asked).filter(|(own, asked)| own != asked) {
                return Err(invalid!(
                    "the attribute {name:?} is of type {own}, not {asked}; drop it to change its type"
                ));
            }
            let kind = own.or(asked).or_else(|| given.kind());
            if kind.is_none() && !matches!(given, Given::Each(_)) {
                // Only a slip would set an attribute to null that no row has.
                snapshot.manifest.attribute(name)?;
            }
            if name.is_empty() || !set.insert(name) {
                return Err(invalid!("the attribute {name:?} has no name, or is given twice; give each once, by name"));
            }
            let place = *known.entry(name.to_owned()).or_insert(manifest.attributes.len());
            manifest.attributes.extend((place == manifest.attributes.len()).then(|| Attribute::named(name)));
            let stored_as = kind.unwrap_or(ValueKind::Text);
            let values = match given {
                Given::Same(value) => vec![fitted(name, stored_as, value.cell(), false)?],
                Given::Written(text) => vec![fitted(name, stored_as, written(text).0, true)?],
                Given::Each(column) => {
                    manifest.attributes[place].note_precision(column.precision());
                    self.gather(name, (column, last), stored_as, memory)?
                }
            };
            if let Some(kind) = kind {
                let attribute = &mut manifest.attributes[place];
                attribute.set_kind(kind, asked.is_some());
                attribute.no_items &= !values.iter().any(|value| value.cell().shows_type());
            }
            assignments.extend(kind.map(|kind| Assignment { place, kind, values }));
        }
        let (rows, places) = self.rows(snapshot, memory)?;
        Ok(Resolved { manifest, rows, places, assignments })
    }

    fn gather(
        &self,
        name: &str,
        (column, last): (&Column, &mut LastFile),
        kind: ValueKind,
        memory: &mut Reservation,
    ) -> Result<Vec<Value>> {
        let (count, ids) = (column.len(), self.ids.as_ref().map(Vec::len));
        if ids != Some(count) {
            return Err(invalid!(
                "the attribute {name:?} is given {} for {}; give one value for each id, or one for all the rows",
                counted(count, "value"),
                counted(ids.unwrap_or(0), "id")
            ));
        }
        memory.grow(count * size_of::<Value>(), HOLD_VALUES)?;
        let (mut values, mut bytes) = (Vec::with_capacity(count), 0);
        let mut keep = |cell: Cell<'_>| {
            values.push(cell.to_value());
            bytes += values.last().map_or(0, heap_bytes);
            Ok(())
        };
        column.each_as(last, kind, &mut keep).map_err(|cause| match column.name_in_file() {
            Some(_) => cause,
            None => invalid!("the values of {name:?}: {cause}"),
        })?;
        memory.grow(bytes, HOLD_VALUES).map(|()| values)
    }

    fn rows(&self, snapshot: &Snapshot, memory: &mut Reservation) -> Result<(RoaringBitmap, Vec<(u32, usize)>)> {
        let (Some(ids), filter) = (&self.ids, self.filter.as_ref()) else {
            let lacking = || invalid!("nothing says which rows to update; give ids or a condition");
            return Ok((self.filter.as_ref().ok_or_else(lacking)?.rows(snapshot)?, Vec::new()));
        };
        memory.grow(ids.len() * size_of::<(u32, usize)>(), HOLD_VALUES)?;
        let mut places = Vec::with_capacity(ids.len());
        snapshot.find_each(ids, |place, row| places.push((row, place)))?;
        places.sort_unstable_by_key(|(row, place)| (*row, std::cmp::Reverse(*place)));
        places.dedup_by_key(|(row, _)| *row);
        let mut rows: RoaringBitmap = places.iter().map(|(row, _)| *row).collect();
        if let Some(filter) = filter {
            rows = filter.rows_among(snapshot, rows)?;
            places.retain(|(row, _)| rows.contains(*row));
        }
        Ok((rows, places))
    }
}

const HOLD_VALUES: &str = "hold the values of this update";

fn heap_bytes(value: &Value) -> usize {
    /// What the allocator adds to a block.
    const OVERHEAD: usize = 32;
    match value {
        Value::Text(text) => text.len() + OVERHEAD,
        Value::List(items) => {
            items.iter().map(heap_bytes).sum::<usize>() + items.capacity() * size_of::<Value>() + OVERHEAD
        }
        _ => 0,
    }
}

impl Given {
    /// The type that it gives an attribute which has none.
    fn kind(&self) -> Option<ValueKind> {
        let (cell, quoted) = match self {
            Self::Same(value) => return ValueKind::of(value.cell()),
            Self::Each(column) => return column.kind(),
            Self::Written(text) => written(text),
        };
        let (Cell::Text(text), false) = (cell, quoted) else { return ValueKind::of(cell) };
        let mut seen = Seen::default();
        seen.add(text);
        let lists = [ValueKind::IntList, ValueKind::TextList];
        let list = lists.into_iter().find(|kind| kind.losslessly(cell, None).is_some_and(Cell::shows_type));
        list.or(seen.kind()).or(Some(ValueKind::Text))
    }
}

/// What `text` stands for before it has a type, and whether it was in quotes.
fn written(text: &str) -> (Cell<'_>, bool) {
    let within = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote));
    match within('"').or_else(|| within('\'')) {
        Some(inner) => (Cell::Text(inner), true),
        None => (if text.eq_ignore_ascii_case("null") { Cell::Null } else { Cell::Text(text) }, false),
    }
}

/// `cell` as a value of type `kind`. With `parse`, text is read as that type.
fn fitted(name: &str, kind: ValueKind, cell: Cell<'_>, parse: bool) -> Result<Value> {
    let mut buffer = String::new();
    let read = if parse { kind.as_asked(cell, None, &mut buffer) } else { Some(cell) };
    let refusal =
        || invalid!("{name:?} cannot be set: the value is {cell}, {}; give one of that type", kind.fault(cell).0);
    read.and_then(|cell| kind.losslessly(cell, None)).map(Cell::to_value).ok_or_else(refusal)
}
