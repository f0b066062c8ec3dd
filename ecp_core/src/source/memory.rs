//! Rows that are already in memory, at any strides.

use std::ops::Range;

use half::{bf16, f16};
use ndarray::{CowArray, Ix2, s};

use crate::error::{Result, invalid};
use crate::formats::{Array, BadRow, Grid, ReadCost, Scalar};

/// The type of the values of a matrix in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementType {
    /// IEEE single precision.
    F32,
    /// IEEE double precision, which is rounded to f32 as it is read.
    F64,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// Unsigned bytes.
    UInt8,
    /// Signed bytes.
    Int8,
    /// Bytes of 0 or 1, which only [`Metric::Hamming`](crate::Metric::Hamming) compares.
    Bool,
}

impl ElementType {
    pub(super) fn scalar(self) -> Scalar {
        match self {
            Self::F32 => Scalar::F32,
            Self::F64 => Scalar::F64,
            Self::F16 => Scalar::F16,
            Self::Bf16 => Scalar::Bf16,
            Self::UInt8 => Scalar::UInt(1),
            Self::Int8 => Scalar::Int(1),
            Self::Bool => Scalar::Bool,
        }
    }
}

mod sealed {
    pub trait Sealed: bytemuck::Pod + Send + Sync {}
}

/// A type that rows in memory may have: `f32`, `f64`, [`f16`](struct@f16), [`bf16`], `u8` or `i8`.
pub trait Element: sealed::Sealed {
    /// Which one this is.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($type:ty => $variant:ident),+) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const TYPE: ElementType = ElementType::$variant;
        }
    )+};
}
elements!(f32 => F32, f64 => F64, f16 => F16, bf16 => Bf16, u8 => UInt8, i8 => Int8);

/// Where the values of a matrix lie in a buffer of bytes, as Python's buffer protocol describes it.
///
/// ```
/// use ecp_core::{ElementType, EmbeddingsSource, StridedLayout};
///
/// // Two rows of three bytes, last row first.
/// let layout = StridedLayout::new(ElementType::UInt8, [2, 3], [-3, 1]).offset(3);
/// let source = EmbeddingsSource::from_strided_bytes(&[1, 2, 3, 4, 5, 6], layout)?;
/// assert_eq!(source.read_vecs(0, 1)?.as_slice(), Some(&[4.0, 5.0, 6.0][..]));
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StridedLayout {
    pub(super) element: ElementType,
    pub(super) shape: [usize; 2],
    strides: [isize; 2],
    offset: usize,
    big_endian: bool,
}

impl StridedLayout {
    /// Little-endian values from byte 0. `shape` is rows, then dimensions. `strides` are the bytes from one row to the
    /// next, then from one value of a row to the next; they may be zero or negative.
    pub fn new(element: ElementType, shape: [usize; 2], strides: [isize; 2]) -> Self {
        Self { element, shape, strides, offset: 0, big_endian: false }
    }

    /// Puts the first value of row 0 at this byte.
    #[must_use]
    pub fn offset(mut self, bytes: usize) -> Self {
        self.offset = bytes;
        self
    }

    /// Sets whether each value has its most significant byte first.
    #[must_use]
    pub fn big_endian(mut self, big_endian: bool) -> Self {
        self.big_endian = big_endian;
        self
    }
}

/// Borrowed bytes whose layout has been checked against their length.
pub(super) struct Buffer<'a> {
    bytes: &'a [u8],
    layout: StridedLayout,
}

impl<'a> Buffer<'a> {
    pub(super) fn new(bytes: &'a [u8], layout: StridedLayout) -> Result<Self> {
        let StridedLayout { shape, strides, offset, .. } = layout;
        let reach = [0, 1].map(|axis| (shape[axis] as i128 - 1).saturating_mul(strides[axis] as i128));
        let first = reach.iter().fold(offset as i128, |at, by| at.saturating_add(*by.min(&0)));
        let last = reach.iter().fold(offset as i128, |at, by| at.saturating_add(*by.max(&0)));
        let end = last.saturating_add(layout.element.scalar().size() as i128);
        if !shape.contains(&0) && (first < 0 || end > bytes.len() as i128) {
            return Err(invalid!(
                "shape {shape:?} with strides {strides:?} and offset {offset} spans bytes {first} to {end}, \
                 but the buffer has {}",
                bytes.len()
            ));
        }
        Ok(Self { bytes, layout })
    }
}

/// Strided rows are gathered in blocks and strips, so that the cache lines of a strip's columns serve the next row too.
/// A block's part of a strip then fits in the first level of cache.
const BLOCK_ROWS: usize = 256;
const STRIP_VALUES: usize = 8;

impl Array for Buffer<'_> {
    fn read(&self, rows: Range<usize>, out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        let StridedLayout { element, shape: [_, dim], strides, offset, big_endian } = self.layout;
        let size = element.scalar().size();
        let strip = if strides[1] == size as isize { dim } else { STRIP_VALUES };
        for (block, out) in out.chunks_mut(BLOCK_ROWS * dim * size).enumerate() {
            for column in (0..dim).step_by(strip) {
                let skip = (rows.start + BLOCK_ROWS * block) as isize * strides[0] + column as isize * strides[1];
                let shape = [out.len() / (dim * size), strip.min(dim - column)];
                let grid = Grid { origin: offset.wrapping_add_signed(skip), shape, strides, size };
                grid.gather(self.bytes, &mut out[column * size..], dim * size);
            }
        }
        if big_endian {
            element.scalar().swap_bytes(out);
        }
        Ok(())
    }

    fn access(&self) -> ReadCost {
        ReadCost::default()
    }
}

impl<T: Element> Array for CowArray<'_, T, Ix2> {
    fn read(&self, rows: Range<usize>, out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        let block = self.slice(s![rows, ..]);
        for (row, out) in block.outer_iter().zip(out.chunks_exact_mut(self.ncols() * size_of::<T>())) {
            match row.as_slice() {
                Some(values) => out.copy_from_slice(bytemuck::cast_slice(values)),
                None => {
                    let values = row.iter().zip(out.chunks_exact_mut(size_of::<T>()));
                    values.for_each(|(value, out)| out.copy_from_slice(bytemuck::bytes_of(value)));
                }
            }
        }
        Ok(())
    }

    fn access(&self) -> ReadCost {
        ReadCost::default()
    }
}
