//! Turns the caller's ids and attributes into the types that the index holds, or says which row cannot be.

use crate::error::{EcpError, Result, invalid};
use crate::id::{IdKind, plain_u64};
use crate::source::Column;
use crate::value::{Cell, ValueKind};

pub(super) type Sink<'a> = dyn FnMut(Cell<'_>) -> Result<()> + 'a;

/// Text in a file counts as numbers if every id there is written as a plain one. Text in memory is the caller's choice.
pub(super) fn id_kind_of(ids: &Column) -> Result<IdKind> {
    if ids.files().is_empty() {
        return Ok(if ids.kind() == Some(ValueKind::Text) { IdKind::Text } else { IdKind::U64 });
    }
    let found = ids.for_each_id(&mut |id| match id {
        Cell::Text(text) if plain_u64(text).is_none() => Err(EcpError::Cancelled),
        _ => Ok(()),
    });
    match found {
        Err(EcpError::Cancelled) => Ok(IdKind::Text),
        other => other.map(|()| IdKind::U64),
    }
}

/// Streams ids as the kind that the index holds.
pub(super) fn each_id(
    ids: &Column,
    kind: IdKind,
    highest: &std::cell::Cell<Option<u64>>,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let mut rows = 0u64..;
    ids.for_each_id(&mut |id| {
        let (name, row) = (ids.name(), rows.next().unwrap_or(0));
        let number = match (id, kind) {
            (Cell::Text(_), IdKind::Text) => return sink(id),
            (Cell::Text(text), IdKind::U64) => plain_u64(text)
                .ok_or_else(|| invalid!("{name}: row {row} has the id {id}, but the index's ids are numbers (u64)"))?,
            (Cell::Int(number), _) if number >= 0 => number as u64,
            _ => return Err(invalid!("{name}: the id in row {row} is {id}; an id is text or an integer from 0")),
        };
        if kind == IdKind::Text {
            return sink(Cell::Text(&number.to_string()));
        }
        highest.set(highest.get().max(Some(number)));
        sink(Cell::Int(i128::from(number)))
    })
}

/// Streams values as the type that the index holds.
pub(super) fn each_value(column: &Column, kind: ValueKind, sink: &mut Sink<'_>) -> Result<()> {
    let mut rows = 0u64..;
    // A CSV file of a few rows may look like numbers, though its column holds text.
    let as_written = kind == ValueKind::Text && column.kind() != Some(kind);
    let mut convert = |value: Cell<'_>| {
        let row = rows.next().unwrap_or(0);
        match (value, kind) {
            (Cell::Text(""), _) if as_written => sink(Cell::Null),
            (Cell::Int(number), ValueKind::Float) => sink(Cell::Float(number as f64)),
            (Cell::Int(number), ValueKind::Int) if i64::try_from(number).is_ok() => sink(value),
            (Cell::Null, _)
            | (Cell::Bool(_), ValueKind::Bool)
            | (Cell::Float(_), ValueKind::Float)
            | (Cell::Time(_), ValueKind::Time)
            | (Cell::Text(_), ValueKind::Text) => sink(value),
            _ => Err(invalid!(
                "{}: row {row} is {value}, but the attribute is of type {kind}{}; convert the column",
                column.name(),
                if kind == ValueKind::Int { " (signed, 64 bits)" } else { "" }
            )),
        }
    };
    if as_written { column.for_each_id(&mut convert) } else { column.for_each(&mut convert) }
}
