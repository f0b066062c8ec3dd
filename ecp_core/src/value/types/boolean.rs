//! True or false, stored as a byte.

use crate::dtype::EmbeddingDtype;
use crate::value::cell::Cell;
use crate::value::rules::{Key, StoredAs, TypeRules, Word};

pub(super) struct BoolRules;

fn is_among(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

impl TypeRules for BoolRules {
    fn parse<'c>(&self, text: &'c str) -> Option<Cell<'c>> {
        is_among(text, &["true", "false"]).then(|| Cell::Bool(is_among(text, &["true"])))
    }

    fn exactly<'c>(&self, cell: Cell<'c>, _: Option<EmbeddingDtype>) -> Option<Cell<'c>> {
        matches!(cell, Cell::Bool(_)).then_some(cell)
    }

    fn convert<'c>(&self, cell: Cell<'c>, _: Option<EmbeddingDtype>, _: &'c mut String) -> Option<Cell<'c>> {
        match cell {
            Cell::Int(value @ (0 | 1)) => Some(Cell::Bool(value == 1)),
            Cell::Text(text) if is_among(text.trim(), &["1", "t", "y", "yes"]) => Some(Cell::Bool(true)),
            Cell::Text(text) if is_among(text.trim(), &["0", "f", "n", "no"]) => Some(Cell::Bool(false)),
            _ => self.exactly(cell, None),
        }
    }

    fn key<'c>(&self, operand: Cell<'c>, written: bool) -> Option<Key<'c>> {
        match operand {
            Cell::Text(text) if written => self.parse(text).map(Key::at),
            _ => self.exactly(operand, None).map(Key::at),
        }
    }

    fn stored_as(&self) -> StoredAs {
        StoredAs::Fixed(Word::U8, 1)
    }

    fn encode(&self, cell: Cell<'_>, bytes: &mut Vec<u8>) {
        if let Cell::Bool(value) = cell {
            bytes.push(value.into());
        }
    }

    #[inline]
    fn decode<'b>(&self, bytes: &'b [u8]) -> Option<Cell<'b>> {
        Some(Cell::Bool(*bytes.first()? != 0))
    }
}
