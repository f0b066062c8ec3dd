//! Signed integers of 64 bits.

use super::number::{not_a_number, parse_float, parse_number, whole};
use crate::dtype::EmbeddingDtype;
use crate::value::cell::{Cell, Value};
use crate::value::rules::{Key, Remedy, StoredAs, TypeRules, Word};

pub(super) struct IntRules;

impl TypeRules for IntRules {
    fn parse<'c>(&self, text: &'c str) -> Option<Cell<'c>> {
        parse_number(text)
    }

    fn exactly<'c>(&self, cell: Cell<'c>, precision: Option<EmbeddingDtype>) -> Option<Cell<'c>> {
        match cell {
            Cell::Int(value) => i64::try_from(value).is_ok().then_some(cell),
            Cell::Float(value) => whole(value, precision).map(Cell::Int),
            _ => None,
        }
    }

    fn convert<'c>(&self, cell: Cell<'c>, precision: Option<EmbeddingDtype>, _: &'c mut String) -> Option<Cell<'c>> {
        match cell {
            Cell::Bool(value) => Some(Cell::Int(value.into())),
            // An id may be too large for an attribute.
            Cell::Int(_) => Some(cell),
            // An array of N x 1 is saved in a table as lists of one item.
            Cell::List(list) => match list.to_vec()[..] {
                [Value::Int(number)] => Some(Cell::Int(number.into())),
                _ => None,
            },
            _ => self.exactly(cell, precision),
        }
    }

    fn fault(&self, cell: Cell<'_>, clash: String) -> (String, Remedy) {
        match cell {
            Cell::Int(_) => (format!("{clash} (signed, 64 bits)"), Remedy::AskForText),
            Cell::Time(_) => (clash, Remedy::AskForType),
            _ => not_a_number(cell, clash),
        }
    }

    fn key<'c>(&self, operand: Cell<'c>, written: bool) -> Option<Key<'c>> {
        match operand {
            Cell::Int(_) => Some(Key::at(operand)),
            Cell::Float(float) => Some(key_of_float(float)),
            Cell::Text(text) if written => key_of_decimal(text),
            _ => None,
        }
    }

    fn stored_as(&self) -> StoredAs {
        StoredAs::Fixed(Word::I64, 1)
    }

    fn encode(&self, cell: Cell<'_>, bytes: &mut Vec<u8>) {
        if let Cell::Int(value) = cell {
            bytes.extend((value as i64).to_le_bytes());
        }
    }

    #[inline]
    fn decode<'b>(&self, bytes: &'b [u8]) -> Option<Cell<'b>> {
        Some(Cell::Int(i64::from_le_bytes(*bytes.first_chunk()?).into()))
    }
}

fn key_of_float(float: f64) -> Key<'static> {
    Key { cell: Cell::Int(float.floor() as i128), above: float != float.floor() }
}

/// Reads the digits themselves, since a float keeps only 16 of an integer's 19.
fn key_of_decimal(text: &str) -> Option<Key<'static>> {
    /// No stored integer is this long, so a float places anything longer.
    const MOST_DIGITS: usize = 20;
    let float = parse_float(text)?;
    if !(1.0..10f64.powi(MOST_DIGITS as i32)).contains(&float.abs()) {
        return Some(key_of_float(float));
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let mantissa = mantissa.trim_start_matches(['+', '-']);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let point = whole.len().checked_add_signed(exponent.parse().ok()?)?.min(text.len() + MOST_DIGITS);
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
    let size = (0..point).try_fold(0i128, |size, _| size.checked_mul(10)?.checked_add(digits.next().unwrap_or(0)))?;
    let above = digits.any(|digit| digit != 0);
    Some(Key { cell: Cell::Int(if float < 0.0 { -size - i128::from(above) } else { size }), above })
}
