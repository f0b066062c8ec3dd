//! Turns a value into one of another type.

use crate::dtype::EmbeddingDtype;
use crate::formats::text::spelling::{is_missing_word, spelled};
use crate::value::{Cell, ValueKind};

/// Whether `cell` is null in a column that is not text.
pub(super) fn is_missing(cell: Cell<'_>) -> bool {
    match cell {
        Cell::Float(value) => value.is_nan(),
        Cell::Text(text) => is_missing_word(text),
        _ => cell == Cell::Null,
    }
}

/// The integer that `value` is, unless it is so large that a float of this `precision` could have rounded it.
pub(super) fn whole(value: f64, precision: Option<EmbeddingDtype>) -> Option<i128> {
    let digits = match precision {
        None => f64::MANTISSA_DIGITS,
        Some(EmbeddingDtype::F16) => half::f16::MANTISSA_DIGITS,
        Some(EmbeddingDtype::Bf16) => half::bf16::MANTISSA_DIGITS,
        Some(_) => f32::MANTISSA_DIGITS,
    };
    (value.fract() == 0.0 && value.abs() < (1u64 << digits) as f64).then_some(value as i128)
}

/// `cell` as an attribute of type `kind`, if nothing is lost or guessed.
pub(super) fn losslessly(cell: Cell<'_>, kind: ValueKind, precision: Option<EmbeddingDtype>) -> Option<Cell<'_>> {
    match (cell, kind) {
        (Cell::Text(_), ValueKind::Text) | (Cell::Bool(_), ValueKind::Bool) | (Cell::Time(_), ValueKind::Time) => {
            Some(cell)
        }
        _ if is_missing(cell) => Some(Cell::Null),
        (Cell::Float(_), ValueKind::Float) => Some(cell),
        (Cell::Int(value), ValueKind::Int) => i64::try_from(value).is_ok().then_some(cell),
        (Cell::Int(value), ValueKind::Float) => (value as f64 as i128 == value).then_some(Cell::Float(value as f64)),
        (Cell::Float(value), ValueKind::Int) => whole(value, precision).map(Cell::Int),
        (Cell::Text(text), ValueKind::Time) => Some(spelled(text, kind)).filter(|time| matches!(time, Cell::Time(_))),
        _ => None,
    }
}

/// `cell` as the type `kind` that the caller asked for, using `text` as a buffer.
pub(super) fn as_asked<'c>(
    cell: Cell<'c>,
    kind: ValueKind,
    precision: Option<EmbeddingDtype>,
    text: &'c mut String,
) -> Option<Cell<'c>> {
    let cell = if let Cell::Text(text) = cell { spelled(text, kind) } else { cell };
    let is_among = |text: &str, words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    Some(match (cell, kind) {
        (Cell::Text(_), ValueKind::Text) => cell,
        _ if is_missing(cell) => Cell::Null,
        (_, ValueKind::Text) => {
            *text = match cell {
                // pandas holds integers as floats once one is missing.
                Cell::Float(value) if whole(value, precision).is_some() => value.to_string(),
                Cell::Float(value) if precision.is_some() => format!("{:?}", value as f32),
                _ => cell.to_string(),
            };
            Cell::Text(text)
        }
        (Cell::Int(value), ValueKind::Float) => Cell::Float(value as f64),
        (Cell::Bool(value), ValueKind::Int) => Cell::Int(value.into()),
        (Cell::Int(value @ (0 | 1)), ValueKind::Bool) => Cell::Bool(value == 1),
        (Cell::Text(text), ValueKind::Bool) if is_among(text, ["1", "t", "y", "yes"]) => Cell::Bool(true),
        (Cell::Text(text), ValueKind::Bool) if is_among(text, ["0", "f", "n", "no"]) => Cell::Bool(false),
        // An id may be too large for an attribute.
        (Cell::Int(_), ValueKind::Int) => cell,
        _ => losslessly(cell, kind, precision)?,
    })
}

/// Why `cell` cannot be of type `kind`, and a type to read its column as instead.
pub(super) fn fault(cell: Cell<'_>, kind: ValueKind) -> (String, Option<ValueKind>) {
    let clash = format!("but the attribute is of type {kind}");
    match (cell, kind) {
        (Cell::Int(_), ValueKind::Float) => ("whose digits would be lost among floats".into(), Some(ValueKind::Text)),
        (Cell::Int(_), ValueKind::Int) => (format!("{clash} (signed, 64 bits)"), Some(ValueKind::Text)),
        (Cell::Time(_), ValueKind::Int) | (_, ValueKind::Text) => (clash, Some(kind)),
        (Cell::Text(text), _) if spelled(text, kind) != cell => (clash, Some(kind)),
        (Cell::Text(_), ValueKind::Int | ValueKind::Float) => (format!("{clash}, which is written like 1234"), None),
        (_, ValueKind::Time) => (format!("{clash}, which is written like 2024-01-31T09:30:00Z"), None),
        _ => (clash, None),
    }
}
