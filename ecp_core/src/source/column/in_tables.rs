//! Finds columns in tables that are open.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Column, Inner, Values};
use crate::error::{EcpError, Result};
use crate::flags::NO_IDS;
use crate::formats::{Choice, Container, Entry, Scalar, guard};
use crate::source::choose::{Role, choose, label};
use crate::source::tables::{OpenTable, Tables};
use crate::value::{Cell, CellSink, ValueKind};

/// A table's share of a column, which is null if the table lacks it.
struct Share {
    table: OpenTable,
    entry: Option<Entry>,
    rows: usize,
}

impl Share {
    fn stream(&self, ticks: bool, sink: CellSink<'_>) -> Result<()> {
        let Some(entry) = &self.entry else { return (0..self.rows).try_for_each(|_| sink(Cell::Null)) };
        let container = &self.table.container;
        guard(container.name(), || {
            container.cells(entry, &mut |cell| match (cell, &entry.scalar) {
                (Cell::Time(time), Scalar::Time(tick)) if ticks => {
                    sink(Cell::Int(time.unix_nanos() / i128::from(*tick)))
                }
                _ => sink(cell),
            })
        })
    }
}

impl Tables {
    /// The column `name`, read as the type `given`.
    pub(super) fn column(&self, name: &str, given: Option<ValueKind>) -> Result<Choice<Column>> {
        let is_own_ids = |table: &OpenTable| table.container.own_ids().as_deref() == Some(name);
        if given.is_none() && self.all.iter().any(is_own_ids) {
            return self.own_ids();
        }
        self.stack(|_| name.to_owned(), given, false)
    }

    /// The ids that the tables have of their own, whatever each calls them.
    fn own_ids(&self) -> Result<Choice<Column>> {
        self.stack(|container| container.own_ids().unwrap_or_default(), None, self.numbered)
    }

    /// The names of the columns in their order, but for the tables' own ids.
    pub(super) fn names(&self) -> Result<Vec<String>> {
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for OpenTable { container, .. } in &self.all {
            let (ids, entries) = (container.own_ids(), container.entries()?.into_iter());
            let columns = entries.filter(|entry| container.is_attribute(entry)).map(|entry| entry.name);
            names.extend(
                columns.filter(|name| !name.is_empty() && Some(name) != ids.as_ref() && seen.insert(name.clone())),
            );
        }
        Ok(names)
    }

    fn stack(
        &self,
        name_in: impl Fn(&dyn Container) -> String,
        given: Option<ValueKind>,
        numbered: bool,
    ) -> Result<Choice<Column>> {
        let (mut shares, mut absent) = (Vec::new(), None);
        for table in &self.all {
            let (container, name) = (table.container.as_ref(), name_in(table.container.as_ref()));
            let entries = container.entries()?;
            let lists = entries.iter().find(|entry| entry.name == name).and_then(|entry| container.as_lists(entry));
            let entry =
                match lists.map_or_else(|| choose(container, &name, Role::Column), |lists| Ok(Choice::Found(lists)))? {
                    Choice::Found(entry) => Some(entry),
                    Choice::Absent(error) => {
                        absent.get_or_insert(error);
                        None
                    }
                };
            shares.push(Share { table: table.clone(), entry, rows: entries.first().map_or(0, Entry::rows) });
        }
        let entries = || shares.iter().filter_map(|share| share.entry.as_ref());
        let Some(own) = entries().next().map(|entry| entry.name.clone()) else {
            return Ok(Choice::Absent(absent.unwrap_or_else(|| EcpError::NotFound("no table was given".into()))));
        };
        // Where kinds clash, text stands or else the first, and whoever stores the column reports the value that differs.
        let widen =
            |kind: ValueKind, next| kind.common(next).unwrap_or(if next == ValueKind::Text { next } else { kind });
        let kind = entries().filter(|entry| entry.rows() > 0).filter_map(|entry| entry.scalar.kind()).reduce(widen);
        let untyped_lists = entries().any(|entry| entry.scalar.is_list()).then_some(ValueKind::TextList);
        let narrow = entries().filter(|entry| matches!(entry.scalar, Scalar::F16 | Scalar::Bf16 | Scalar::F32));
        let precision = narrow.filter_map(|entry| entry.scalar.embedding()).min_by_key(|dtype| dtype.size());
        let what = if numbered { format!("row numbers, which {NO_IDS} gives afresh") } else { own.clone() };
        let name = label(self.all[0].container.name(), &what, self.all.len());
        let (len, ticks) = (shares.iter().map(|share| share.rows).sum(), given == Some(ValueKind::Int));
        let reading = shares.iter().filter_map(|share| Some(share.table.container.cells_bytes(share.entry.as_ref()?)));
        let values = Values::Table {
            reading_bytes: reading.max().unwrap_or(0),
            name: Some(own).filter(|_| !numbered),
            stream: Arc::new(move |sink| shares.iter().try_for_each(|share| share.stream(ticks, sink))),
        };
        let kind = given.or(kind).or(untyped_lists);
        Ok(Choice::Found(Column(Arc::new(Inner { name, len, kind, given, precision, values }))))
    }
}
