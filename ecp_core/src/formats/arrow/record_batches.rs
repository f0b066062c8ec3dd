//! Record batches that a program hands over: read where they lie in memory, or copied to a file as they come.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchReader, make_array};
use arrow_buffer::Buffer;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Schema};

use super::node::{Batches, Bitmap, DictionaryPart, Node};
use crate::error::{EcpError, Result, invalid};
use crate::formats::file::{InputFile, ReadAt};
use crate::storage::Spill;

/// What messages call them.
pub(super) const NAME: &str = "the Arrow table";

impl ReadAt for Buffer {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.get(at as usize..).unwrap_or_default().read_exact(out)
    }
}

impl Batches for Vec<RecordBatch> {
    fn column(&self, batch: usize, field: usize) -> Result<Node> {
        Ok(node_of(self[batch].column(field)))
    }
}

/// An array's own buffers begin at its first row, except for those of bits.
fn node_of(array: &dyn Array) -> Node {
    let (data, bytes) = (array.to_data(), |buffer: &Buffer| InputFile::new(NAME, buffer.clone(), buffer.len() as u64));
    let part = |values: &ArrayRef| {
        let data = values.to_data();
        let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
        let origin = buffers.map(|buffer| buffer.as_ptr().addr()).chain([data.offset(), data.len()]).collect();
        DictionaryPart { origin, values: node_of(values).into() }
    };
    let bitmap = data.nulls().filter(|nulls| nulls.null_count() > 0);
    Node {
        file: NAME.into(),
        len: data.len(),
        validity: Vec::from_iter(bitmap.map(|nulls| Bitmap { bytes: bytes(nulls.buffer()), first: nulls.offset() })),
        buffers: data.buffers().iter().map(bytes).collect(),
        first_bit: data.offset(),
        children: data.child_data().iter().map(|child| node_of(&make_array(child.clone()))).collect(),
        dictionary: Vec::from_iter(array.as_any_dictionary_opt().map(|keys| part(keys.values()))),
    }
}

/// The batches of `reader` that have rows. Each must have the reader's columns.
pub(super) fn checked(reader: impl RecordBatchReader) -> impl Iterator<Item = Result<RecordBatch>> {
    let (schema, mut rows) = (reader.schema(), 0);
    let columns = |schema: &Schema| {
        let each = schema.fields().iter().map(|field| format!("{}: {}", field.name(), field.data_type()));
        each.collect::<Vec<_>>().join(", ")
    };
    reader.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)).map(move |batch| {
        let batch = batch.map_err(|cause| failure("read", cause))?;
        let (ours, theirs) = (schema.fields(), batch.schema_ref().fields());
        let mut pairs = ours.iter().zip(theirs);
        if ours.len() != theirs.len()
            || !pairs.all(|(a, b)| a.name() == b.name() && a.data_type().equals_datatype(b.data_type()))
        {
            let (found, first) = (columns(batch.schema_ref()), columns(&schema));
            return Err(invalid!(
                "{NAME}: the batch from row {rows} has the columns ({found}), not ({first}); give each the same"
            ));
        }
        rows += batch.num_rows();
        Ok(batch)
    })
}

fn failure(action: &str, cause: ArrowError) -> EcpError {
    let source: Box<dyn std::error::Error + Send + Sync> = match cause {
        ArrowError::IoError(_, cause) => match cause.downcast() {
            Ok(own) => return own,
            Err(cause) => cause.into(),
        },
        other => other.into(),
    };
    EcpError::Store { context: format!("{NAME}: cannot {action} it"), source }
}

/// A nameless file, and its length.
struct Spilled(Spill, u64);

impl Write for Spilled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_at(self.1, bytes).map_err(io::Error::other)?;
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl ReadAt for Spilled {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read_at(at, out).map_err(io::Error::other)
    }
}

/// Copies the batches, one at a time, to an IPC stream in a nameless file in `folder`.
pub(super) fn spill(reader: impl RecordBatchReader, folder: &Path) -> Result<InputFile> {
    let (mut file, failed) = (Spilled(Spill::in_folder(folder)?, 0), |cause| failure("copy", cause));
    let mut writer = StreamWriter::try_new(BufWriter::new(&mut file), &reader.schema()).map_err(failed)?;
    for batch in checked(reader) {
        let (schema, columns, _) = batch?.into_parts();
        let batch = RecordBatch::try_new(schema, columns.into_iter().map(trimmed).collect());
        batch.and_then(|batch| writer.write(&batch)).map_err(failed)?;
    }
    writer.finish().map_err(failed)?;
    drop(writer);
    let len = file.1;
    Ok(InputFile::new(NAME, file, len))
}

/// A slice of a column of views refers to the text of the whole column, which would be written with every batch.
fn trimmed(column: ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column,
    }
}
