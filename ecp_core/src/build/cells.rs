//! Brings the caller's ids and attributes to an index: finds their columns, and streams them as the types it holds.

use crate::error::Result;
use crate::id::IdKind;
use crate::source::Column;
use crate::value::{Cell, ValueKind};

pub(super) type Sink<'a> = dyn FnMut(Cell<'_>) -> Result<()> + 'a;

pub(super) fn id_kind_of(ids: &Column) -> Result<IdKind> {
    ids.id_kind()
}

/// Streams ids as the kind that the index holds, and keeps `highest` up to date.
pub(super) fn each_id(
    ids: &Column,
    kind: IdKind,
    highest: &std::cell::Cell<Option<u64>>,
    sink: &mut Sink<'_>,
) -> Result<()> {
    ids.each_id(kind, &mut |id| {
        if let Cell::Int(number) = id {
            highest.set(highest.get().max(Some(number as u64)));
        }
        sink(id)
    })
}

/// Streams values as the type that the index holds.
pub(super) fn each_value(column: &Column, kind: ValueKind, sink: &mut Sink<'_>) -> Result<()> {
    column.each_as(kind, sink)
}
