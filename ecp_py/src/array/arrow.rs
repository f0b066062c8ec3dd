//! Imports tables and columns through Arrow's C interface, as pyarrow, polars, DuckDB and others export them.

use std::path::Path;
use std::sync::Arc;

use ecp_core::EmbeddingsSource;
use ecp_core::arrow_array::cast::AsArray;
use ecp_core::arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use ecp_core::arrow_array::ffi_stream::ArrayStreamReader;
use ecp_core::arrow_array::{ArrayIterator, ArrayReader, ArrayRef, RecordBatch, RecordBatchIterator, make_array};
use ecp_core::arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyIterator};

use crate::error::{OrRaise, value_error};

fn refused(cause: ArrowError) -> PyErr {
    value_error!("the Arrow data cannot be read: {cause}")
}

/// The arrays that `object` exports.
fn import(object: &Bound<'_, PyAny>) -> PyResult<Box<dyn ArrayReader + Send>> {
    if let Some(export) = object.getattr_opt("__arrow_c_stream__")? {
        let capsule = export.call0()?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a live capsule of this name points to an `ArrowArrayStream`. It is moved out and marked as released,
        // as the interface asks, so the capsule's destructor leaves it alone.
        return Ok(Box::new(unsafe { ArrayStreamReader::from_raw(stream.cast().as_ptr()) }.map_err(refused)?));
    }
    let capsules: (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) = object.call_method0("__arrow_c_array__")?.extract()?;
    let (schema, array) =
        (capsules.0.pointer_checked(Some(c"arrow_schema"))?, capsules.1.pointer_checked(Some(c"arrow_array"))?);
    // SAFETY: a live capsule of this name points to an `ArrowSchema`, which is only borrowed while `capsules` is held.
    let schema = unsafe { schema.cast::<FFI_ArrowSchema>().as_ref() };
    // SAFETY: the other points to the `ArrowArray` that the schema describes, which is moved out as a stream is.
    let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.cast().as_ptr()), schema) }.map_err(refused)?;
    Ok(Box::new(ArrayIterator::new([Ok(make_array(data))], Field::try_from(schema).map_err(refused)?.into())))
}

/// Whether `object`, which can be exported any number of times, is or has a column of lists.
#[pyfunction]
pub(crate) fn holds_lists(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    fn has_lists(field: &Field) -> bool {
        match field.data_type() {
            DataType::Struct(fields) => fields.iter().any(|field| has_lists(field)),
            other => other.is_list(),
        }
    }
    Ok(has_lists(import(object)?.field()))
}

/// The record batches of one object. A table is exported as structs, and anything else is a lone column.
struct Piece {
    arrays: Box<dyn ArrayReader + Send>,
    schema: SchemaRef,
}

impl Piece {
    fn next_of(pieces: &Bound<'_, PyIterator>) -> PyResult<Option<Self>> {
        let Some(arrays) = pieces.clone().next().map(|piece| import(&piece?)).transpose()? else { return Ok(None) };
        let (field, nullable) = (arrays.field(), |field: &Arc<Field>| Field::clone(field).with_nullable(true));
        let schema = match field.data_type() {
            DataType::Struct(fields) => {
                Schema::new_with_metadata(Vec::from_iter(fields.iter().map(nullable)), field.metadata().clone())
            }
            _ => Schema::new(vec![nullable(field)]),
        };
        Ok(Some(Self { arrays, schema: schema.into() }))
    }

    fn batch(&self, array: ArrayRef) -> Result<RecordBatch, ArrowError> {
        let columns = array.as_struct_opt().map_or_else(|| vec![array.clone()], |table| table.flatten().1);
        RecordBatch::try_new(self.schema.clone(), columns)
    }
}

/// The column `dataset` of `pieces`, which are objects with the same columns. With a `folder` they are copied to a
/// nameless file there, and otherwise they are kept where they are.
pub(crate) fn read_table(
    pieces: &Bound<'_, PyAny>,
    dataset: &str,
    folder: Option<&Path>,
) -> PyResult<EmbeddingsSource<'static>> {
    let (py, pieces) = (pieces.py(), pieces.try_iter()?);
    let mut piece = Piece::next_of(&pieces)?.ok_or_else(|| value_error!("the table has no rows"))?;
    let (pieces, schema, mut raised) = (pieces.unbind(), piece.schema.clone(), None);
    let mut next = || -> PyResult<Option<RecordBatch>> {
        loop {
            Python::attach(|py| py.check_signals())?;
            if let Some(array) = piece.arrays.next() {
                return array.and_then(|array| piece.batch(array)).map(Some).map_err(refused);
            }
            let Some(following) = Python::attach(|py| Piece::next_of(pieces.bind(py)))? else { return Ok(None) };
            piece = following;
        }
    };
    let source = py.detach(|| {
        let mut stop = |error: PyErr| ArrowError::CDataInterface(raised.insert(error).to_string());
        let batches = RecordBatchIterator::new(std::iter::from_fn(|| next().map_err(&mut stop).transpose()), schema);
        match folder {
            Some(folder) => EmbeddingsSource::from_arrow_stream(batches, dataset, folder),
            None => EmbeddingsSource::from_arrow(batches, dataset),
        }
    });
    raised.map_or_else(|| source.or_raise(), Err)
}
