//! Streams the values of a column that holds ids or attributes.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field};

use super::compressed::DECODER_BYTES;
use super::node::{Bitmap, Node, is_valid};
use super::schema::{decimal_scale, is_uuid, items_of, scalar_of};
use crate::budget::{MIB, format_size};
use crate::error::{EcpError, Result, invalid};
use crate::formats::array::lists::ITEM_BYTES;
use crate::formats::array::logical::{decimal, uuid};
use crate::formats::array::{MAX_TEXT, PIECE, split};
use crate::formats::file::damaged;
use crate::formats::scalar::Scalar;
use crate::value::{Cell, CellSink, List, Time};

/// Rows that are decoded at once: enough to spread the cost of a read, while their views fit a [`PIECE`] easily.
const DECODED_ROWS: usize = 4096;
/// A dictionary is held whole.
const MAX_DICTIONARY: usize = 256 * MIB;
/// The bytes of a view, and the longest text that lies within them.
const VIEW_BYTES: usize = 16;
const LONGEST_INLINE: usize = 12;

/// The values of a dictionary, with the end of each one's text.
#[derive(Default)]
struct Dictionary {
    origins: Vec<Vec<usize>>,
    values: Vec<(Cell<'static>, usize)>,
    text: String,
}

/// Where a text lies. Buffer 0 is that of the views that have been read.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    buffer: usize,
    at: usize,
    len: usize,
}

/// Reads one column, batch after batch.
pub(super) struct Cells<'a> {
    file: &'a str,
    column: &'a str,
    /// Whether times come as the integers that are stored.
    ticks: bool,
    dictionary: Dictionary,
}

impl<'a> Cells<'a> {
    pub(super) fn new(file: &'a str, column: &'a str, ticks: bool) -> Self {
        Self { file, column, ticks, dictionary: Dictionary::default() }
    }

    fn fault(&self, what: impl std::fmt::Display) -> EcpError {
        invalid!("{}: the column {:?} holds {what}", self.file, self.column)
    }

    pub(super) fn stream(&mut self, field: &Field, node: &Node, rows: Range<usize>, sink: CellSink<'_>) -> Result<()> {
        use DataType::*;
        let size = if let FixedSizeBinary(size) = field.data_type() { *size as usize } else { 1 };
        for rows in split(rows, |start| start + (PIECE / size).clamp(1, DECODED_ROWS)) {
            let valid = node.valid(rows.clone())?;
            match field.data_type() {
                Null => rows.into_iter().try_for_each(|_| sink(Cell::Null)),
                Boolean => {
                    let bits = Bitmap { bytes: node.buffers[0].clone(), first: node.first_bit }.read(rows)?;
                    let cell = |(place, bit)| if is_valid(&valid, place) { Cell::Bool(bit) } else { Cell::Null };
                    bits.iter().enumerate().map(cell).try_for_each(&mut *sink)
                }
                Dictionary(keys, values) => self.looked_up([keys, values], node, rows, &valid, sink),
                Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => {
                    self.texts(field.data_type(), node, rows, &valid, sink)
                }
                list if items_of(list).is_some() => self.lists(list, node, rows, &valid, sink),
                _ => self.fixed(field, node, rows, &valid, sink),
            }?;
        }
        Ok(())
    }

    fn text<'t>(&self, bytes: &'t [u8]) -> Result<Cell<'t>> {
        std::str::from_utf8(bytes).map(Cell::Text).map_err(|_| self.fault("bytes that are not UTF-8 text"))
    }

    fn fixed(
        &self,
        field: &Field,
        node: &Node,
        rows: Range<usize>,
        valid: &Option<BooleanBuffer>,
        sink: CellSink<'_>,
    ) -> Result<()> {
        let (scalar, scale, is_uuid) = (scalar_of(field), decimal_scale(field.data_type()), is_uuid(field));
        let size = match field.data_type() {
            DataType::FixedSizeBinary(size) => *size as usize,
            other => other.primitive_width().ok_or_else(|| self.fault(&scalar))?,
        };
        node.buffers[0].limit("a text value", size as u64, MAX_TEXT)?;
        let (bytes, mut text) = (node.fixed(rows, size)?, String::new());
        for (place, bytes) in bytes.chunks_exact(size).enumerate() {
            let cell = match (&scalar, scale) {
                _ if !is_valid(valid, place) => Some(Cell::Null),
                (_, Some(scale)) => decimal(signed(bytes), scale),
                (Scalar::Time(_), _) if self.ticks => Some(Cell::Int(signed(bytes))),
                (Scalar::Time(tick), _) => {
                    let far =
                        || self.fault(format_args!("a time over 260,000 years away; ask for {}:int", self.column));
                    Some(Cell::Time(Time::from_unix_nanos(signed(bytes) * i128::from(*tick)).ok_or_else(far)?))
                }
                (Scalar::Text, _) if is_uuid => uuid(bytes, &mut text),
                (Scalar::Text, _) => Some(self.text(bytes)?),
                _ => scalar.cell(bytes, &mut text),
            };
            sink(cell.ok_or_else(|| self.fault("a value that is not of its type"))?)?;
        }
        Ok(())
    }

    fn texts(
        &self,
        data_type: &DataType,
        node: &Node,
        rows: Range<usize>,
        valid: &Option<BooleanBuffer>,
        sink: CellSink<'_>,
    ) -> Result<()> {
        let are_views = matches!(data_type, DataType::Utf8View | DataType::BinaryView);
        let views = if are_views { node.fixed(rows.clone(), VIEW_BYTES)? } else { Vec::new() };
        let mut spans: Vec<Span> = if are_views {
            views.as_chunks().0.iter().enumerate().map(|(place, view)| span_of_view(view, place)).collect()
        } else {
            let offsets = node.offsets(data_type, rows)?;
            offsets.windows(2).map(|ends| Span { buffer: 1, at: ends[0], len: ends[1] - ends[0] }).collect()
        };
        for (place, span) in spans.iter_mut().enumerate() {
            if !is_valid(valid, place) || span.len == 0 {
                *span = Span::default();
            }
            node.buffers[0].limit("a text value", span.len as u64, MAX_TEXT)?;
        }
        let group_end = |start: usize| {
            let before = spans[start..].iter().scan(0, |bytes, span| Some(std::mem::replace(bytes, *bytes + span.len)));
            start + before.take_while(|bytes| *bytes < PIECE).count()
        };
        for group in split(0..spans.len(), group_end) {
            let (bytes, starts) = gather(node, &spans[group.clone()])?;
            for (place, start) in group.zip(starts) {
                sink(match spans[place] {
                    _ if !is_valid(valid, place) => Cell::Null,
                    Span { buffer: 0, at, len } => self.text(&views[at..at + len])?,
                    Span { len, .. } => self.text(&bytes[start..start + len])?,
                })?;
            }
        }
        Ok(())
    }

    fn looked_up(
        &mut self,
        [keys, values]: [&DataType; 2],
        node: &Node,
        rows: Range<usize>,
        valid: &Option<BooleanBuffer>,
        sink: CellSink<'_>,
    ) -> Result<()> {
        self.load_dictionary(values, node)?;
        let Dictionary { values, text, .. } = &self.dictionary;
        self.fixed(&Field::new("", keys.clone(), true), node, rows, valid, &mut |key| {
            let Cell::Int(key) = key else { return sink(Cell::Null) };
            let key = usize::try_from(key).ok().filter(|key| *key < values.len());
            let key = key.ok_or_else(|| damaged(self.file, "a key is not in its dictionary"))?;
            sink(match values[key] {
                (Cell::Text(_), end) => Cell::Text(&text[key.checked_sub(1).map_or(0, |last| values[last].1)..end]),
                (other, _) => other,
            })
        })
    }

    /// Decodes the parts of the dictionary of `node` that earlier batches did not have.
    fn load_dictionary(&mut self, data_type: &DataType, node: &Node) -> Result<()> {
        let mut held = std::mem::take(&mut self.dictionary);
        if !held.origins.iter().eq(node.dictionary.iter().map(|part| &part.origin).take(held.origins.len())) {
            held = Dictionary::default();
        }
        let mut inner = Self::new(self.file, self.column, self.ticks);
        for part in &node.dictionary[held.origins.len()..] {
            inner.stream(&Field::new("", data_type.clone(), true), &part.values, 0..part.values.len, &mut |cell| {
                let value = match cell {
                    Cell::Bool(value) => Cell::Bool(value),
                    Cell::Int(value) => Cell::Int(value),
                    Cell::Float(value) => Cell::Float(value),
                    Cell::Time(value) => Cell::Time(value),
                    Cell::Text(text) => {
                        held.text.push_str(text);
                        Cell::Text("")
                    }
                    _ => Cell::Null,
                };
                held.values.push((value, held.text.len()));
                if size_of_val(&held.values[..]) + held.text.len() > MAX_DICTIONARY {
                    let limit = format_size(MAX_DICTIONARY as u64);
                    return Err(self.fault(format_args!("a dictionary of over {limit}; save it as plain values")));
                }
                Ok(())
            })?;
            held.origins.push(part.origin.clone());
        }
        self.dictionary = held;
        Ok(())
    }

    fn lists(
        &mut self,
        data_type: &DataType,
        node: &Node,
        rows: Range<usize>,
        valid: &Option<BooleanBuffer>,
        sink: CellSink<'_>,
    ) -> Result<()> {
        let (count, offsets) = (rows.len(), node.offsets(data_type, rows)?);
        let item = items_of(data_type).ok_or_else(|| self.fault("no lists"))?;
        let (file, column) = (self.file, self.column);
        let (mut place, mut next, mut items, mut bytes) = (0, offsets[0], Vec::new(), 0);
        // Takes the next item, if there is one, and passes on each list that then has all of its own.
        let mut take = |item: Option<Cell<'_>>| {
            bytes += match item {
                Some(Cell::Int(value)) if i64::try_from(value).is_err() => {
                    return Err(invalid!(
                        "{file}: a list of {column:?} holds {value}, which is too large for int[]; save it as text"
                    ));
                }
                Some(Cell::Text(text)) => ITEM_BYTES + text.len() as u64,
                Some(_) => ITEM_BYTES,
                None => 0,
            };
            if bytes > MAX_TEXT {
                return Err(invalid!("{file}: a list of {column:?} takes over {}; shorten it", format_size(MAX_TEXT)));
            }
            next += usize::from(item.is_some());
            items.extend(item.map(Cell::to_value));
            while place < count && offsets[place + 1] == next {
                sink(if is_valid(valid, place) { Cell::List(List::of(&items)) } else { Cell::Null })?;
                items.clear();
                (place, bytes) = (place + 1, 0);
            }
            Ok(())
        };
        take(None)?;
        self.stream(item, &node.children[0], offsets[0]..offsets[count], &mut |item| take(Some(item)))
    }
}

/// The memory that streaming `node` takes, beside a few pieces: its decoders, and its dictionary with room to grow.
pub(super) fn held_bytes(node: &Node) -> usize {
    let decoders = node.buffers.iter().filter(|buffer| buffer.sequential());
    let decoders = decoders.map(|buffer| DECODER_BYTES.min((buffer.len() as usize).saturating_mul(2)));
    let values = node.dictionary.iter().flat_map(|part| {
        let text = part.values.buffers.iter().map(|buffer| buffer.len() as usize);
        text.chain([part.values.len.saturating_mul(size_of::<(Cell<'_>, usize)>())])
    });
    let dictionary = 2 * values.fold(0, usize::saturating_add).min(MAX_DICTIONARY);
    dictionary + decoders.chain(node.children.iter().map(held_bytes)).sum::<usize>()
}

/// A little-endian integer of up to 16 bytes.
fn signed(bytes: &[u8]) -> i128 {
    let sign = bytes.last().map_or(0, |high| i128::from(*high as i8 >> 7));
    bytes.iter().rev().fold(sign, |value, byte| value << 8 | i128::from(*byte))
}

/// A view is a length and then the text, or else its first bytes, its buffer and its offset.
fn span_of_view(view: &[u8; VIEW_BYTES], place: usize) -> Span {
    let [len, _, buffer, at] = bytemuck::cast::<_, [u32; 4]>(*view).map(|word| u32::from_le(word) as usize);
    match len {
        0..=LONGEST_INLINE => Span { buffer: 0, at: place * VIEW_BYTES + 4, len },
        _ => Span { buffer: 1 + buffer, at, len },
    }
}

/// The bytes of `spans`, and where each starts in them. Each buffer is read forwards, and neighbours in one piece.
fn gather(node: &Node, spans: &[Span]) -> Result<(Vec<u8>, Vec<usize>)> {
    let mut order: Vec<usize> = (0..spans.len()).filter(|place| spans[*place].buffer > 0).collect();
    order.sort_unstable_by_key(|place| spans[*place]);
    let (mut runs, mut starts, mut total) = (Vec::<Span>::new(), vec![0; spans.len()], 0);
    for place in order {
        let span = spans[place];
        if !runs.last().is_some_and(|run| run.buffer == span.buffer && span.at <= run.at + run.len) {
            runs.push(Span { len: 0, ..span });
        }
        let last = runs.len() - 1;
        let run = &mut runs[last];
        let (base, len) = (total - run.len, run.len.max(span.at + span.len - run.at));
        (starts[place], run.len, total) = (base + span.at - run.at, len, base + len);
    }
    let (mut bytes, mut filled) = (vec![0; total], 0);
    for Span { buffer, at, len } in runs {
        let buffer = node.buffers.get(buffer).ok_or_else(|| damaged(&node.file, "a text is in no buffer"))?;
        buffer.read_at(at as u64, &mut bytes[filled..filled + len])?;
        filled += len;
    }
    Ok((bytes, starts))
}
