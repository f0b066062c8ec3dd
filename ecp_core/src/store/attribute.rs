//! What a manifest records of an attribute.

use serde::{Deserialize, Serialize};

use crate::dtype::EmbeddingDtype;
use crate::value::ValueKind;

/// A column stored beside the rows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attribute {
    /// The name that filters and fields use.
    pub name: String,
    /// `None` while every value has been null.
    #[serde(rename = "type")]
    pub kind: Option<ValueKind>,
    /// The narrowest type in which any of its floats arrived, unless that is f64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) precision: Option<EmbeddingDtype>,
    /// The column that it was first read from, if that had another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) column: Option<String>,
    /// The type that the column was then asked to be read as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) read_as: Option<ValueKind>,
    /// Whether it is `text[]` only because no list has had an item. Such lists are stored alike under both list types.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) no_items: bool,
}

impl Attribute {
    /// One that has no values yet.
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.to_owned(), kind: None, precision: None, column: None, read_as: None, no_items: false }
    }

    /// Its type, as values of type `given` find it.
    pub(crate) fn kind_for(&self, given: Option<ValueKind>) -> Option<ValueKind> {
        given.filter(|given| self.no_items && given.item().is_some()).or(self.kind)
    }

    /// Gives it the type of the values about to be stored, which was `asked` for or else inferred.
    pub(crate) fn set_kind(&mut self, kind: ValueKind, asked: bool) {
        self.no_items = (self.no_items || self.kind.is_none()) && kind == ValueKind::TextList && !asked;
        self.kind = Some(kind);
    }

    pub(crate) fn note_precision(&mut self, precision: Option<EmbeddingDtype>) {
        self.precision = self.precision.into_iter().chain(precision).min_by_key(|dtype| dtype.size());
    }

    /// Without what only an add needs to know.
    pub(crate) fn as_shown(&self) -> Self {
        Self { column: None, read_as: None, no_items: false, ..self.clone() }
    }
}
