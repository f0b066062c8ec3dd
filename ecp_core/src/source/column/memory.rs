//! Columns of values in memory.

use std::sync::Arc;

use super::{Column, Inner, Values};
use crate::dtype::EmbeddingDtype;
use crate::id::Id;
use crate::value::{Cell, Time, Value, ValueKind};

impl Column {
    fn of<T: Send + Sync + 'static>(
        values: Vec<T>,
        precision: Option<EmbeddingDtype>,
        cell: fn(&T) -> Cell<'_>,
    ) -> Self {
        let cells = || values.iter().map(cell);
        // Where kinds clash, the first stands, and whoever stores the column reports the value that differs.
        let widen = |kind: ValueKind, next| kind.common(next).unwrap_or(kind);
        let kind = cells().filter(|cell| cell.shows_type()).filter_map(ValueKind::of).reduce(widen);
        let kind = kind.or_else(|| {
            cells().filter(|cell| !cell.is_null()).filter_map(ValueKind::of).max_by_key(|kind| kind.item().is_some())
        });
        let len = values.len();
        let values = Values::Memory(Arc::new(move |sink| values.iter().try_for_each(|value| sink(cell(value)))));
        Self(Arc::new(Inner { name: "the column in memory".into(), len, kind, given: None, precision, values }))
    }
}

macro_rules! column_from {
    ($($type:ty => $cell:expr),+ $(,)?) => {$(
        impl From<Vec<$type>> for Column {
            fn from(values: Vec<$type>) -> Self {
                Self::of(values, None, $cell)
            }
        }
    )+};
}
column_from!(
    u64 => |value| Cell::Int((*value).into()),
    i64 => |value| Cell::Int((*value).into()),
    f64 => |value| Cell::Float(*value),
    bool => |value| Cell::Bool(*value),
    String => |value| Cell::Text(value),
    Time => |value| Cell::Time(*value),
    Value => Value::cell,
    Id => Id::cell,
);

impl From<Vec<f32>> for Column {
    fn from(values: Vec<f32>) -> Self {
        Self::of(values, Some(EmbeddingDtype::F32), |value| Cell::Float((*value).into()))
    }
}

impl From<Vec<half::f16>> for Column {
    fn from(values: Vec<half::f16>) -> Self {
        Self::of(values, Some(EmbeddingDtype::F16), |value| Cell::Float(value.to_f64()))
    }
}

impl From<Vec<half::bf16>> for Column {
    fn from(values: Vec<half::bf16>) -> Self {
        Self::of(values, Some(EmbeddingDtype::Bf16), |value| Cell::Float(value.to_f64()))
    }
}

impl From<Vec<&str>> for Column {
    fn from(values: Vec<&str>) -> Self {
        values.into_iter().map(str::to_owned).collect::<Vec<_>>().into()
    }
}
