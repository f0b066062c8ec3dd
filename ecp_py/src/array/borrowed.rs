//! Memory that Python owns, once its exporter's description has been checked.

use std::borrow::Cow;

use ecp_core::{ElementType, EmbeddingsSource, Index, Metric, StridedLayout};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;

use crate::error::{OrRaise, value_error};

/// What keeps an array's memory alive, for as long as it is held.
#[expect(dead_code, reason = "held only to be dropped")]
pub(super) enum Owner {
    Buffer(PyUntypedBuffer),
    Capsule(Py<PyAny>),
}

/// An array as its exporter describes it.
pub(super) struct Exported<'a> {
    /// The address of the value at index 0 of every axis.
    pub(super) origin: usize,
    pub(super) element: ElementType,
    pub(super) item_size: usize,
    pub(super) big_endian: bool,
    pub(super) shape: &'a [usize],
    /// In bytes.
    pub(super) strides: &'a [isize],
}

/// The bytes that an array spans, and where its values lie in them.
pub(super) struct Extent {
    address: usize,
    len: usize,
    layout: StridedLayout,
    shape: [usize; 2],
    one_row: bool,
    packed_f32: bool,
    booleans: bool,
}

/// One vector or a matrix of them, in memory that Python owns.
pub(crate) struct BorrowedArray {
    span: Extent,
    _owner: Owner,
}

pub(super) fn wrong_dtype(name: impl std::fmt::Display) -> PyErr {
    value_error!(
        "the array holds {name}, but vectors must be float32, float16, bfloat16, float64, uint8, int8 or bool; convert it first"
    )
}

pub(super) fn wrong_rank(shape: &[usize]) -> PyErr {
    value_error!(
        "the array has {} dimensions, with shape {shape:?}, but vectors need 2 (or 1 for a single one); reshape it first",
        shape.len()
    )
}

pub(super) fn too_large() -> PyErr {
    value_error!("the array's shape and strides describe more memory than can be addressed")
}

impl Exported<'_> {
    pub(super) fn span(&self) -> PyResult<Extent> {
        let (shape, strides) = match (self.shape, self.strides) {
            (&[dim], &[step]) => ([1, dim], [0, step]),
            (&[rows, dim], &[row_step, step]) => ([rows, dim], [row_step, step]),
            _ => return Err(wrong_rank(self.shape)),
        };
        let (before, len) =
            if shape.contains(&0) { (0, 0) } else { self.extent(shape, strides).ok_or_else(too_large)? };
        let address = self.origin.checked_sub(before).filter(|address| address.checked_add(len).is_some());
        let address = address.ok_or_else(too_large)?;
        if address == 0 && len > 0 {
            return Err(value_error!("the array has a shape but no memory; pass one that holds its values"));
        }
        let packed = strides[1] == 4 && (shape[0] == 1 || shape[1].checked_mul(4) == usize::try_from(strides[0]).ok());
        Ok(Extent {
            address,
            len,
            layout: StridedLayout::new(self.element, shape, strides).offset(before).big_endian(self.big_endian),
            shape,
            one_row: self.shape.len() == 1,
            packed_f32: packed && self.element == ElementType::F32 && !self.big_endian,
            booleans: self.element == ElementType::Bool,
        })
    }

    /// The bytes before the origin, and the bytes in all.
    fn extent(&self, shape: [usize; 2], strides: [isize; 2]) -> Option<(usize, usize)> {
        let (mut before, mut len) = (0isize, self.item_size as isize);
        for (size, stride) in shape.into_iter().zip(strides) {
            let reach = isize::try_from(size - 1).ok()?.checked_mul(stride)?;
            before = before.checked_sub(reach.min(0))?;
            len = len.checked_add(reach.checked_abs()?)?;
        }
        Some((before as usize, len as usize))
    }
}

impl BorrowedArray {
    pub(super) fn new(span: Extent, owner: Owner) -> Self {
        Self { span, _owner: owner }
    }

    fn bytes(&self) -> &[u8] {
        if self.span.len == 0 {
            return &[];
        }
        // SAFETY: the span runs from the array's lowest byte to its highest, inside the exporter's one allocation. It
        // is not null and was checked for overflow, and `_owner` keeps it alive for as long as `self` is borrowed.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.span.address), self.span.len) }
    }

    /// Rows and dimensions.
    pub(crate) fn shape(&self) -> [usize; 2] {
        self.span.shape
    }

    /// Whether it has one axis.
    pub(crate) fn is_vector(&self) -> bool {
        self.span.one_row
    }

    pub(crate) fn source(&self) -> ecp_core::Result<EmbeddingsSource<'_>> {
        EmbeddingsSource::from_strided_bytes(self.bytes(), self.span.layout)
    }

    /// The values, if they lie end to end as aligned f32.
    pub(crate) fn packed(&self) -> Option<&[f32]> {
        bytemuck::try_cast_slice(self.bytes()).ok().filter(|_| self.span.packed_f32)
    }

    /// The values of an array of one row, as a query of `index`.
    pub(crate) fn row(&self, index: &Index) -> PyResult<Cow<'_, [f32]>> {
        match (self.shape()[0], self.packed()) {
            (1, None) if index.metric() == Metric::Hamming || self.span.booleans => {
                Ok(self.source().and_then(|row| index.read_queries(&row, 0..1)).or_raise()?.into())
            }
            (1, Some(values)) => Ok(values.into()),
            (1, None) => Ok(self.source().and_then(|row| row.read_vecs(0, 1)).or_raise()?.into_iter().collect()),
            (rows, _) => Err(value_error!("one query is needed here, but the array holds {rows}")),
        }
    }
}
