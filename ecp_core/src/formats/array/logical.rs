//! The values of the types that Arrow and Parquet have, and attributes do not.

use crate::value::Cell;

/// The decimal that has the digits of `value`, `scale` of them after the point.
pub(crate) fn decimal<'v>(value: i128, scale: i32) -> Option<Cell<'v>> {
    const EXACT: u128 = 1 << f64::MANTISSA_DIGITS;
    Some(match 10i128.checked_pow(scale as u32) {
        Some(1) => Cell::Int(value),
        Some(unit) if value.unsigned_abs().max(unit as u128) <= EXACT => Cell::Float(value as f64 / unit as f64),
        // Warehouses keep long integers as decimals, and a float would merge them.
        Some(unit) if value % unit == 0 && (value / unit).unsigned_abs() >= EXACT => Cell::Int(value / unit),
        // Dividing would round twice.
        _ => Cell::Float(format!("{value}e-{scale}").parse().ok()?),
    })
}

/// The usual spelling of a UUID, using `text` as a buffer.
pub(crate) fn uuid<'v>(bytes: &[u8], text: &'v mut String) -> Option<Cell<'v>> {
    *text = format!("{:032x}", u128::from_be_bytes(bytes.try_into().ok()?));
    [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
    Some(Cell::Text(text))
}
