//! Gathers the levels and values of a Parquet list column into a list for each row.

use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescriptor;

use super::page::DataPage;
use super::source::PageSource;
use crate::error::{Result, invalid};
use crate::formats::array::MAX_TEXT;
use crate::formats::array::lists::ITEM_BYTES;
use crate::value::{Cell, CellSink, List, Value};

/// Items that are decoded at once, unless one list has more. Each text among them keeps its whole page in memory.
const DECODED_ITEMS: usize = 1024;

/// How many rows to decode at once. The crate decodes a row whole, so the longest is first found from the levels.
pub(super) fn rows_at_once(source: &PageSource, chunk: &ColumnChunkMetaData) -> Result<usize> {
    let (column, mut length, mut longest) = (chunk.column_descr(), 0usize, 1);
    for page in source.pages(chunk)? {
        let page = page.map_err(|cause| source.failure(cause))?;
        if page.is_dictionary_page() {
            continue;
        }
        let measured = DataPage::new(&page, column).and_then(|page| {
            page.segments(column, |segment| {
                length = segment.levels + if segment.starts_row { 0 } else { length };
                longest = longest.max(length);
                Some(true)
            })
        });
        measured.ok_or_else(|| source.bad_page(column))?;
        source.input.limit("a list", longest as u64 * ITEM_BYTES, MAX_TEXT)?;
    }
    Ok((DECODED_ITEMS / longest).max(1))
}

/// The list of the row that is being read.
pub(super) struct RowList<'a> {
    source: &'a PageSource,
    column: &'a ColumnDescriptor,
    items: Vec<Value>,
    bytes: u64,
}

impl<'a> RowList<'a> {
    pub(super) fn new(source: &'a PageSource, column: &'a ColumnDescriptor) -> Self {
        Self { source, column, items: Vec::new(), bytes: 0 }
    }

    /// Takes one level and its value. If it is the `last` of its row, passes the row's list on.
    pub(super) fn push(&mut self, definition: i16, item: Cell<'_>, last: bool, sink: CellSink<'_>) -> Result<()> {
        let holds_items = self.column.repeated_ancestor_def_level();
        if matches!(item, Cell::Int(number) if i64::try_from(number).is_err()) {
            let (file, name) = (self.source.input.name(), &self.column.path().parts()[0]);
            return Err(invalid!(
                "{file}: a list of {name:?} holds {item}, which is too large for int[]; save it as text"
            ));
        }
        if definition >= holds_items {
            self.bytes += ITEM_BYTES + if let Cell::Text(text) = item { text.len() as u64 } else { 0 };
            self.source.input.limit("a list", self.bytes, MAX_TEXT)?;
            self.items.push(item.to_value());
        }
        if last {
            sink(if definition + 1 < holds_items { Cell::Null } else { Cell::List(List::of(&self.items)) })?;
            self.items.clear();
            self.bytes = 0;
        }
        Ok(())
    }
}
