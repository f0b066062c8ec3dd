//! How rows are stored. Whatever reads or writes stored rows goes through [`RowFormat`], so an encoding has one home.
//!
//! A row has up to three forms. It is *stored* as bytes in a part. It is *shown* to the user as those bytes, or decoded if
//! they are rounded. Its *values* are what the tree and the codes see: the shown row, with any bits unpacked.

mod bits;
mod rounded;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::array::ZarrType;
use super::array_writer::ArrayWriter;
use super::layout::arrays;
use super::unit::UnitWriter;
use crate::dtype::{EmbeddingDtype, MAX_DIM, Store};
use crate::error::{Result, invalid};
use crate::flags::METRIC;
use crate::kernel::{Kernels, Packing};
use crate::metric::Metric;
use crate::quant::{LARGEST_SQUARE, Query, Space};
pub(crate) use bits::Bits;
pub(crate) use rounded::{Blur, MOST_ORIGINS, Rounding};

/// The names of the encodings among a manifest's features.
pub(super) const ROUNDED_FEATURE: &str = "rounded_rows";
pub(super) const BITS_FEATURE: &str = "hamming";

#[derive(Debug, Clone, PartialEq)]
enum Encoding {
    /// Each row is `dim` values of one type, end to end.
    Plain,
    Rounded(Rounding),
    Bits(Bits),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Record", into = "Record")]
pub(crate) struct RowFormat {
    dim: usize,
    /// That of shown rows.
    dtype: EmbeddingDtype,
    bytes: usize,
    encoding: Encoding,
}

/// The members of a manifest that give its [`RowFormat`]. The dimension of plain rows is left to [`RowFormat::complete`].
#[derive(Serialize, Deserialize)]
struct Record {
    dtype: EmbeddingDtype,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rounding: Option<RoundingRecord>,
}

#[derive(Serialize, Deserialize)]
struct RoundingRecord {
    bits: usize,
    dim: usize,
    origins: Vec<Vec<f32>>,
}

impl From<RowFormat> for Record {
    fn from(format: RowFormat) -> Self {
        let record = |of: &Rounding| RoundingRecord { bits: of.packing.bits, dim: format.dim, origins: of.origins() };
        Self { dtype: format.dtype, rounding: format.rounding().map(record) }
    }
}

impl TryFrom<Record> for RowFormat {
    type Error = &'static str;

    fn try_from(record: Record) -> Result<Self, Self::Error> {
        let Some(RoundingRecord { bits, dim, origins }) = record.rounding else {
            return Ok(Self::plain(0, record.dtype));
        };
        let fits = origins.len() < MOST_ORIGINS && origins.iter().all(|origin| origin.len() == dim);
        let sound = fits && Store::of_bits(bits).is_some() && (1..=MAX_DIM).contains(&dim);
        sound.then(|| Self::rounded(Packing { bits, dim }, origins)).ok_or("the rounding of the rows is damaged")
    }
}

impl RowFormat {
    pub(crate) fn plain(dim: usize, dtype: EmbeddingDtype) -> Self {
        Self { dim, dtype, bytes: dim * dtype.size(), encoding: Encoding::Plain }
    }

    pub(crate) fn of_bits(bits: Bits) -> Self {
        Self { dim: bits.dim, dtype: bits.dtype(), bytes: bits.bytes(), encoding: Encoding::Bits(bits) }
    }

    fn rounded(packing: Packing, origins: Vec<Vec<f32>>) -> Self {
        let rounding = Rounding::new(packing, origins);
        Self {
            bytes: rounding.bytes(),
            encoding: Encoding::Rounded(rounding),
            ..Self::plain(packing.dim, EmbeddingDtype::F32)
        }
    }

    /// For rows of `dim` numbers.
    pub(crate) fn new(dim: usize, store: Store) -> Self {
        match store.bits() {
            Some(bits) => Self::rounded(Packing { bits, dim }, Vec::new()),
            None => Self::plain(dim, store.dtype().unwrap_or(EmbeddingDtype::F32)),
        }
    }

    /// The format that was read from a manifest, with what the rest of that says; or `None` if they contradict each other.
    pub(super) fn complete(self, dim: usize, metric: Metric) -> Option<Self> {
        match (self.is_plain(), metric == Metric::Hamming) {
            (true, false) => Some(Self::plain(dim.min(MAX_DIM), self.dtype)),
            (true, true) => {
                let bits = Bits { dim, signed: self.dtype == EmbeddingDtype::Int8 };
                (bits.dtype() == self.dtype).then(|| Self::of_bits(bits))
            }
            (false, hamming) => (self.dim == dim && !hamming).then_some(self),
        }
    }

    /// What a reader must understand.
    pub(super) fn feature(&self) -> Option<&'static str> {
        match self.encoding {
            Encoding::Plain => None,
            Encoding::Rounded(_) => Some(ROUNDED_FEATURE),
            Encoding::Bits(_) => Some(BITS_FEATURE),
        }
    }

    pub(crate) fn store(&self) -> Store {
        self.rounding().and_then(|rounding| Store::of_bits(rounding.packing.bits)).unwrap_or(self.dtype.into())
    }

    /// Whether the three forms of a row are the same.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.encoding, Encoding::Plain)
    }

    pub(crate) fn rounding(&self) -> Option<&Rounding> {
        if let Encoding::Rounded(rounding) = &self.encoding { Some(rounding) } else { None }
    }

    pub(crate) fn rounding_mut(&mut self) -> Option<&mut Rounding> {
        if let Encoding::Rounded(rounding) = &mut self.encoding { Some(rounding) } else { None }
    }

    #[inline]
    pub(crate) fn bits(&self) -> Option<Bits> {
        if let Encoding::Bits(bits) = self.encoding { Some(bits) } else { None }
    }

    pub(crate) fn dim(&self) -> usize {
        self.dim
    }

    /// The type that rows are converted to on their way in, if that is how they are stored.
    pub(crate) fn plain_dtype(&self) -> Option<EmbeddingDtype> {
        self.is_plain().then_some(self.dtype)
    }

    /// The type of a shown row.
    pub(crate) fn dtype(&self) -> EmbeddingDtype {
        self.dtype
    }

    /// The numbers in a shown row.
    pub(crate) fn shown_len(&self) -> usize {
        self.bits().map_or(self.dim, Bits::bytes)
    }

    /// The size of a stored row.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Begins the array that holds a unit's rows.
    pub(crate) fn array(&self, unit: &UnitWriter) -> Result<ArrayWriter> {
        match self.encoding {
            Encoding::Rounded(_) => unit.array(arrays::VECTORS, ZarrType::Uint8, Some(self.bytes)),
            _ => unit.array(arrays::VECTORS, self.dtype.into(), Some(self.shown_len())),
        }
    }

    /// The stored form of `rows`, which are values of `dtype`.
    pub(crate) fn encode<'a>(&self, metric: Metric, dtype: EmbeddingDtype, rows: &'a [u8]) -> Cow<'a, [u8]> {
        let mut stored = Vec::new();
        let bytes = rows.len() / (self.dim * dtype.size()) * self.bytes;
        match &self.encoding {
            Encoding::Plain => return rows.into(),
            Encoding::Rounded(rounding) => {
                stored.resize(bytes, 0);
                rounding.round(metric, dtype, rows, &mut stored);
            }
            Encoding::Bits(bits) => {
                stored.resize(bytes, 0);
                let rows = rows.chunks_exact(self.dim).zip(stored.chunks_exact_mut(self.bytes));
                rows.for_each(|(row, out)| bits.pack(row, out));
            }
        }
        stored.into()
    }

    /// Writes stored rows as they are shown.
    pub(crate) fn show(&self, rows: &[u8], mut out: &mut [u8]) {
        let Some(rounding) = self.rounding() else { return out.copy_from_slice(rows) };
        rounding.decode(rows, |values| {
            let row = out.split_off_mut(..size_of_val(values));
            row.into_iter().for_each(|row| EmbeddingDtype::F32.narrow(values, row));
        });
    }

    /// Writes the values of the rounded rows that were `stored` for `given` ones of `dtype`. One that is invalid was stored
    /// as zeros, and keeps its own values, so that it is still found to be.
    pub(crate) fn reread(&self, stored: &[u8], (dtype, given): (EmbeddingDtype, &[u8]), values: &mut [f32]) {
        self.show(stored, bytemuck::cast_slice_mut(values));
        for (values, given) in values.chunks_exact_mut(self.dim).zip(given.chunks_exact(self.dim * dtype.size())) {
            if values.iter().all(|value| *value == 0.0) {
                dtype.widen(given, values);
                if Kernels::best().square(values) <= LARGEST_SQUARE {
                    values.fill(0.0);
                }
            }
        }
    }

    /// The values of a stored row.
    pub(crate) fn decode(&self, row: &[u8]) -> Vec<f32> {
        let mut values = vec![0.0; self.dim];
        self.decode_into(row, &mut values);
        values
    }

    #[inline]
    pub(crate) fn decode_into(&self, row: &[u8], values: &mut [f32]) {
        match &self.encoding {
            Encoding::Plain => self.dtype.widen(row, values),
            Encoding::Rounded(rounding) => rounding.decode(row, |decoded| values.copy_from_slice(decoded)),
            Encoding::Bits(bits) => {
                let mut unpacked = vec![0; self.dim];
                bits.unpack(row, &mut unpacked);
                EmbeddingDtype::UInt8.widen(&unpacked, values);
            }
        }
    }

    /// Turns the values of rows into the numbers that are shown.
    pub(crate) fn shown(&self, values: Vec<f32>) -> Vec<f32> {
        let Some(bits) = self.bits() else { return values };
        let unpacked: Vec<u8> = values.iter().map(|value| *value as u8).collect();
        let mut shown = vec![0.0; values.len() / self.dim * bits.bytes()];
        self.dtype.widen(&self.encode(Metric::Hamming, EmbeddingDtype::UInt8, &unpacked), &mut shown);
        shown
    }

    /// Whether a caller's rows or queries may have `len` numbers.
    pub(crate) fn takes(&self, len: usize) -> bool {
        len == self.dim || len == self.shown_len()
    }

    /// Refuses rows of `len` booleans, unless each is a bit of a row. As numbers, a mask would pass for vectors.
    pub(crate) fn require_booleans(&self, name: &str, len: usize) -> Result<()> {
        match self.bits() {
            Some(bits) if bits.dim == len => Ok(()),
            Some(Bits { dim, .. }) => Err(invalid!("{name}: rows have {len} booleans, but the index has {dim} bits")),
            None => Err(invalid!(
                "{name}: holds booleans, which are vectors only under {}; build with that, or give numbers",
                METRIC.with(Metric::Hamming)
            )),
        }
    }

    /// The values of a caller's queries, which have `len` numbers each and came as `dtype`. `name` names one by its place.
    #[inline]
    pub(crate) fn query_values<'a>(
        &self,
        queries: Cow<'a, [f32]>,
        (len, dtype): (usize, EmbeddingDtype),
        name: impl Fn(usize) -> String,
    ) -> Result<Cow<'a, [f32]>> {
        let Some(bits) = self.bits().map(|bits| bits.signed_like(&queries)) else { return Ok(queries) };
        let (mut unpacked, mut values) = (vec![0; self.dim], vec![0.0; queries.len() / len * self.dim]);
        for (place, (query, out)) in queries.chunks_exact(len).zip(values.chunks_exact_mut(self.dim)).enumerate() {
            bits.read(query, dtype, &mut unpacked).map_err(|reason| invalid!("{} {reason}", name(place)))?;
            EmbeddingDtype::UInt8.widen(&unpacked, out);
        }
        Ok(values.into())
    }

    /// Readies a query for [`Self::distance`], once its values are final.
    #[inline]
    pub(crate) fn aim(&self, kernels: Kernels, query: &mut Query) {
        match &self.encoding {
            Encoding::Plain => {}
            Encoding::Rounded(rounding) => rounding.aim(kernels, query),
            Encoding::Bits(bits) => {
                let unpacked: Vec<u8> =
                    query.values.floats()[..self.dim].iter().map(|bit| u8::from(*bit > 0.5)).collect();
                query.as_stored.resize(self.bytes);
                bits.pack(&unpacked, &mut query.as_stored);
            }
        }
    }

    /// The distance of a stored row from a query that has been [aimed](Self::aim). It is exact for the row as it is shown.
    #[inline]
    pub(crate) fn distance(&self, kernels: Kernels, metric: Metric, query: &Query, row: &[u8]) -> f32 {
        let plain = |dtype, row| kernels.distance(metric, dtype, query.values.floats(), query.square, row);
        match &self.encoding {
            Encoding::Plain => plain(self.dtype, row),
            Encoding::Rounded(rounding) => rounding.distance(kernels, metric, query, row),
            Encoding::Bits(_) if metric == Metric::Hamming => kernels.hamming(&query.as_stored, row) as f32,
            Encoding::Bits(_) => plain(EmbeddingDtype::F32, bytemuck::cast_slice(&self.decode(row))),
        }
    }

    /// Writes a stored row's position in `space`, and returns its lift unless the row is invalid.
    #[inline]
    pub(crate) fn place(&self, space: &Space, row: &[u8], position: &mut [f32]) -> Option<f32> {
        match self.encoding {
            Encoding::Plain => space.prepare(self.dtype, row, position),
            _ => space.prepare(EmbeddingDtype::F32, bytemuck::cast_slice(&self.decode(row)), position),
        }
    }

    /// Bytes that tell what stored `rows` were made from. Those of a run of rows are those of each, joined.
    pub(crate) fn identity<'a>(&self, rows: &'a [u8]) -> Cow<'a, [u8]> {
        match self.encoding {
            Encoding::Rounded(_) => {
                rows.chunks_exact(self.bytes).flat_map(|row| rounded::hash_in(row).to_le_bytes()).collect()
            }
            _ => rows.into(),
        }
    }

    /// The [identity](Self::identity) that `rows`, which are values of `dtype`, would have once they were stored.
    pub(crate) fn identity_of_given<'a>(&self, dtype: EmbeddingDtype, rows: &'a [u8]) -> Cow<'a, [u8]> {
        if self.rounding().is_none() {
            return self.encode(Metric::default(), dtype, rows);
        }
        let mut values = vec![0.0; self.dim];
        let hash = |row| {
            dtype.widen(row, &mut values);
            rounded::hash_of(&values).to_le_bytes()
        };
        rows.chunks_exact(self.dim * dtype.size()).flat_map(hash).collect()
    }
}
