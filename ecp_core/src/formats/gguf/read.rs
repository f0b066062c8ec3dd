//! Reads GGUF, and holds the rules of its header.

use std::ops::Range;

use serde_json::Value as Json;

use super::ggml::{DecodeBlock, TensorType, tensor_type};
use crate::budget::MIB;
use crate::error::{EcpError, Result};
use crate::formats::array::{
    Array, BadRow, Container, Entry, MAX_ARRAYS, MAX_RANK, MAX_TEXT, Metadata, PIECE, ReadCost, fixed_cells,
    not_unicode, several_saves,
};
use crate::formats::file::{FieldReader, InputFile, MAX_HEADER, past_limit};
use crate::formats::json::summarise;
use crate::formats::scalar::Scalar;
use crate::formats::strided::Strided;
use crate::value::{Cell, CellSink};

pub(super) const MAGIC: [u8; 4] = *b"GGUF";
/// Metadata is skipped rather than held, so it may be far larger than other headers.
pub(super) const MAX_METADATA: u64 = 256 * MIB as u64;
/// The format allows no longer key, and tensors have shorter names still.
const MAX_NAME: u64 = 1 << 16;
/// Longer text in the metadata, such as a whole tokenizer, is only described.
const LONGEST_SHOWN: u64 = 1 << 16;
/// A generous bound on the memory that one key or tensor takes once it is listed.
const LISTED_BYTES: usize = 512;
/// Lists in lists are skipped by recursion, so their depth is bounded.
const MAX_NESTING: usize = 16;
pub(super) const STRING: u32 = 8;
pub(super) const ARRAY: u32 = 9;
pub(crate) const ALIGNMENT_KEY: &str = "general.alignment";
pub(super) const DEFAULT_ALIGNMENT: u64 = 32;

/// The metadata type with this number, unless that is an array or unknown.
pub(super) fn value_type(number: u32) -> Option<Scalar> {
    Some(match number {
        0 | 2 | 4 => Scalar::UInt(1 << (number / 2)),
        1 | 3 | 5 => Scalar::Int(1 << (number / 2)),
        6 => Scalar::F32,
        7 => Scalar::Bool,
        STRING => Scalar::Text,
        10 => Scalar::UInt(8),
        11 => Scalar::Int(8),
        12 => Scalar::F64,
        _ => return None,
    })
}

/// One key of the metadata.
pub(super) struct MetadataKey {
    pub(super) key: String,
    /// The bytes of the key and the value.
    pub(super) span: Range<u64>,
    /// Where the value's type is.
    typed_at: u64,
}

/// A tensor, or a list in the metadata, which can serve as a column.
struct PlacedArray {
    entry: Entry,
    at: u64,
    kind: Option<TensorType>,
}

pub(super) struct Gguf {
    pub(super) input: InputFile,
    pub(super) fields: Vec<MetadataKey>,
    /// The bytes of the table of tensors.
    pub(super) table: Range<u64>,
    pub(super) tensors: usize,
    pub(super) alignment: u64,
    arrays: Vec<PlacedArray>,
}

impl Gguf {
    pub(super) fn parse(input: InputFile) -> Result<Self> {
        let mut header = HeaderReader { cursor: FieldReader::new(&input, 4), names: 0 };
        match header.cursor.uint(4)? {
            2 | 3 => {}
            version => {
                let what = if version.trailing_zeros() >= 24 {
                    "big-endian GGUF".into()
                } else {
                    format!("GGUF version {version}")
                };
                return Err(EcpError::Unsupported(format!(
                    "{}: {what} is not read; convert it to little-endian version 3",
                    input.name()
                )));
            }
        }
        let (tensors, keys) = (header.count("tensors")?, header.count("metadata keys")?);
        let mut file =
            Self { input, fields: Vec::new(), table: 0..0, tensors, alignment: DEFAULT_ALIGNMENT, arrays: Vec::new() };
        (0..keys).try_for_each(|_| file.read_field(&mut header))?;
        let (lists, table_start) = (file.arrays.len(), header.cursor.position());
        (0..tensors).try_for_each(|_| file.read_tensor(&mut header))?;
        file.table = table_start..header.cursor.position();
        let mut end = file.table.end;
        for PlacedArray { entry, at, kind } in &mut file.arrays[lists..] {
            *at = at.saturating_add(file.table.end.next_multiple_of(file.alignment));
            entry.checked_bytes(file.input.name())?;
            let Some(kind) = kind else { continue };
            if !entry.shape.last().unwrap_or(&1).is_multiple_of(kind.values) {
                return Err(file.input.damaged(format_args!("{entry} is not made of blocks of {}", kind.values)));
            }
            let len = (entry.rows() * entry.width()) as u64 / kind.values * kind.bytes;
            file.input.require(*at, len)?;
            end = end.max(*at + len);
        }
        let starts_again = |at| file.input.array_at(at).is_ok_and(|next| next == MAGIC);
        if starts_again(end) || starts_again(end.next_multiple_of(file.alignment)) {
            return Err(several_saves(file.input.name()));
        }
        file.arrays.rotate_left(lists);
        file.arrays.iter_mut().enumerate().for_each(|(key, stored)| stored.entry.key = key);
        Ok(file)
    }

    fn read_field(&mut self, header: &mut HeaderReader) -> Result<()> {
        let start = header.cursor.position();
        let (key, typed_at) = (header.name()?, header.cursor.position());
        let kind = header.cursor.uint(4)? as u32;
        if key == ALIGNMENT_KEY {
            self.alignment = u32::from_le_bytes(self.input.array_at(typed_at + 4)?).into();
            if kind != 4 || !self.alignment.is_power_of_two() {
                return Err(self.input.damaged(format_args!("{key} is not a u32 power of two")));
            }
        }
        if let Some((scalar, len)) = header.skip_value(kind, 0)? {
            self.arrays.push(PlacedArray {
                entry: Entry::new(&key, vec![len], scalar, 0),
                at: typed_at + 16,
                kind: None,
            });
        }
        self.fields.push(MetadataKey { key, span: start..header.cursor.position(), typed_at });
        Ok(())
    }

    fn read_tensor(&mut self, header: &mut HeaderReader) -> Result<()> {
        let (name, rank) = (header.name()?, header.cursor.uint(4)?);
        if rank > MAX_RANK as u64 {
            return Err(past_limit(self.input.name(), format_args!("{name:?} has {rank} axes"), MAX_RANK));
        }
        header.names += 8 * rank;
        let mut shape = (0..rank).map(|_| header.cursor.uint(8)).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let (number, at) = (header.cursor.uint(4)? as u32, header.cursor.uint(8)?);
        let kind = tensor_type(number);
        let scalar =
            kind.as_ref().map_or_else(|| Scalar::Other(format!("unknown type {number}")), |kind| kind.scalar.clone());
        self.arrays.push(PlacedArray { entry: Entry::new(name, shape, scalar, 0), at, kind });
        Ok(())
    }
}

struct HeaderReader {
    cursor: FieldReader,
    /// Bytes of the names and shapes that are held.
    names: u64,
}

impl HeaderReader {
    fn count(&mut self, what: &str) -> Result<usize> {
        let count = self.cursor.uint(8)?;
        self.cursor.input().require(self.cursor.position(), count.saturating_mul(13))?;
        match count as usize {
            count @ ..=MAX_ARRAYS => Ok(count),
            _ => Err(past_limit(self.cursor.input().name(), format_args!("it lists {count} {what}"), MAX_ARRAYS)),
        }
    }

    fn name(&mut self) -> Result<String> {
        let len = self.cursor.uint(8)?;
        let name = self.cursor.bytes("a name", len, MAX_NAME)?;
        self.names += len;
        self.cursor.input().limit("the list of names", self.names, MAX_HEADER)?;
        Ok(String::from_utf8_lossy(&name).into_owned())
    }

    /// Checks that `len` more bytes of metadata can be there.
    fn expect(&self, len: u64) -> Result<()> {
        self.cursor.input().require(self.cursor.position(), len)?;
        self.cursor.input().limit("the GGUF metadata", self.cursor.position() + len, MAX_METADATA)
    }

    /// Moves past a value. If it is a flat list, returns its type and length.
    fn skip_value(&mut self, kind: u32, depth: usize) -> Result<Option<(Scalar, u64)>> {
        if kind != ARRAY {
            return self.skip_values(kind, 1).map(|_| None);
        }
        if depth == MAX_NESTING {
            return Err(past_limit(self.cursor.input().name(), "lists are nested too deeply", MAX_NESTING));
        }
        let (kind, len) = (self.cursor.uint(4)? as u32, self.cursor.uint(8)?);
        if kind != ARRAY {
            return self.skip_values(kind, len).map(|scalar| Some((scalar, len)));
        }
        self.expect(len.saturating_mul(12))?;
        (0..len).try_for_each(|_| self.skip_value(ARRAY, depth + 1).map(drop)).map(|()| None)
    }

    fn skip_values(&mut self, kind: u32, count: u64) -> Result<Scalar> {
        let unknown = || self.cursor.input().damaged(format_args!("its metadata has the unknown type {kind}"));
        let scalar = value_type(kind).ok_or_else(unknown)?;
        self.expect(count.saturating_mul(if kind == STRING { 8 } else { scalar.size() as u64 }))?;
        for _ in 0..if kind == STRING { count } else { 0 } {
            let len = self.cursor.uint(8)?;
            self.expect(len)?;
            self.cursor.skip(len)?;
        }
        self.cursor.skip(count * scalar.size() as u64).map(|()| scalar)
    }
}

/// A value as it is shown. Nested lists, long lists and long text are only described.
fn show(cursor: &mut FieldReader, kind: u32) -> Result<Json> {
    Ok(match value_type(kind) {
        None => {
            let (kind, len) = (cursor.uint(4)? as u32, cursor.uint(8)?);
            match value_type(kind).map(|scalar| summarise(len, &scalar)) {
                None => format!("<{len} lists>").into(),
                Some(Some(summary)) => summary,
                Some(None) => (0..len).map(|_| show(cursor, kind)).collect::<Result<_>>()?,
            }
        }
        Some(Scalar::Text) => match cursor.uint(8)? {
            len @ ..=LONGEST_SHOWN => String::from_utf8_lossy(&cursor.bytes("text", len, len)?).into(),
            len => cursor.skip(len).map(|()| format!("<{len} bytes of text>").into())?,
        },
        Some(scalar) => {
            match scalar.cell(&cursor.uint(scalar.size())?.to_le_bytes()[..scalar.size()], &mut String::new()) {
                Some(Cell::Bool(value)) => value.into(),
                Some(Cell::Int(value)) => u64::try_from(value).map_or((value as i64).into(), Json::from),
                Some(Cell::Float(value)) => value.into(),
                _ => Json::Null,
            }
        }
    })
}

impl Container for Gguf {
    fn name(&self) -> &str {
        self.input.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        Ok(self.arrays.iter().map(|stored| stored.entry.clone()).collect())
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        let PlacedArray { at, kind, .. } = &self.arrays[entry.key];
        let Some(TensorType { values, bytes, decoder: Some(decoder), .. }) = *kind else {
            return Ok(Box::new(Strided::packed(&self.input, *at, entry, false)?));
        };
        let data = self.input.window(*at, (entry.rows() * entry.width()) as u64 / values * bytes)?;
        Ok(Box::new(Quantised { data, width: entry.width(), values: values as usize, bytes: bytes as usize, decoder }))
    }

    fn header_bytes(&self) -> usize {
        LISTED_BYTES * (self.arrays.len() + self.fields.len())
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        if entry.scalar != Scalar::Text {
            return fixed_cells(self.name(), entry, self.open(entry)?.as_ref(), sink);
        }
        let mut cursor = FieldReader::new(&self.input, self.arrays[entry.key].at);
        (0..entry.rows()).try_for_each(|row| {
            let len = cursor.uint(8)?;
            let text = cursor.bytes("a text value", len, MAX_TEXT)?;
            sink(Cell::Text(std::str::from_utf8(&text).map_err(|_| not_unicode(self.name(), entry, row))?))
        })
    }

    fn metadata(&self) -> Metadata {
        let mut cursor = FieldReader::new(&self.input, 0);
        let mut value = |field: &MetadataKey| {
            cursor.seek(field.typed_at)?;
            let kind = cursor.uint(4)? as u32;
            show(&mut cursor, kind)
        };
        self.fields.iter().map(|field| (field.key.clone(), value(field).unwrap_or_default())).collect()
    }
}

/// A tensor of blocks of `values` values in `bytes` bytes.
struct Quantised {
    data: InputFile,
    width: usize,
    values: usize,
    bytes: usize,
    decoder: DecodeBlock,
}

impl Array for Quantised {
    fn read(&self, rows: Range<usize>, mut out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        // A row of a 1-D tensor is one value, so a read can start and end inside a block.
        let (first, end) = (rows.start * self.width, rows.end * self.width);
        let (blocks, step) = (first / self.values..end.div_ceil(self.values), PIECE / self.bytes);
        let (mut floats, mut skip) = (vec![0f32; self.values], first % self.values);
        for block in blocks.clone().step_by(step) {
            let stored =
                self.data.vec_at((block * self.bytes) as u64, (step.min(blocks.end - block) * self.bytes) as u64)?;
            for stored in stored.chunks_exact(self.bytes) {
                (self.decoder)(stored, &mut floats);
                let decoded: &[u8] = bytemuck::cast_slice(&floats[std::mem::take(&mut skip)..]);
                let (part, rest) = out.split_at_mut(decoded.len().min(out.len()));
                part.copy_from_slice(&decoded[..part.len()]);
                out = rest;
            }
        }
        Ok(())
    }

    fn access(&self) -> ReadCost {
        ReadCost { scratch: PIECE + 4 * self.values, ..ReadCost::default() }
    }
}
