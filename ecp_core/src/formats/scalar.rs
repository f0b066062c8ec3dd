//! The types of the values in input files.

use std::fmt;

use half::{bf16, f16};

use crate::dtype::EmbeddingDtype;
use crate::id::IdKind;
use crate::value::{Cell, Time, ValueKind};

/// Ticks of [`Scalar::Time`]. Every format counts in microseconds, and in 64 bits they reach any date.
pub(crate) const MICROSECOND: u64 = 1000;
pub(crate) const SECOND: u64 = 1_000_000_000;
pub(crate) const DAY: u64 = 86_400 * SECOND;

/// The type of one value of an array.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Scalar {
    F16,
    Bf16,
    F32,
    F64,
    /// A signed integer of 1, 2, 4 or 8 bytes.
    Int(usize),
    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    UInt(usize),
    Bool,
    /// A count in 8 bytes of ticks since 1970, each this many nanoseconds long. The lowest count is null.
    Time(u64),
    /// UTF-8, padded with zeros to this many bytes.
    PaddedUtf8(usize),
    /// UTF-32, padded with zeros to this many bytes.
    PaddedUtf32(usize),
    /// Text of any length.
    Text,
    /// A list of any length for each row.
    List(Box<Scalar>),
    /// A column that holds only nulls.
    Null,
    /// A quantised type, which is read as f32.
    Quantised(&'static str),
    /// A type that is listed, but not read.
    Other(String),
}

impl Scalar {
    /// Bytes in a value as it is read, or 0 if values have no fixed size.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::Quantised(_) => 4,
            Self::F64 | Self::Time(_) => 8,
            Self::Int(size) | Self::UInt(size) | Self::PaddedUtf8(size) | Self::PaddedUtf32(size) => *size,
            Self::Text | Self::List(_) | Self::Null | Self::Other(_) => 0,
        }
    }

    /// The type in which a matrix of these is read, if it can hold embeddings.
    pub(crate) fn embedding(&self) -> Option<EmbeddingDtype> {
        match self {
            Self::F32 | Self::F64 | Self::Quantised(_) => Some(EmbeddingDtype::F32),
            Self::F16 => Some(EmbeddingDtype::F16),
            Self::Bf16 => Some(EmbeddingDtype::Bf16),
            Self::UInt(1) => Some(EmbeddingDtype::UInt8),
            Self::Int(1) => Some(EmbeddingDtype::Int8),
            _ => None,
        }
    }

    /// The type that a matrix of these is read as. Booleans are bytes of 0 and 1, but are seldom what a file's vectors are.
    pub(crate) fn as_rows(&self) -> Option<EmbeddingDtype> {
        self.embedding().or((*self == Self::Bool).then_some(EmbeddingDtype::UInt8))
    }

    pub(crate) fn kind(&self) -> Option<ValueKind> {
        match self {
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 | Self::Quantised(_) => Some(ValueKind::Float),
            Self::Int(_) | Self::UInt(_) => Some(ValueKind::Int),
            Self::Bool => Some(ValueKind::Bool),
            Self::Time(_) => Some(ValueKind::Time),
            Self::PaddedUtf8(_) | Self::PaddedUtf32(_) | Self::Text => Some(ValueKind::Text),
            Self::List(item) => item.kind()?.list(),
            Self::Null | Self::Other(_) => None,
        }
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self, Self::List(_))
    }

    /// Decodes values of a type that [`embedding`](Self::embedding) accepts.
    pub(crate) fn widen(&self, bytes: &[u8], out: &mut [f32]) {
        match self.as_rows().filter(|_| *self != Self::F64) {
            Some(dtype) => dtype.widen(bytes, out),
            None => out
                .iter_mut()
                .zip(bytes.as_chunks().0)
                .for_each(|(out, value)| *out = f64::from_le_bytes(*value) as f32),
        }
    }

    /// Turns big-endian values into little-endian ones.
    pub(crate) fn swap_bytes(&self, values: &mut [u8]) {
        fn reverse<const N: usize>(values: &mut [u8]) {
            values.as_chunks_mut::<N>().0.iter_mut().for_each(|value| value.reverse());
        }
        match (self, self.size()) {
            (Self::PaddedUtf8(_), _) => {}
            (Self::PaddedUtf32(_), _) | (_, 4) => reverse::<4>(values),
            (_, 2) => reverse::<2>(values),
            (_, 8) => reverse::<8>(values),
            _ => {}
        }
    }

    /// Decodes one little-endian value, using `text` as a buffer. Returns `None` for text that is not Unicode,
    /// or a time out of range.
    pub(crate) fn cell<'a>(&self, bytes: &'a [u8], text: &'a mut String) -> Option<Cell<'a>> {
        let bits = || bytes.iter().rev().fold(0u64, |bits, byte| bits << 8 | u64::from(*byte));
        let unpadded = || bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        Some(match self {
            Self::F16 => Cell::Float(f16::from_bits(bits() as u16).to_f64()),
            Self::Bf16 => Cell::Float(bf16::from_bits(bits() as u16).to_f64()),
            Self::F32 | Self::Quantised(_) => Cell::Float(f32::from_bits(bits() as u32).into()),
            Self::F64 => Cell::Float(f64::from_bits(bits())),
            Self::Int(size) => Cell::Int(((bits() << (64 - 8 * size)) as i64 >> (64 - 8 * size)).into()),
            Self::UInt(_) => Cell::Int(bits().into()),
            Self::Bool => Cell::Bool(bits() != 0),
            Self::Time(_) if bits() as i64 == i64::MIN => Cell::Null,
            Self::Time(tick) => Cell::Time(Time::from_unix_nanos(i128::from(bits() as i64) * i128::from(*tick))?),
            Self::PaddedUtf8(_) => Cell::Text(std::str::from_utf8(&bytes[..unpadded()]).ok()?),
            Self::PaddedUtf32(_) => {
                text.clear();
                for code in &bytes.as_chunks::<4>().0[..unpadded().div_ceil(4)] {
                    text.push(char::from_u32(u32::from_le_bytes(*code))?);
                }
                Cell::Text(text)
            }
            Self::Text | Self::List(_) | Self::Null | Self::Other(_) => Cell::Null,
        })
    }

    /// Reads a NumPy type string such as `<f4`, and tells whether it is big-endian.
    pub(crate) fn from_numpy(descr: &str) -> (Self, bool) {
        const LONGEST_TEXT: usize = 1 << 18;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let size = code.get(1..).and_then(|digits| digits.parse::<usize>().ok());
        let other = || Self::Other(descr.chars().take(40).collect());
        let scalar = match (code.bytes().next(), size) {
            (Some(b'f'), Some(2)) => Self::F16,
            (Some(b'f'), Some(4)) => Self::F32,
            (Some(b'f'), Some(8)) => Self::F64,
            (Some(b'i'), Some(size @ (1 | 2 | 4 | 8))) => Self::Int(size),
            (Some(b'u'), Some(size @ (1 | 2 | 4 | 8))) => Self::UInt(size),
            (Some(b'b'), Some(1)) => Self::Bool,
            (Some(b'S'), Some(size @ 1..=LONGEST_TEXT)) => Self::PaddedUtf8(size),
            (Some(b'U'), Some(size @ 1..=LONGEST_TEXT)) => Self::PaddedUtf32(4 * size),
            (Some(b'M'), _) => numpy_tick(code).map_or_else(other, Self::Time),
            (Some(b'c'), _) => Self::Other(format!("complex ({descr})")),
            (Some(b'O'), _) => Self::Other("pickled Python objects".into()),
            (Some(b'V'), _) => Self::Other(format!("untyped bytes ({descr})")),
            _ => other(),
        };
        (scalar, descr.starts_with('>'))
    }

    /// The NumPy type string of a type that is written.
    pub(crate) fn to_numpy(&self) -> String {
        match self {
            Self::Bool => "|b1".into(),
            Self::PaddedUtf32(size) => format!("<U{}", size / 4),
            Self::Int(size) => format!("<i{size}"),
            Self::UInt(size) => format!("<u{size}"),
            Self::Time(tick) => format!("<M8[{}]", numpy_unit(*tick)),
            float => format!("<f{}", float.size()),
        }
    }
}

/// NumPy's name for a tick that is written, which is a microsecond or a nanosecond.
pub(crate) fn numpy_unit(tick: u64) -> &'static str {
    if tick == MICROSECOND { "us" } else { "ns" }
}

/// Nanoseconds in a tick of a type such as `M8[us]` or `M8[15m]`. Months and years have no fixed length.
fn numpy_tick(code: &str) -> Option<u64> {
    let step = code.strip_prefix("M8[")?.strip_suffix(']')?;
    let (count, unit) = step.split_at(step.find(|c: char| !c.is_ascii_digit())?);
    let nanos = match unit {
        "ns" => 1,
        "us" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        "D" => DAY,
        "W" => 7 * DAY,
        _ => return None,
    };
    nanos.checked_mul(if count.is_empty() { 1 } else { count.parse().ok().filter(|count| *count > 0)? })
}

impl From<EmbeddingDtype> for Scalar {
    fn from(dtype: EmbeddingDtype) -> Self {
        match dtype {
            EmbeddingDtype::F32 => Self::F32,
            EmbeddingDtype::F16 => Self::F16,
            EmbeddingDtype::Bf16 => Self::Bf16,
            EmbeddingDtype::UInt8 => Self::UInt(1),
            EmbeddingDtype::Int8 => Self::Int(1),
        }
    }
}

/// The type in which a column is written. A column with no values has no kind, and is written as text.
impl From<Option<ValueKind>> for Scalar {
    fn from(kind: Option<ValueKind>) -> Self {
        match kind {
            Some(ValueKind::Bool) => Self::Bool,
            Some(ValueKind::Int) => Self::Int(8),
            Some(ValueKind::Float) => Self::F64,
            Some(ValueKind::Time) => Self::Time(MICROSECOND),
            Some(list @ (ValueKind::IntList | ValueKind::TextList)) => Self::List(Box::new(list.item().into())),
            Some(ValueKind::Text) | None => Self::Text,
        }
    }
}

impl From<IdKind> for Scalar {
    fn from(kind: IdKind) -> Self {
        if kind == IdKind::Text { Self::Text } else { Self::UInt(8) }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::F16 | Self::F32 | Self::F64 => write!(f, "f{}", 8 * self.size()),
            Self::Bf16 => f.write_str("bf16"),
            Self::Int(size) => write!(f, "i{}", 8 * size),
            Self::UInt(size) => write!(f, "u{}", 8 * size),
            Self::Bool => f.write_str("bool"),
            Self::Time(_) => f.write_str("time"),
            Self::PaddedUtf8(_) | Self::PaddedUtf32(_) | Self::Text => f.write_str("string"),
            Self::List(item) => write!(f, "lists of {item}"),
            Self::Null => f.write_str("null"),
            Self::Quantised(name) => f.write_str(name),
            Self::Other(name) => f.write_str(name),
        }
    }
}
