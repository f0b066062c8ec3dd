//! A parsed text file as a container of arrays.

use std::ops::Range;
use std::sync::Arc;

use super::block::{StoredRow, find_column, stored_cells, stored_rows};
use super::fields::value;
use super::parsed::{Parsed, StoredBlock};
use crate::error::{Result, invalid};
use crate::formats::array::{Array, BadRow, Container, Entry, ReadCost, fixed_cells};
use crate::formats::choice::ID_NAMES;
use crate::formats::scalar::Scalar;
use crate::formats::text::spelling::Seen;
use crate::plural::counted;
use crate::value::{Cell, CellSink, ValueKind};

/// The key of the vectors. That of a column is its position.
const VECTORS: usize = usize::MAX;

#[derive(Clone)]
pub(super) struct TextTable {
    pub(super) name: String,
    pub(super) parsed: Arc<Parsed>,
}

impl TextTable {
    fn entry(&self, name: &str, shape: &[usize], scalar: Scalar, key: usize) -> Entry {
        let shape = shape.iter().map(|axis| *axis as u64).collect();
        Entry {
            held: Some((self.parsed.clone(), self.parsed.resident_bytes())),
            ..Entry::new(name, shape, scalar, key)
        }
    }

    fn vectors(&self) -> Option<Entry> {
        let Parsed { rows, dim, vectors, .. } = &*self.parsed;
        Some(self.entry(vectors.as_ref()?, &[*rows, *dim][..if *dim == 0 { 1 } else { 2 }], Scalar::F32, VECTORS))
    }

    fn column(&self, key: usize) -> Entry {
        let (name, shown) = &self.parsed.columns[key];
        // Numbers that only count the rows are no attribute.
        let alias = self.parsed.labels.is_some_and(|labels| labels.name == name && !labels.are_ids);
        Entry { alias, ..self.entry(name, &[self.parsed.rows], shown.scalar(), key) }
    }

    /// Visits `rows`, each with its number.
    fn each_row(&self, rows: Range<usize>, mut visit: impl FnMut(usize, StoredRow<'_>)) -> Result<()> {
        let blocks = &self.parsed.blocks;
        let first = blocks.partition_point(|block| block.first_row + block.rows <= rows.start);
        for block in blocks[first..].iter().take_while(|block| block.first_row < rows.end) {
            let bytes = self.parsed.read(block.at, block.vector_bytes)?;
            let all = (block.first_row..rows.end).zip(stored_rows(&bytes));
            all.skip(rows.start.saturating_sub(block.first_row)).for_each(|(row, stored)| visit(row, stored));
        }
        Ok(())
    }

    fn cells_of(&self, block: &StoredBlock, name: &str) -> Result<Vec<u8>> {
        let directory = block.at + block.vector_bytes as u64;
        let cells = find_column(&self.parsed.read(directory, block.directory_bytes)?, name).unwrap_or_default();
        self.parsed.read(directory + block.directory_bytes as u64 + cells.start, (cells.end - cells.start) as usize)
    }
}

impl Container for TextTable {
    fn name(&self) -> &str {
        &self.name
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let Parsed { rows, others, columns, .. } = &*self.parsed;
        let matrices = others.iter().map(|other| self.entry(&other.name, &[*rows, other.dim], Scalar::F32, VECTORS));
        let columns = (0..columns.len()).filter(|key| others.iter().all(|other| other.name != columns[*key].0));
        Ok(self.vectors().into_iter().chain(matrices).chain(columns.map(|key| self.column(key))).collect())
    }

    fn find(&self, name: &str) -> Option<Entry> {
        let Parsed { asked, vectors, columns, labels, .. } = &*self.parsed;
        let named = |name: &str| columns.iter().position(|(own, _)| own == name);
        if [asked, vectors].iter().any(|own| own.as_deref() == Some(name)) {
            return self.vectors();
        }
        let unnamed = || named(labels.filter(|labels| labels.are_ids && ID_NAMES.contains(&name))?.name);
        // A header may be in any case, as it may in a file of ids.
        let any_case =
            || columns.iter().position(|(own, _)| self.parsed.format == "csv" && own.eq_ignore_ascii_case(name));
        named(name).or_else(unnamed).or_else(any_case).map(|key| self.column(key))
    }

    fn open(&self, _: &Entry) -> Result<Box<dyn Array>> {
        Ok(Box::new(self.clone()))
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        if entry.key == VECTORS {
            return fixed_cells(&self.name, entry, self, sink);
        }
        let (kind, mut items) = (entry.scalar.kind().unwrap_or(ValueKind::Text), Vec::new());
        for block in &self.parsed.blocks {
            let (cells, mut done) = (self.cells_of(block, &entry.name)?, 0);
            for (rows, tag, text) in stored_cells(&cells) {
                (done..rows.start).try_for_each(|_| sink(Cell::Null))?;
                let text = std::str::from_utf8(text).map_err(|_| {
                    let place = self.locate(block.first_row + rows.start).unwrap_or_default();
                    invalid!("{}: {place} is not UTF-8 text; save the file as UTF-8", self.name)
                })?;
                let cell = value(tag, text, kind, &mut items);
                done = rows.end;
                rows.into_iter().try_for_each(|_| sink(cell))?;
            }
            (done..block.rows).try_for_each(|_| sink(Cell::Null))?;
        }
        Ok(())
    }

    fn has_cells_only(&self, entry: &Entry) -> bool {
        entry.key != VECTORS
    }

    fn spelling(&self, entry: &Entry) -> Option<Seen> {
        self.parsed.columns.get(entry.key)?.1.spelling().cloned()
    }

    fn locate(&self, row: usize) -> Option<String> {
        let mut place = None;
        self.each_row(row..row + 1, |_, (line, _)| place = Some(format!("{} {line}", self.parsed.unit))).ok()?;
        place
    }

    fn own_ids(&self) -> Option<String> {
        self.parsed.labels.filter(|labels| labels.are_ids).map(|labels| labels.name.into())
    }

    fn cells_bytes(&self, _: &Entry) -> usize {
        self.parsed.blocks.iter().map(|block| block.column_bytes).max().unwrap_or(0)
    }
}

impl Array for TextTable {
    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        let (dim, unit, first) = (self.parsed.dim, self.parsed.unit, rows.start);
        self.each_row(rows, |row, (line, stored)| {
            let out = &mut out[(row - first) * 4 * dim..][..4 * dim];
            let fault = match stored {
                Ok(values) if values.len() == out.len() => return out.copy_from_slice(values),
                Ok(values) => format!("has {}, not {dim}", counted(values.len() / 4, "value")),
                Err(fault) => String::from_utf8_lossy(fault).into_owned(),
            };
            out.fill(0);
            bad.push(BadRow { row, reason: format!("({unit} {line}) {fault}") });
        })
    }

    fn access(&self) -> ReadCost {
        let scratch = self.parsed.blocks.iter().map(|block| block.vector_bytes).max().unwrap_or(0);
        ReadCost { sequential: false, resident: self.parsed.resident_bytes(), scratch }
    }
}
