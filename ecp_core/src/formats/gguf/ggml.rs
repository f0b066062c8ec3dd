//! The tensor types of GGUF, and decoders for the quantised ones.
//!
//! Each decoder multiplies in the order that ggml does, so that the floats are the same to the bit.

use half::f16;

use crate::formats::scalar::Scalar;

/// Decodes one block.
pub(super) type DecodeBlock = fn(&[u8], &mut [f32]);

/// A tensor type: `values` values take `bytes` bytes.
pub(super) struct TensorType {
    pub(super) scalar: Scalar,
    pub(super) values: u64,
    pub(super) bytes: u64,
    pub(super) decoder: Option<DecodeBlock>,
}

/// The type with this number, if it is known.
pub(super) fn tensor_type(number: u32) -> Option<TensorType> {
    let plain = |scalar: Scalar| TensorType { values: 1, bytes: scalar.size() as u64, scalar, decoder: None };
    let quantised = |name, values, bytes, decoder: DecodeBlock| TensorType {
        scalar: Scalar::Quantised(name),
        values,
        bytes,
        decoder: Some(decoder),
    };
    let listed = |name, values, bytes| TensorType {
        scalar: Scalar::Other(format!("{name} (type {number})")),
        values,
        bytes,
        decoder: None,
    };
    Some(match number {
        0 => plain(Scalar::F32),
        1 => plain(Scalar::F16),
        24..=27 => plain(Scalar::Int(1 << (number - 24))),
        28 => plain(Scalar::F64),
        30 => plain(Scalar::Bf16),
        2 => quantised("q4_0", 32, 18, |b, out| scaled(out, half(b, 0), |i| f32::from(nibble(&b[2..], i)) - 8.0)),
        3 => quantised("q4_1", 32, 20, |b, out| offset(out, half(b, 0), half(b, 2), |i| nibble(&b[4..], i))),
        6 => quantised("q5_0", 32, 22, |b, out| scaled(out, half(b, 0), |i| f32::from(five_bits(&b[2..], i)) - 16.0)),
        7 => quantised("q5_1", 32, 24, |b, out| offset(out, half(b, 0), half(b, 2), |i| five_bits(&b[4..], i))),
        8 => quantised("q8_0", 32, 34, |b, out| scaled(out, half(b, 0), |i| f32::from(b[2 + i] as i8))),
        10 => quantised("q2_k", 256, 84, q2_k),
        11 => quantised("q3_k", 256, 110, q3_k),
        12 => quantised("q4_k", 256, 144, |b, out| six_bit_groups(b, out, |i| field(&b[16..], i, 4, 32))),
        13 => quantised("q5_k", 256, 176, |b, out| {
            six_bit_groups(b, out, |i| field(&b[48..], i, 4, 32) | field(&b[16..], i, 1, 32) << 4)
        }),
        14 => quantised("q6_k", 256, 210, q6_k),
        20 => quantised("iq4_nl", 32, 18, |b, out| scaled(out, half(b, 0), |i| level(&IQ4_LEVELS, &b[2..], i))),
        23 => quantised("iq4_xs", 256, 136, iq4_xs),
        34 => quantised("tq1_0", 256, 54, tq1_0),
        35 => quantised("tq2_0", 256, 66, |b, out| scaled(out, half(b, 64), |i| f32::from(field(b, i, 2, 32)) - 1.0)),
        39 => quantised("mxfp4", 32, 17, mxfp4),
        9 => listed("q8_1", 32, 36),
        15 => listed("q8_k", 256, 292),
        16 => listed("iq2_xxs", 256, 66),
        17 => listed("iq2_xs", 256, 74),
        18 => listed("iq3_xxs", 256, 98),
        19 => listed("iq1_s", 256, 50),
        21 => listed("iq3_s", 256, 110),
        22 => listed("iq2_s", 256, 82),
        29 => listed("iq1_m", 256, 56),
        40 => listed("nvfp4", 64, 36),
        41 => listed("q1_0", 128, 18),
        _ => return None,
    })
}

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of a 4-bit float.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// Value `i` of fields that are `bits` wide. Each run of `lanes` bytes holds `lanes` values in its lowest bits, the
/// next `lanes` in the bits above those, and so on.
#[inline(always)]
fn field(bytes: &[u8], i: usize, bits: usize, lanes: usize) -> u8 {
    let (layer, layers) = (i / lanes, 8 / bits);
    bytes[layer / layers * lanes + i % lanes] >> (layer % layers * bits) & ((1 << bits) - 1)
}

fn nibble(bytes: &[u8], i: usize) -> u8 {
    field(bytes, i, 4, 16)
}

/// A word of top bits, and then nibbles.
fn five_bits(bytes: &[u8], i: usize) -> u8 {
    field(bytes, i, 1, 1) << 4 | nibble(&bytes[4..], i)
}

fn level(levels: &[i8; 16], bytes: &[u8], i: usize) -> f32 {
    levels[usize::from(nibble(bytes, i))].into()
}

fn scaled(out: &mut [f32], scale: f32, value: impl Fn(usize) -> f32) {
    out.iter_mut().enumerate().for_each(|(i, out)| *out = scale * value(i));
}

fn offset(out: &mut [f32], scale: f32, offset: f32, code: impl Fn(usize) -> u8) {
    out.iter_mut().enumerate().for_each(|(i, out)| *out = scale * f32::from(code(i)) + offset);
}

fn q2_k(block: &[u8], out: &mut [f32]) {
    for (group, out) in out.chunks_exact_mut(16).enumerate() {
        let (scale, min) =
            (half(block, 80) * f32::from(block[group] & 15), half(block, 82) * f32::from(block[group] >> 4));
        offset(out, scale, -min, |i| field(&block[16..], 16 * group + i, 2, 32));
    }
}

fn q3_k(block: &[u8], out: &mut [f32]) {
    let code = |i| field(&block[32..], i, 2, 32) | field(block, i, 1, 32) << 2;
    for (group, out) in out.chunks_exact_mut(16).enumerate() {
        let scale = field(&block[96..], group, 4, 8) | field(&block[104..], group, 2, 4) << 4;
        scaled(out, half(block, 108) * (f32::from(scale) - 32.0), |i| f32::from(code(16 * group + i)) - 4.0);
    }
}

/// Q4_K and Q5_K: eight groups, each with a scale and a minimum of six bits.
fn six_bit_groups(block: &[u8], out: &mut [f32], code: impl Fn(usize) -> u8) {
    for (group, out) in out.chunks_exact_mut(32).enumerate() {
        let [scale, min] = [0, 1].map(|which| match (group, block[4 + 4 * which + group % 4]) {
            (0..4, byte) => byte & 63,
            (_, byte) => (byte >> 6) << 4 | block[8 + group] >> (4 * which) & 15,
        });
        offset(out, half(block, 0) * f32::from(scale), -(half(block, 2) * f32::from(min)), |i| code(32 * group + i));
    }
}

fn q6_k(block: &[u8], out: &mut [f32]) {
    let code = |i| field(block, i, 4, 64) | field(&block[128..], i, 2, 32) << 4;
    for (group, out) in out.chunks_exact_mut(16).enumerate() {
        scaled(out, half(block, 208) * f32::from(block[192 + group] as i8), |i| f32::from(code(16 * group + i)) - 32.0);
    }
}

fn iq4_xs(block: &[u8], out: &mut [f32]) {
    for (group, out) in out.chunks_exact_mut(32).enumerate() {
        let scale = field(&block[4..], group, 4, 1) | field(&block[2..], group, 2, 1) << 4;
        scaled(out, half(block, 0) * (f32::from(scale) - 32.0), |i| level(&IQ4_LEVELS, &block[8..], 32 * group + i));
    }
}

/// Each byte is a fraction of 256 whose digits in base three are the values.
fn tq1_0(block: &[u8], out: &mut [f32]) {
    scaled(out, half(block, 52), |i| {
        let (first_byte, lanes, i) = match i {
            0..160 => (0, 32, i),
            160..240 => (32, 16, i - 160),
            _ => (48, 4, i - 240),
        };
        let shifted = block[first_byte + i % lanes].wrapping_mul(3u8.pow((i / lanes) as u32));
        f32::from((u16::from(shifted) * 3) >> 8) - 1.0
    });
}

fn mxfp4(block: &[u8], out: &mut [f32]) {
    let scale = 2f64.powi(i32::from(block[0]) - 128) as f32;
    scaled(out, scale, |i| level(&FP4_LEVELS, &block[1..], i));
}
