//! Imports arrays through the buffer protocol.

use ecp_core::ElementType;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use super::borrowed::{BorrowedArray, Exported, Owner, wrong_dtype, wrong_rank};
use crate::error::value_error;

/// `None` if `object` is no buffer.
pub(super) fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Option<BorrowedArray>> {
    let py = object.py();
    if let Ok(buffer) = PyUntypedBuffer::get(object) {
        return describe(object, buffer, None).map(Some);
    }
    // A memoryview fills in the strides that some exporters, such as ctypes, leave out.
    if let Ok(view) = PyMemoryView::from(object) {
        if view.getattr("ndim")?.extract::<usize>()? == 0 {
            return Err(wrong_rank(&[]));
        }
        return describe(object, PyUntypedBuffer::get(&view)?, None).map(Some);
    }
    // numpy lends no buffer of a type that the protocol has no letter for.
    if !object.hasattr(intern!(py, "__array_interface__"))? || !object.hasattr("view")? {
        return Ok(None);
    }
    let dtype = object.getattr("dtype")?;
    if dtype.str()? != "bfloat16" {
        return Err(wrong_dtype(dtype));
    }
    let bits = PyUntypedBuffer::get(&object.call_method1("view", ("uint16",))?)?;
    describe(object, bits, Some(ElementType::Bf16)).map(Some)
}

fn describe(object: &Bound<'_, PyAny>, buffer: PyUntypedBuffer, known: Option<ElementType>) -> PyResult<BorrowedArray> {
    let (big_endian, letter) = match buffer.format().to_bytes() {
        [b'>' | b'!', letter @ ..] => (true, letter),
        [b'<' | b'=' | b'@', letter @ ..] | letter => (false, letter),
    };
    let element = match (known, letter, buffer.item_size()) {
        (Some(element), ..) => element,
        (_, b"f", 4) => ElementType::F32,
        (_, b"d", 8) => ElementType::F64,
        (_, b"e", 2) => ElementType::F16,
        (_, b"B", 1) => ElementType::UInt8,
        (_, b"?", 1) => ElementType::Bool,
        (_, b"b", 1) => ElementType::Int8,
        _ => {
            let by_format = |_| wrong_dtype(format_args!("values of the format {:?}", buffer.format()));
            return Err(object.getattr("dtype").map_or_else(by_format, wrong_dtype));
        }
    };
    if buffer.suboffsets().is_some_and(|offsets| offsets.iter().any(|offset| *offset >= 0)) {
        return Err(value_error!("the buffer holds pointers to its rows; copy it with numpy.array first"));
    }
    let exported = Exported {
        origin: buffer.buf_ptr().expose_provenance(),
        element,
        item_size: buffer.item_size(),
        big_endian,
        shape: buffer.shape(),
        strides: buffer.strides(),
    };
    Ok(BorrowedArray::new(exported.span()?, Owner::Buffer(buffer)))
}
