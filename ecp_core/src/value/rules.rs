//! What an attribute type has to say about itself.

use super::cell::Cell;
use crate::dtype::EmbeddingDtype;

/// What a condition asks of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Test {
    In,
    Less,
    AtMost,
    StartsWith,
    Contains,
    IsNull,
}

/// A place in the order of an attribute's values.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Key<'a> {
    pub(super) cell: Cell<'a>,
    /// Whether it lies between `cell` and the next value of the type, as 2.5 does among integers.
    pub(super) above: bool,
}

impl<'a> Key<'a> {
    pub(super) fn at(cell: Cell<'a>) -> Self {
        Self { cell, above: false }
    }
}

/// How a column holds the bytes of its values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoredAs {
    /// This many words for each row.
    Fixed(Word, usize),
    /// Any number of bytes for each row, with where they end and their hash.
    Variable,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Word {
    U8,
    I64,
    F64,
}

/// How a column that holds a value of the wrong type could still be read.
pub(crate) enum Remedy {
    /// As `NAME:TYPE`, which converts more freely.
    AskForType,
    AskForText,
    None,
}

/// A `precision` is the type that a column's floats were held in, unless that is f64.
pub(crate) trait TypeRules {
    /// Whether `cell` stands for null in a column of this type.
    fn is_missing(&self, cell: Cell<'_>) -> bool {
        cell.is_missing()
    }

    /// The value that the trimmed text of a file spells.
    fn parse<'c>(&self, text: &'c str) -> Option<Cell<'c>>;

    /// A value that is not missing as this type, if nothing is lost or guessed.
    fn exactly<'c>(&self, cell: Cell<'c>, precision: Option<EmbeddingDtype>) -> Option<Cell<'c>>;

    /// The same where the user asked for this type, which allows more. New text goes into the buffer.
    fn convert<'c>(&self, cell: Cell<'c>, precision: Option<EmbeddingDtype>, _: &'c mut String) -> Option<Cell<'c>> {
        self.exactly(cell, precision)
    }

    /// Why `cell` is not of this type, where `clash` says only that it is not.
    fn fault(&self, _cell: Cell<'_>, clash: String) -> (String, Remedy) {
        (clash, Remedy::None)
    }

    /// The exact place of a condition's operand among the values. If `written`, it is text that has no type yet.
    fn key<'c>(&self, operand: Cell<'c>, written: bool) -> Option<Key<'c>>;

    /// Ends the message about an operand that has no such place.
    fn operand_advice(&self) -> &'static str {
        ""
    }

    /// Why `<` and `>` would not do what an operand without quotes seems to ask, if they would not.
    fn misorders(&self, _bare: &str) -> Option<String> {
        None
    }

    fn stored_as(&self) -> StoredAs;

    /// Appends the stored bytes of a value of this type, and nothing for null.
    fn encode(&self, cell: Cell<'_>, bytes: &mut Vec<u8>);

    /// `None` if the bytes are damaged.
    fn decode<'b>(&self, bytes: &'b [u8]) -> Option<Cell<'b>>;
}
