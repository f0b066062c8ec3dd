//! Finds the record batches of an Arrow IPC file or stream, and the buffers of their columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::{CompressionType, Message, MetadataVersion, RecordBatch, root_as_footer, root_as_message};
use arrow_schema::{DataType, Field, Fields, Schema, UnionMode};

use super::compressed::decompressed;
use super::node::{Batches, Bitmap, DictionaryPart, Node};
use crate::budget::MIB;
use crate::error::{EcpError, Result, invalid};
use crate::formats::array::several_saves;
use crate::formats::file::{InputFile, MAX_HEADER};

const MAGIC: &[u8; 6] = b"ARROW1";
/// What stands before the length of each message.
const CONTINUATION: u32 = u32::MAX;
/// The footer is held whole. This much lists over two million batches.
const MAX_FOOTER: u64 = 64 * MIB as u64;
/// What may lie between the last message and the footer: the stream's end mark, and padding to 64 bytes.
const MOST_PADDING: u64 = 8 + 64;
/// More than any file holds, and few enough that no count of values overflows.
const MAX_ROWS: usize = 1 << 48;

pub(super) struct Ipc {
    input: InputFile,
    name: Arc<str>,
    pub(super) schema: Schema,
    /// The offset of each batch's message.
    batches: Vec<u64>,
    /// The row at which each batch ends.
    pub(super) ends: Vec<usize>,
    /// The parts of each dictionary in order, each with the count of batches before it and whether it extends the last.
    dictionaries: HashMap<i64, Vec<(usize, bool, DictionaryPart)>>,
    codec: Option<CompressionType>,
}

/// The bytes of a message's header, and the offset of its body.
struct Header(Vec<u8>, u64);

impl Header {
    /// `None` at the mark that ends a stream.
    fn read(input: &InputFile, at: u64) -> Result<Option<Self>> {
        let word = |at: u64| input.array_at(at).map(u32::from_le_bytes);
        let at = if word(at)? == CONTINUATION { at + 4 } else { at };
        let len = u64::from(word(at)?);
        input.require(at + 4, len)?;
        input.limit("the header of an Arrow message", len, MAX_HEADER)?;
        Ok((len > 0).then_some(Self(input.vec_at(at + 4, len)?, at + 4 + len)))
    }

    fn required(input: &InputFile, at: u64) -> Result<Self> {
        Self::read(input, at)?.ok_or_else(|| input.damaged("an Arrow message is missing"))
    }

    /// The message and its body.
    fn parse(&self, input: &InputFile) -> Result<(Message<'_>, InputFile)> {
        let message = root_as_message(&self.0).map_err(|_| input.damaged("an Arrow message does not parse"))?;
        Ok((message, input.window(self.1, message.bodyLength() as u64)?))
    }
}

impl Ipc {
    pub(super) fn parse(input: InputFile) -> Result<Self> {
        match &input.array_at(0)? {
            b"ARRO" => Self::of_file(input),
            b"FEA1" => Err(EcpError::Unsupported(format!("{}: is Feather 1; save it with version=2", input.name()))),
            _ => Self::of_stream(input),
        }
    }

    fn empty(input: &InputFile, schema: Option<arrow_ipc::Schema<'_>>) -> Result<Self> {
        let (name, schema) = (input.name(), schema.ok_or_else(|| input.damaged("it has no Arrow schema"))?);
        if schema.endianness() != arrow_ipc::Endianness::Little {
            return Err(EcpError::Unsupported(format!("{name}: is big-endian Arrow; save it as Parquet")));
        }
        Ok(Self {
            input: input.clone(),
            name: name.into(),
            schema: try_fb_to_schema(schema).map_err(|cause| input.damaged(cause))?,
            batches: Vec::new(),
            ends: Vec::new(),
            dictionaries: HashMap::new(),
            codec: None,
        })
    }

    fn of_file(input: InputFile) -> Result<Self> {
        let end = input.len().saturating_sub(4 + MAGIC.len() as u64);
        if input.array_at(end + 4)? != *MAGIC {
            return Err(input.cut_short("its Arrow footer is missing"));
        }
        let len = u64::from(u32::from_le_bytes(input.array_at(end)?));
        input.limit("the Arrow footer", len, MAX_FOOTER)?;
        let footer = input.vec_at(end.saturating_sub(len), len)?;
        let footer = root_as_footer(&footer).map_err(|_| input.damaged("its Arrow footer does not parse"))?;
        let (mut ipc, mut last) = (Self::empty(&input, footer.schema())?, None);
        for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
            let at = block.offset() as u64;
            last = last.max(Some(ipc.note(at, &Header::required(&input, at)?)?));
        }
        // In files that were joined, the last footer gives the rows of the first file, which end long before it.
        if last.is_some_and(|last| end > last + len + MOST_PADDING) {
            return Err(several_saves(input.name()));
        }
        Ok(ipc)
    }

    fn of_stream(input: InputFile) -> Result<Self> {
        let first = Header::required(&input, 0)?;
        let (mut ipc, mut at) = (Self::empty(&input, first.parse(&input)?.0.header_as_schema())?, first.1);
        loop {
            // A writer that dies between two batches leaves no other sign.
            if at == input.len() {
                return Err(invalid!(
                    "{}: the Arrow stream has no end mark, so it may be cut short; close its writer, and try again",
                    input.name()
                ));
            }
            match Header::read(&input, at)? {
                Some(header) => at = ipc.note(at, &header)?,
                None if input.len() > at + 8 => return Err(several_saves(input.name())),
                None => return Ok(ipc),
            }
        }
    }

    /// Takes in the message at `at`, and returns where it ends.
    fn note(&mut self, at: u64, header: &Header) -> Result<u64> {
        let (message, body) = header.parse(&self.input)?;
        if let Some(batch) = message.header_as_record_batch() {
            let (rows, before) = (batch.length() as usize, self.ends.last().copied().unwrap_or(0));
            let fits = batch.compression().is_some() || body.len() == 0 || rows as u64 / 8 <= body.len();
            if !fits || before.saturating_add(rows) >= MAX_ROWS {
                return Err(self.input.damaged("its row counts are impossible"));
            } else if rows > 0 {
                self.codec = self.codec.or(batch.compression().map(|compression| compression.codec()));
                self.batches.push(at);
                self.ends.push(before + rows);
            }
        } else if let Some(dictionary) = message.header_as_dictionary_batch() {
            let found = value_type(self.schema.fields(), dictionary.id()).zip(dictionary.data());
            let (data_type, batch) = found.ok_or_else(|| self.input.damaged("a dictionary belongs to no column"))?;
            let field = Field::new("", data_type, true);
            let values = Walk::new(self, &message, batch, &body, 0).node(&field, true)?.into();
            let part = (self.batches.len(), dictionary.isDelta(), DictionaryPart { origin: vec![at as usize], values });
            self.dictionaries.entry(dictionary.id()).or_default().push(part);
        } else {
            return Err(self.input.damaged("an Arrow message holds no rows"));
        }
        Ok(header.1 + body.len())
    }

    /// The parts of a dictionary that are in force for `batch`.
    fn dictionary(&self, id: i64, batch: usize) -> Vec<DictionaryPart> {
        let all = self.dictionaries.get(&id).map_or(&[][..], Vec::as_slice);
        let earlier = &all[..all.partition_point(|(before, ..)| *before <= batch)];
        let first = earlier.iter().rposition(|(_, is_delta, _)| !is_delta).unwrap_or(0);
        earlier[first..].iter().map(|(.., part)| part.clone()).collect()
    }
}

impl Batches for Ipc {
    fn column(&self, batch: usize, field: usize) -> Result<Node> {
        let header = Header::required(&self.input, self.batches[batch])?;
        let (message, body) = header.parse(&self.input)?;
        let listed = message.header_as_record_batch().ok_or_else(|| self.input.damaged("a record batch is missing"))?;
        let (mut walk, fields) = (Walk::new(self, &message, listed, &body, batch), self.schema.fields());
        fields[..field].iter().try_for_each(|earlier| walk.node(earlier, false).map(drop))?;
        walk.node(&fields[field], true)
    }

    fn resident_bytes(&self) -> usize {
        /// A batch's entries in the lists of offsets and ends, with their room to grow, and a dictionary's node.
        const BATCH_BYTES: usize = 48;
        const PART_BYTES: usize = 512;
        BATCH_BYTES * self.batches.len() + PART_BYTES * self.dictionaries.values().map(Vec::len).sum::<usize>()
    }

    fn compression(&self) -> Option<&'static str> {
        self.codec.map(|codec| if codec == CompressionType::ZSTD { "zstd" } else { "lz4" })
    }
}

#[expect(deprecated, reason = "nothing else ties a field that the crate has parsed to its dictionary")]
fn dictionary_id(field: &Field) -> Option<i64> {
    field.dict_id()
}

/// The type of the values of the dictionary `id`.
fn value_type(fields: &Fields, id: i64) -> Option<DataType> {
    fields.iter().find_map(|field| match field.data_type() {
        DataType::Dictionary(_, values) if dictionary_id(field) == Some(id) => Some((**values).clone()),
        DataType::Dictionary(_, values) => value_type(&children(values), id),
        other => value_type(&children(other), id),
    })
}

fn children(data_type: &DataType) -> Fields {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => [item.clone()].into(),
        FixedSizeList(item, _) | Map(item, _) => [item.clone()].into(),
        RunEndEncoded(ends, values) => [ends.clone(), values.clone()].into(),
        Struct(fields) => fields.clone(),
        Union(fields, _) => fields.iter().map(|(_, field)| field.clone()).collect(),
        _ => Fields::empty(),
    }
}

/// Goes through the flat lists in which a batch describes its fields, depth first.
struct Walk<'a> {
    ipc: &'a Ipc,
    version: MetadataVersion,
    listed: RecordBatch<'a>,
    body: &'a InputFile,
    batch: usize,
    /// How many of each have been passed.
    nodes: usize,
    buffers: usize,
    views: usize,
}

impl<'a> Walk<'a> {
    fn new(ipc: &'a Ipc, message: &Message<'_>, listed: RecordBatch<'a>, body: &'a InputFile, batch: usize) -> Self {
        Self { ipc, version: message.version(), listed, body, batch, nodes: 0, buffers: 0, views: 0 }
    }

    fn mismatch(&self) -> EcpError {
        self.body.damaged("a record batch does not match the schema")
    }

    /// Whether a field of this type has a validity buffer, and how many buffers follow that.
    fn layout(&mut self, data_type: &DataType) -> Result<(bool, usize)> {
        use DataType::*;
        Ok(match data_type {
            Null | RunEndEncoded(..) => (false, 0),
            Struct(_) | FixedSizeList(..) => (true, 0),
            Utf8 | LargeUtf8 | Binary | LargeBinary | ListView(_) | LargeListView(_) => (true, 2),
            Union(_, mode) => (self.version < MetadataVersion::V5, if *mode == UnionMode::Dense { 2 } else { 1 }),
            Utf8View | BinaryView => {
                let counts = self.listed.variadicBufferCounts().filter(|counts| self.views < counts.len());
                let count = counts.and_then(|counts| u32::try_from(counts.get(self.views)).ok());
                self.views += 1;
                (true, 1 + count.ok_or_else(|| self.mismatch())? as usize)
            }
            _ => (true, 1),
        })
    }

    /// The next column. Unless it is `wanted`, it is only passed, and has no buffers.
    fn node(&mut self, field: &Field, wanted: bool) -> Result<Node> {
        let (has_validity, count) = self.layout(field.data_type())?;
        let (place, first) = (self.nodes, self.buffers + usize::from(has_validity));
        (self.nodes, self.buffers) = (place + 1, first + count);
        let nodes = self.listed.nodes().filter(|nodes| self.nodes <= nodes.len());
        let spans = self.listed.buffers().filter(|buffers| self.buffers <= buffers.len());
        let (node, spans) = nodes.map(|nodes| nodes.get(place)).zip(spans).ok_or_else(|| self.mismatch())?;
        let buffer = |place: usize| {
            let stored = self.body.window(spans.get(place).offset() as u64, spans.get(place).length() as u64)?;
            match self.listed.compression() {
                Some(compression) => decompressed(stored, compression.codec()),
                None => Ok(stored),
            }
        };
        let validity = (wanted && has_validity && node.null_count() != 0).then(|| buffer(first - 1)).transpose()?;
        let dictionary = dictionary_id(field).filter(|_| wanted).map(|id| self.ipc.dictionary(id, self.batch));
        Ok(Node {
            file: self.ipc.name.clone(),
            len: usize::try_from(node.length()).map_err(|_| self.mismatch())?,
            validity: validity.map(|bytes| Bitmap { bytes, first: 0 }).into_iter().collect(),
            buffers: (first..first + count).filter(|_| wanted).map(buffer).collect::<Result<_>>()?,
            first_bit: 0,
            dictionary: dictionary.unwrap_or_default(),
            children: children(field.data_type())
                .iter()
                .map(|child| self.node(child, wanted))
                .collect::<Result<_>>()?,
        })
    }
}
