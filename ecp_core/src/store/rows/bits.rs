//! Rows of bits, eight to a byte with the first highest, as `numpy.packbits` leaves them.

use crate::dtype::EmbeddingDtype;

/// Multiplying by this moves the bits of a byte to one in each byte of a word, and back.
const BIT_TO_BYTE: u64 = 0x8040_2010_0804_0201;
const LOW_BITS: u64 = 0x0101_0101_0101_0101;

/// Rows of `dim` bits. A packed byte is a u8, or else an i8 that is 128 less.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bits {
    pub(crate) dim: usize,
    pub(crate) signed: bool,
}

impl Bits {
    /// What rows of `len` values hold, if `sample` is some of them, which came as `dtype`.
    ///
    /// Packed bytes take many values, so rows of nothing but 0 and 1, or -1 and 1, have a value for each bit.
    pub(crate) fn of(len: usize, dtype: EmbeddingDtype, sample: &[f32]) -> Self {
        let values = || sample.iter().filter(|value| value.is_finite());
        if values().all(|value| is_bit(*value)) && values().any(|value| *value != 0.0) {
            return Self { dim: len, signed: false };
        }
        Self { dim: 8 * len, signed: dtype == EmbeddingDtype::Int8 || values().any(|value| *value < 0.0) }
    }

    /// These bits as a caller gives them, if `sample` is some of the caller's numbers. A short row may not show by itself
    /// whether it is of u8 or of i8, where those beside it do.
    pub(crate) fn signed_like(self, sample: &[f32]) -> Self {
        let (low, high) = (sample.iter().any(|value| *value < 0.0), sample.iter().any(|value| *value > 127.0));
        Self { signed: if low == high { self.signed } else { low }, ..self }
    }

    pub(crate) fn bytes(self) -> usize {
        self.dim.div_ceil(8)
    }

    pub(crate) fn dtype(self) -> EmbeddingDtype {
        if self.signed { EmbeddingDtype::Int8 } else { EmbeddingDtype::UInt8 }
    }

    /// What turns a packed byte into the bits of its stored type, and back.
    fn offset(self) -> u8 {
        u8::from(self.signed) << 7
    }

    /// Stores `bits`, each a byte of 0 or 1.
    pub(crate) fn pack(self, bits: &[u8], out: &mut [u8]) {
        let (whole, rest) = bits.as_chunks::<8>();
        let last = std::array::from_fn(|bit| rest.get(bit).copied().unwrap_or(0));
        for (out, bits) in out.iter_mut().zip(whole.iter().chain([&last])) {
            *out = (u64::from_le_bytes(*bits).wrapping_mul(BIT_TO_BYTE) >> 56) as u8 ^ self.offset();
        }
    }

    /// The inverse of [`Self::pack`].
    pub(crate) fn unpack(self, row: &[u8], bits: &mut [u8]) {
        spread(row.iter().map(|byte| byte ^ self.offset()), bits);
    }

    /// Writes the bits of a caller's row, which came as `dtype` and has a value for each bit or for each byte. If it holds
    /// something else, says what.
    ///
    /// Plain numbers do not say whether they are u8 or i8. They are taken to be as `self` is, unless they cannot be.
    pub(crate) fn read(self, values: &[f32], dtype: EmbeddingDtype, bits: &mut [u8]) -> Result<(), String> {
        const ADVICE: &str = "for the signs of floats, give numpy.packbits(rows > 0, axis=-1)";
        if values.len() == self.dim {
            bits.iter_mut().zip(values).for_each(|(bit, value)| *bit = u8::from(*value > 0.0));
            if values.contains(&0.0) && values.contains(&-1.0) {
                return Err(format!("holds both 0 and -1, where a bit has two values ({ADVICE})"));
            }
            let other = values.iter().find(|value| !is_bit(**value));
            return other.map_or(Ok(()), |value| Err(format!("holds {value}, which is no bit ({ADVICE})")));
        }
        let signed = match dtype {
            EmbeddingDtype::UInt8 | EmbeddingDtype::Int8 => dtype == EmbeddingDtype::Int8,
            _ => values.iter().any(|value| *value < 0.0) || self.signed && values.iter().all(|value| *value < 128.0),
        };
        let lowest = if signed { -128.0 } else { 0.0 };
        let byte = |value: &f32| (value - lowest) as u8;
        spread(values.iter().map(byte), bits);
        if let Some(value) = values.iter().find(|value| f32::from(byte(value)) + lowest != **value) {
            return Err(format!("holds {value}, which is no byte of packed bits ({ADVICE})"));
        }
        match values.last().map_or(0, byte).trailing_zeros() as usize >= 8 * self.bytes() - self.dim {
            true => Ok(()),
            false => Err(format!("has bits set beyond the {} of a row", self.dim)),
        }
    }
}

fn is_bit(value: f32) -> bool {
    value == 0.0 || value.abs() == 1.0
}

fn spread(bytes: impl Iterator<Item = u8>, bits: &mut [u8]) {
    let mut words = bytes.map(|byte| (u64::from(byte).wrapping_mul(BIT_TO_BYTE) >> 7 & LOW_BITS).to_le_bytes());
    let (whole, rest) = bits.as_chunks_mut::<8>();
    whole.iter_mut().zip(&mut words).for_each(|(bits, word)| *bits = word);
    rest.iter_mut().zip(words.flatten()).for_each(|(bit, value)| *bit = value);
}
