//! Collects batches of rows whose number is not known in advance.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use super::row_source::{BATCH_BYTES, RowSource, SourceRows, batches, read_converted};
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::BadRow;
use crate::source::{Column, ColumnSpill, EmbeddingsSource, SpooledColumn};
use crate::storage::Spill;

/// Holds rows, ids and attributes on disk as they are produced, so that a model's output can be indexed without a file of the caller's.
///
/// Pass it where an [`Input`](crate::Input) is wanted. Its files have no names, and are gone when it is dropped.
pub struct Spool {
    file: Spill,
    rows: usize,
    /// Those of the first batch.
    format: Option<(usize, EmbeddingDtype)>,
    pub(super) holds_booleans: bool,
    bad: Vec<BadRow>,
    cells: ColumnSpill,
    ids: Option<SpooledColumn>,
    attributes: Vec<(String, SpooledColumn)>,
    /// The place of each attribute, by name.
    places: HashMap<String, usize>,
}

impl Spool {
    /// Keeps the rows in `folder`, which needs room for them all.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        let (file, cells) = (Spill::in_folder(folder.as_ref())?, ColumnSpill::in_folder(folder.as_ref())?);
        let (bad, attributes, places) = Default::default();
        Ok(Self { file, rows: 0, format: None, holds_booleans: false, bad, cells, ids: None, attributes, places })
    }

    /// Appends a batch, which must have the dimension and the type of the first.
    pub fn push(&mut self, batch: &EmbeddingsSource<'_>) -> Result<()> {
        let row_source = SourceRows::new(batch, None)?;
        let (found, (dim, dtype)) = (
            (row_source.dim(), row_source.dtype()),
            *self.format.get_or_insert((row_source.dim(), row_source.dtype())),
        );
        if found != (dim, dtype) {
            let (first_row, (found_dim, found_dtype)) = (self.rows, found);
            return Err(invalid!(
                "the batch from row {first_row} has {found_dim} dimensions of {found_dtype}, but earlier ones have {dim} of {dtype}"
            ));
        }
        self.holds_booleans |= batch.holds_booleans();
        let (mut buffer, mut bad) = (Vec::new(), Vec::new());
        for rows in batches(&row_source, 0..row_source.rows(), BATCH_BYTES / row_source.row_bytes()) {
            buffer.resize(rows.len() * row_source.row_bytes(), 0);
            row_source.read(rows.clone(), &mut buffer, &mut bad)?;
            self.file.write_at(((self.rows + rows.start) * row_source.row_bytes()) as u64, &buffer)?;
        }
        self.bad.extend(bad.into_iter().map(|bad| BadRow { row: self.rows + bad.row, ..bad }));
        self.rows += row_source.rows();
        Ok(())
    }

    /// Appends ids. In the end there must be one for each row, or none at all.
    pub fn push_ids(&mut self, ids: impl Into<Column>) -> Result<()> {
        self.column(None).extend(&ids.into())
    }

    /// Appends values of an attribute. In the end there must be one for each row.
    pub fn push_attribute(&mut self, name: &str, values: impl Into<Column>) -> Result<()> {
        self.column(Some(name)).extend(&values.into())
    }

    /// The values so far of an attribute, or else the ids.
    fn column(&mut self, attribute: Option<&str>) -> &mut SpooledColumn {
        let new = |name: String| SpooledColumn::new(self.cells.clone(), name);
        let Some(name) = attribute else { return self.ids.get_or_insert_with(|| new("the ids of the batches".into())) };
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            self.attributes.push((name.to_owned(), new(format!("the attribute {name:?} of the batches"))));
            *self.places.entry(name.to_owned()).or_insert(self.attributes.len() - 1)
        });
        &mut self.attributes[place].1
    }

    /// The ids, and the attributes with their names.
    pub(super) fn columns(&self) -> (Option<Column>, Vec<(String, Column)>) {
        let attributes = self.attributes.iter().map(|(name, values)| (name.clone(), values.column()));
        (self.ids.as_ref().map(SpooledColumn::column), attributes.collect())
    }

    /// Rows held.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn row_source(&self, store: Option<EmbeddingDtype>) -> Result<Box<dyn RowSource + '_>> {
        let (dim, native) = self.format.ok_or_else(|| invalid!("there were no batches, and so no rows to index"))?;
        Ok(Box::new(Spooled { spool: self, dim, native, store: store.unwrap_or(native) }))
    }
}

impl fmt::Debug for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spool").field("rows", &self.rows).finish_non_exhaustive()
    }
}

struct Spooled<'a> {
    spool: &'a Spool,
    dim: usize,
    native: EmbeddingDtype,
    store: EmbeddingDtype,
}

impl RowSource for Spooled<'_> {
    fn name(&self) -> &str {
        "the batches"
    }

    fn rows(&self) -> usize {
        self.spool.rows
    }

    fn dim(&self) -> usize {
        self.dim
    }

    fn dtype(&self) -> EmbeddingDtype {
        self.store
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        bad.extend(self.spool.bad.iter().filter(|bad| rows.contains(&bad.row)).cloned());
        let offset = (rows.start * self.dim * self.native.size()) as u64;
        read_converted((self.native, self.store, self.dim), rows.start, out, bad, |out, _| {
            self.spool.file.read_at(offset, out)
        })
    }

    fn access(&self, rows: usize) -> crate::formats::ReadCost {
        let resident =
            (1 + self.spool.attributes.len()) * SpooledColumn::RESIDENT_BYTES + size_of_val(&*self.spool.bad);
        crate::formats::ReadCost { scratch: rows * self.dim * self.native.size(), resident, ..Default::default() }
    }
}
