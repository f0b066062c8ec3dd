//! The rows that one chunk of text gave, in the form in which they wait in a scratch file.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::candidates::Candidate;
use super::chunks::{Chunk, Framing};
use super::fields::{Shown, Tag};
use super::sums::Sums;
use super::vector::Fault;

/// How a file is to be read, as its first records show.
pub(super) struct Layout {
    pub(super) format: &'static str,
    pub(super) framing: Framing,
    /// The bytes of its titles and header.
    pub(super) header: usize,
    /// The name of the vectors that are read, if any are.
    pub(super) vectors: Option<String>,
    /// The fields that could as well have been the vectors.
    pub(super) others: Vec<Candidate>,
    /// The dimension, if the file states it. Otherwise it is that of most rows.
    pub(super) dim: Option<usize>,
    /// The number of rows, if the file states it.
    pub(super) promised: Option<u64>,
    /// The column that labels the rows, if the file gives it no name.
    pub(super) labels: Option<Labels>,
    pub(super) parse: Box<Parse>,
}

type Parse = dyn Fn(&Chunk, &mut Block) + Send + Sync;

#[derive(Debug, Clone, Copy)]
pub(super) struct Labels {
    pub(super) name: &'static str,
    /// Whether they are the ids without being asked for.
    pub(super) are_ids: bool,
}

impl Layout {
    pub(super) fn new(
        format: &'static str,
        framing: Framing,
        parse: impl Fn(&Chunk, &mut Block) + Send + Sync + 'static,
    ) -> Self {
        let (vectors, others, parse) = (Some(String::new()), Vec::new(), Box::new(parse));
        Self { format, framing, header: 0, vectors, others, dim: None, promised: None, labels: None, parse }
    }
}

/// Both the rows and each column are a run of items: a number, a tag, a length in 32 bits, and that many bytes.
///
/// A row's number is its line, its tag says whether it is bad, and its bytes are its values or its fault. A cell's number
/// is the range of rows that share it. Rows that have no cell are null.
#[derive(Default)]
pub(super) struct Block {
    pub(super) rows: usize,
    /// How many of the last rows are blank. They are no rows unless others follow.
    pub(super) blank: usize,
    pub(super) vectors: Vec<u8>,
    pub(super) columns: Vec<BlockColumn>,
    places: HashMap<String, usize>,
    /// For each length, the number of vectors and the line of the first.
    pub(super) lengths: BTreeMap<usize, (u64, u64)>,
    pub(super) first_fault: Option<(u64, Fault)>,
    pub(super) sums: Sums,
}

pub(super) struct BlockColumn {
    pub(super) name: String,
    pub(super) cells: Vec<u8>,
    pub(super) shown: Shown,
    filled: usize,
}

fn push_item(out: &mut Vec<u8>, number: u64, tag: u8, bytes: &[u8]) {
    out.extend(number.to_le_bytes());
    out.push(tag);
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn items(mut bytes: &[u8]) -> impl Iterator<Item = (u64, u8, &[u8])> {
    std::iter::from_fn(move || {
        let (number, rest) = bytes.split_first_chunk()?;
        let (tag, rest) = rest.split_first()?;
        let (len, rest) = rest.split_first_chunk()?;
        let item;
        (item, bytes) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        Some((u64::from_le_bytes(*number), *tag, item))
    })
}

impl Block {
    /// Adds a row, and returns its number within the block unless it is bad. A bad row gets no cells, so that it has no
    /// say in the type of a column.
    pub(super) fn push(&mut self, line: u64, vector: Result<&[f32], Fault>) -> Option<usize> {
        (self.rows, self.blank) = (self.rows + 1, 0);
        match vector {
            Ok(values) => {
                push_item(&mut self.vectors, line, 0, bytemuck::cast_slice(values));
                self.lengths.entry(values.len()).or_insert((0, line)).0 += 1;
                Some(self.rows - 1)
            }
            Err(fault) => {
                push_item(&mut self.vectors, line, 1, fault.as_bytes());
                self.first_fault.get_or_insert((line, fault));
                None
            }
        }
    }

    pub(super) fn push_blank(&mut self, line: u64) {
        push_item(&mut self.vectors, line, 1, b"is empty");
        (self.rows, self.blank) = (self.rows + 1, self.blank + 1);
    }

    /// Gives `rows` a cell in the column `name`, unless they have one.
    pub(super) fn set(&mut self, name: &str, rows: Range<usize>, tag: Tag, text: &[u8]) {
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            self.columns.push(BlockColumn { name: name.into(), cells: Vec::new(), shown: Shown::default(), filled: 0 });
            *self.places.entry(name.into()).or_insert(self.columns.len() - 1)
        });
        let column = &mut self.columns[place];
        if tag != Tag::Null && rows.start >= column.filled {
            column.shown.add(tag, text);
            push_item(&mut column.cells, (rows.start as u64) << 32 | rows.end as u64, tag as u8, text);
            column.filled = rows.end;
        }
    }

    /// Each column's name, with the length of its cells, which are stored in this order.
    pub(super) fn directory(&self) -> Vec<u8> {
        let mut directory = Vec::new();
        for column in &self.columns {
            push_item(&mut directory, column.cells.len() as u64, 0, column.name.as_bytes());
        }
        directory
    }
}

/// Where the cells of the column `name` lie after a [`directory`](Block::directory).
pub(super) fn find_column(directory: &[u8], name: &str) -> Option<Range<u64>> {
    let mut end = 0;
    items(directory).find_map(|(len, _, own)| {
        end += len;
        (own == name.as_bytes()).then_some(end - len..end)
    })
}

/// The line of a row, with its values or its fault.
pub(super) type StoredRow<'b> = (u64, Result<&'b [u8], &'b [u8]>);

pub(super) fn stored_rows(vectors: &[u8]) -> impl Iterator<Item = StoredRow<'_>> {
    items(vectors).map(|(line, bad, bytes)| (line, if bad == 0 { Ok(bytes) } else { Err(bytes) }))
}

pub(super) fn stored_cells(cells: &[u8]) -> impl Iterator<Item = (Range<usize>, Tag, &[u8])> {
    items(cells).map(|(rows, tag, text)| {
        ((rows >> 32) as usize..rows as u32 as usize, Tag::from_repr(tag).unwrap_or(Tag::Null), text)
    })
}
