//! Floats, stored as f64 whatever precision they came in.

use half::{bf16, f16};

use super::number::{not_a_number, parse_float, parse_number};
use crate::dtype::EmbeddingDtype;
use crate::value::cell::Cell;
use crate::value::rules::{Key, Remedy, StoredAs, TypeRules, Word};

pub(super) struct FloatRules;

impl TypeRules for FloatRules {
    fn parse<'c>(&self, text: &'c str) -> Option<Cell<'c>> {
        parse_number(text)
    }

    fn exactly<'c>(&self, cell: Cell<'c>, _: Option<EmbeddingDtype>) -> Option<Cell<'c>> {
        match cell {
            Cell::Float(_) => Some(cell),
            Cell::Int(value) => (value as f64 as i128 == value).then_some(Cell::Float(value as f64)),
            _ => None,
        }
    }

    fn convert<'c>(&self, cell: Cell<'c>, _: Option<EmbeddingDtype>, _: &'c mut String) -> Option<Cell<'c>> {
        if let Cell::Int(value) = cell { Some(Cell::Float(value as f64)) } else { self.exactly(cell, None) }
    }

    fn fault(&self, cell: Cell<'_>, clash: String) -> (String, Remedy) {
        match cell {
            Cell::Int(_) => ("whose digits would be lost among floats".into(), Remedy::AskForText),
            _ => not_a_number(cell, clash),
        }
    }

    fn key<'c>(&self, operand: Cell<'c>, written: bool) -> Option<Key<'c>> {
        match operand {
            Cell::Float(_) => Some(Key::at(operand)),
            Cell::Int(int) => Some(key_of_integer(int)),
            Cell::Text(text) if written => match text.parse::<i64>() {
                Ok(int) => Some(key_of_integer(int.into())),
                Err(_) => parse_float(text).map(Cell::Float).map(Key::at),
            },
            _ => None,
        }
    }

    fn stored_as(&self) -> StoredAs {
        StoredAs::Fixed(Word::F64, 1)
    }

    fn encode(&self, cell: Cell<'_>, bytes: &mut Vec<u8>) {
        if let Cell::Float(value) = cell {
            bytes.extend(value.to_le_bytes());
        }
    }

    #[inline]
    fn decode<'b>(&self, bytes: &'b [u8]) -> Option<Cell<'b>> {
        let value = f64::from_le_bytes(*bytes.first_chunk()?);
        Some(if value.is_nan() { Cell::Null } else { Cell::Float(value) })
    }
}

fn key_of_integer(int: i128) -> Key<'static> {
    let nearest = int as f64;
    let floor = if nearest as i128 > int { nearest.next_down() } else { nearest };
    Key { cell: Cell::Float(floor), above: floor as i128 != int }
}

/// The nearest value of that precision.
#[inline]
pub(in crate::value) fn round(float: f64, precision: EmbeddingDtype) -> f64 {
    match precision {
        EmbeddingDtype::F16 => f16::from_f64(float).to_f64(),
        EmbeddingDtype::Bf16 => bf16::from_f64(float).to_f64(),
        _ => f64::from(float as f32),
    }
}

/// As a column of that precision would hold it. A number out of its range stays apart from zero and infinity.
pub(in crate::value) fn round_key(key: Key<'_>, precision: EmbeddingDtype) -> Key<'_> {
    let Cell::Float(float) = key.cell else { return key };
    let rounded = round(float, precision);
    if rounded.is_finite() && rounded != 0.0 { Key::at(Cell::Float(rounded)) } else { key }
}
