//! UTF-8 text, ordered by its bytes.

use super::number::whole;
use crate::dtype::EmbeddingDtype;
use crate::value::cell::Cell;
use crate::value::rules::{Key, Remedy, StoredAs, Test, TypeRules};

pub(super) struct TextRules;

impl TypeRules for TextRules {
    fn is_missing(&self, cell: Cell<'_>) -> bool {
        cell.is_null()
    }

    fn parse(&self, _: &str) -> Option<Cell<'static>> {
        None
    }

    fn exactly<'c>(&self, cell: Cell<'c>, _: Option<EmbeddingDtype>) -> Option<Cell<'c>> {
        matches!(cell, Cell::Text(_)).then_some(cell)
    }

    fn convert<'c>(&self, cell: Cell<'c>, precision: Option<EmbeddingDtype>, text: &'c mut String) -> Option<Cell<'c>> {
        *text = match cell {
            Cell::Text(_) => return Some(cell),
            // pandas holds integers as floats once one is missing.
            Cell::Float(value) if whole(value, precision).is_some() => value.to_string(),
            Cell::Float(value) if precision.is_some() => format!("{:?}", value as f32),
            _ => cell.to_string(),
        };
        Some(Cell::Text(text))
    }

    fn fault(&self, _: Cell<'_>, clash: String) -> (String, Remedy) {
        (clash, Remedy::AskForType)
    }

    fn key<'c>(&self, operand: Cell<'c>, _: bool) -> Option<Key<'c>> {
        self.exactly(operand, None).map(Key::at)
    }

    fn misorders(&self, bare: &str) -> Option<String> {
        // `nan` and `inf` are also words.
        (bare.parse::<f64>().is_ok() && bare.contains(|c: char| c.is_ascii_digit())).then(|| {
            format!(
                "text is ordered by its bytes, which puts 9 after 10; to compare it so, quote the number as {bare:?}, \
                 and to compare numbers, store the attribute as numbers"
            )
        })
    }

    fn own_test(&self) -> Option<Test> {
        Some(Test::StartsWith)
    }

    #[inline]
    fn passes_own_test(&self, cell: Cell<'_>, operand: Cell<'_>) -> bool {
        matches!((cell, operand), (Cell::Text(text), Cell::Text(prefix)) if text.starts_with(prefix))
    }

    fn stored_as(&self) -> StoredAs {
        StoredAs::Variable
    }

    fn encode(&self, cell: Cell<'_>, bytes: &mut Vec<u8>) {
        if let Cell::Text(text) = cell {
            bytes.extend_from_slice(text.as_bytes());
        }
    }

    #[inline]
    fn decode<'b>(&self, bytes: &'b [u8]) -> Option<Cell<'b>> {
        str::from_utf8(bytes).ok().map(Cell::Text)
    }
}
