//! The element types in which rows are read and stored. Stored bytes are always little-endian.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::names::named_enum;

#[cfg(target_endian = "big")]
compile_error!("ecp maps little-endian files, so it needs a little-endian target");

/// The most dimensions a row may have.
pub const MAX_DIM: usize = 65_536;

/// The type of one value of a row. Sources of f64 or of quantised blocks report `F32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum EmbeddingDtype {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16: the upper half of an f32.
    Bf16,
    /// Unsigned bytes.
    #[strum(serialize = "u8")]
    UInt8,
    /// Signed bytes.
    #[strum(serialize = "i8")]
    Int8,
}

named_enum!(EmbeddingDtype, "dtype");

/// How an index stores its rows: in a type, or rounded to a few bits a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum Store {
    /// As [`EmbeddingDtype::F32`].
    F32,
    /// As [`EmbeddingDtype::F16`].
    F16,
    /// As [`EmbeddingDtype::Bf16`].
    Bf16,
    /// As [`EmbeddingDtype::UInt8`].
    #[strum(serialize = "u8")]
    UInt8,
    /// As [`EmbeddingDtype::Int8`].
    #[strum(serialize = "i8")]
    Int8,
    /// Rounded to 8 bits a value. Rounded rows and their distances are approximate, which
    /// [limits the recall](crate::Index::recall_ceiling).
    Q8,
    /// Rounded to 6 bits a value.
    Q6,
    /// Rounded to 4 bits a value.
    Q4,
}

named_enum!(Store, "store");

impl From<EmbeddingDtype> for Store {
    fn from(dtype: EmbeddingDtype) -> Self {
        match dtype {
            EmbeddingDtype::F32 => Self::F32,
            EmbeddingDtype::F16 => Self::F16,
            EmbeddingDtype::Bf16 => Self::Bf16,
            EmbeddingDtype::UInt8 => Self::UInt8,
            EmbeddingDtype::Int8 => Self::Int8,
        }
    }
}

impl Store {
    /// Those that round, the widest first, with their bits.
    const ROUNDING: [(Self, usize); 3] = [(Self::Q8, 8), (Self::Q6, 6), (Self::Q4, 4)];

    /// `None` if it rounds.
    pub(crate) fn dtype(self) -> Option<EmbeddingDtype> {
        <EmbeddingDtype as strum::VariantArray>::VARIANTS.iter().copied().find(|dtype| Self::from(*dtype) == self)
    }

    /// The bits that it rounds a value to, if it does.
    pub(crate) fn bits(self) -> Option<usize> {
        Self::ROUNDING.into_iter().find(|(store, _)| *store == self).map(|(_, bits)| bits)
    }

    pub(crate) fn of_bits(bits: usize) -> Option<Self> {
        Self::ROUNDING.into_iter().find(|(_, own)| *own == bits).map(|(store, _)| store)
    }
}

impl EmbeddingDtype {
    /// Bytes in one value.
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::UInt8 | Self::Int8 => 1,
        }
    }

    /// Decodes `bytes`, at any alignment, into as many floats.
    pub(crate) fn widen(self, bytes: &[u8], out: &mut [f32]) {
        assert_eq!(bytes.len(), out.len() * self.size(), "buffers differ in length");
        let pairs = bytes.as_chunks::<2>().0;
        match self {
            Self::F32 => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
            Self::F16 => match bytemuck::try_cast_slice::<u8, f16>(bytes) {
                Ok(halves) => halves.convert_to_f32_slice(out),
                Err(_) => out.iter_mut().zip(pairs).for_each(|(o, b)| *o = f16::from_le_bytes(*b).to_f32()),
            },
            Self::Bf16 => out.iter_mut().zip(pairs).for_each(|(o, b)| *o = bf16::from_le_bytes(*b).to_f32()),
            Self::UInt8 => out.iter_mut().zip(bytes).for_each(|(o, b)| *o = f32::from(*b)),
            Self::Int8 => out.iter_mut().zip(bytes).for_each(|(o, b)| *o = f32::from(*b as i8)),
        }
    }

    /// Whether `row` is not all zeros, yet has no value as large as `least`. An ordinary row's first value settles it.
    pub(crate) fn is_all_below(self, row: &[u8], least: f32) -> bool {
        fn all_below(mut values: impl Iterator<Item = f32> + Clone, least: f32) -> bool {
            values.clone().all(|value| value.abs() < least) && values.any(|value| value != 0.0)
        }
        let pairs = row.as_chunks::<2>().0.iter();
        match self {
            Self::F32 => all_below(row.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)), least),
            Self::F16 => all_below(pairs.map(|bytes| f16::from_le_bytes(*bytes).to_f32()), least),
            Self::Bf16 => all_below(pairs.map(|bytes| bf16::from_le_bytes(*bytes).to_f32()), least),
            Self::UInt8 | Self::Int8 => false,
        }
    }

    /// If `values` came back from this type as `stored`, and lost more than a float's usual rounding: a value that did.
    pub(crate) fn lost_value(self, values: &[f32], stored: &[f32]) -> Option<f32> {
        /// The share of its length by which rounding may move a row. It is twice the most that bf16 does.
        const ROUNDING: f64 = 1.0 / 128.0;
        let pairs = || values.iter().copied().zip(stored.iter().copied());
        let lost = |(value, stored): &(f32, f32)| {
            if self.size() == 1 { value != stored } else { value.is_finite() & !stored.is_finite() }
        };
        if pairs().fold(false, |any, pair| any | lost(&pair)) {
            return pairs().find(lost).map(|(value, _)| value);
        }
        // Below its least normal value, f16 has ever fewer digits, and at last none.
        if self != Self::F16 || !values.iter().all(|value| value.abs() < f16::MIN_POSITIVE.to_f32()) {
            return None;
        }
        let square: f64 = values.iter().map(|value| f64::from(*value).powi(2)).sum();
        let error: f64 = pairs().map(|(value, stored)| f64::from(value - stored).powi(2)).sum();
        let largest = values.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs()));
        largest.filter(|_| error > ROUNDING * ROUNDING * square)
    }

    /// Encodes floats. A float type rounds to nearest, and overflows to infinity; a byte type saturates.
    pub(crate) fn narrow(self, values: &[f32], out: &mut [u8]) {
        assert_eq!(out.len(), values.len() * self.size(), "buffers differ in length");
        match self {
            Self::F32 => out.copy_from_slice(bytemuck::cast_slice(values)),
            Self::F16 => match bytemuck::try_cast_slice_mut::<u8, f16>(out) {
                Ok(halves) => halves.convert_from_f32_slice(values),
                Err(_) => fill(out, values, |v| f16::from_f32(v).to_le_bytes()),
            },
            Self::Bf16 => fill(out, values, |v| bf16::from_f32(v).to_le_bytes()),
            Self::UInt8 => fill(out, values, |v| [v as u8]),
            Self::Int8 => fill(out, values, |v| [v as i8 as u8]),
        }
    }
}

fn fill<const N: usize>(out: &mut [u8], values: &[f32], encode: impl Fn(f32) -> [u8; N]) {
    out.as_chunks_mut::<N>().0.iter_mut().zip(values).for_each(|(o, v)| *o = encode(*v));
}
