//! Lists of integers or of text. An item may be null, and an empty list is not.

use super::integer::IntRules;
use super::text::TextRules;
use crate::dtype::EmbeddingDtype;
use crate::value::cell::{Cell, ItemType, List};
use crate::value::list::put_item;
use crate::value::rules::{Key, Remedy, StoredAs, TypeRules};

pub(super) struct ListRules(ItemType);

pub(super) const INT_LIST: ListRules = ListRules(ItemType::Int);
pub(super) const TEXT_LIST: ListRules = ListRules(ItemType::Text);

impl ListRules {
    fn item(&self) -> &'static dyn TypeRules {
        if self.0 == ItemType::Int { &IntRules } else { &TextRules }
    }

    /// The first item of another type, as a message shows it.
    fn misfit(&self, list: List<'_>) -> Option<String> {
        list.find_map(|item| (!item.is_null() && self.item().exactly(item, None).is_none()).then(|| item.to_string()))
    }
}

impl TypeRules for ListRules {
    fn is_missing(&self, cell: Cell<'_>) -> bool {
        self.item().is_missing(cell) || matches!(cell, Cell::Text(text) if matches!(text.trim(), "" | "null"))
    }

    fn parse<'c>(&self, text: &'c str) -> Option<Cell<'c>> {
        List::spelled(self.0, text).filter(|_| !self.is_missing(Cell::Text(text))).map(Cell::List)
    }

    fn exactly<'c>(&self, cell: Cell<'c>, _: Option<EmbeddingDtype>) -> Option<Cell<'c>> {
        match cell {
            Cell::List(list) => self.misfit(list).is_none().then_some(cell),
            Cell::Text(text) if text.trim_start().starts_with('[') => self.parse(text),
            _ => None,
        }
    }

    fn convert<'c>(&self, cell: Cell<'c>, _: Option<EmbeddingDtype>, text: &'c mut String) -> Option<Cell<'c>> {
        *text = match cell {
            Cell::Text(text) => return self.parse(text),
            Cell::List(list) if self.misfit(list).is_none() => return Some(cell),
            Cell::List(list) => list.to_string(),
            _ => format!("[{cell}]"),
        };
        self.parse(text)
    }

    fn fault(&self, cell: Cell<'_>, clash: String) -> (String, Remedy) {
        let example = if self.0 == ItemType::Int { "[1, 2]" } else { r#"["a", "b"]"# };
        match if let Cell::List(list) = cell { self.misfit(list) } else { None } {
            Some(item) => {
                (format!("{clash}, which cannot hold the item {item} (a list holds integers, or text)"), Remedy::None)
            }
            None => (format!("{clash}, which is written like {example}"), Remedy::None),
        }
    }

    /// A condition's operand is an item.
    fn key<'c>(&self, operand: Cell<'c>, written: bool) -> Option<Key<'c>> {
        self.item().key(operand, written)
    }

    fn stored_as(&self) -> StoredAs {
        StoredAs::Variable
    }

    fn encode(&self, cell: Cell<'_>, bytes: &mut Vec<u8>) {
        if let Cell::List(list) = cell {
            list.for_each(|item| put_item(self.item().exactly(item, None).unwrap_or(Cell::Null), bytes));
        }
    }

    #[inline]
    fn decode<'b>(&self, bytes: &'b [u8]) -> Option<Cell<'b>> {
        List::stored(self.0, bytes).map(Cell::List)
    }
}
