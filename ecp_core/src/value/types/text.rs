//! UTF-8 text, ordered by its bytes.

use super::number::whole;
use crate::dtype::EmbeddingDtype;
use crate::value::cell::Cell;
use crate::value::rules::{Key, Remedy, StoredAs, TypeRules};

pub(super) struct TextRules;

impl TypeRules for TextRules {
    fn is_missing(&self, cell: Cell<'_>) -> bool {
        cell.is_null()
    }

    fn parse<'c>(&self, _: &'c str) -> Option<Cell<'c>> {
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
        looks_like_a_number(bare).then(|| {
            format!(
                "text is ordered by its bytes, which puts 9 after 10; to compare it so, quote the number as {bare:?}, \
                 and to compare numbers, store the attribute as numbers"
            )
        })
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

/// Whether `text` is a number as people write one, perhaps with a currency sign, a percent sign or its digits in groups.
fn looks_like_a_number(text: &str) -> bool {
    const SEPARATORS: [char; 8] = [',', '.', '\'', '’', '_', ' ', '\u{a0}', '\u{202f}'];
    // The range is Unicode's block of currency signs, such as € and ₹.
    let is_sign = |c: char| "+-%‰％$¢£¤¥฿＄￥".contains(c) || ('\u{20a0}'..='\u{20cf}').contains(&c);
    let number = text.trim_matches(|c: char| is_sign(c) || c.is_whitespace());
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped = |text: &str| {
        let mut groups = text.split(SEPARATORS).enumerate();
        groups.all(|(place, group)| is_digits(group) && (group.len() == 3 || place == 0 && group.len() < 3))
    };
    // `nan` and `inf` are also words, and `1.100.3` is a version.
    number.parse::<f64>().is_ok() && number.contains(|c: char| c.is_ascii_digit())
        || is_grouped(number)
        || number.split_once('.').is_some_and(|(whole, fraction)| is_grouped(whole) && is_digits(fraction))
}
