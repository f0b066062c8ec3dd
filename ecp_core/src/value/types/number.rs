//! What integers and floats have in common.

use crate::dtype::EmbeddingDtype;
use crate::value::cell::Cell;
use crate::value::rules::Remedy;

/// An integer if `text` spells one, with or without a fraction of zeros, and otherwise a float. `-0.0` is a float.
pub(super) fn parse_number(text: &str) -> Option<Cell<'static>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_whole = fraction.bytes().all(|digit| digit == b'0') && whole != "-0";
    is_whole.then(|| whole.parse().ok()).flatten().map(Cell::Int).or_else(|| text.parse().ok().map(Cell::Float))
}

/// NaN has no place in an order.
pub(super) fn parse_float(text: &str) -> Option<f64> {
    text.parse().ok().filter(|float: &f64| !float.is_nan())
}

/// The integer that `value` is, unless it is so large that a float of this `precision` could have rounded it.
pub(crate) fn whole(value: f64, precision: Option<EmbeddingDtype>) -> Option<i128> {
    let digits = match precision {
        None => f64::MANTISSA_DIGITS,
        Some(EmbeddingDtype::F16) => half::f16::MANTISSA_DIGITS,
        Some(EmbeddingDtype::Bf16) => half::bf16::MANTISSA_DIGITS,
        Some(_) => f32::MANTISSA_DIGITS,
    };
    (value.fract() == 0.0 && value.abs() < (1u64 << digits) as f64).then_some(value as i128)
}

pub(super) fn not_a_number(cell: Cell<'_>, clash: String) -> (String, Remedy) {
    (if matches!(cell, Cell::Text(_)) { format!("{clash}, which is written like 1234") } else { clash }, Remedy::None)
}
