//! Rows that are rounded to a few bits a value.
//!
//! A row is rotated, so that its values are all of a size, and its offset from the nearest of a few *origins* is rounded on
//! an even grid. The rotation follows from the dimension, and each row names its origin. So stored bytes keep their
//! meaning in any part and under any tree. They are copied, and rounded again only if their origin was a deleted row.

use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_64;

use crate::dtype::EmbeddingDtype;
use crate::kernel::{Kernels, LANES, PackedRow, Packing};
use crate::metric::Metric;
use crate::quant::{LARGEST_SQUARE, Query, Rotation};

/// A row has one byte for the number of its origin.
pub(crate) const MOST_ORIGINS: usize = 256;
/// Rotating a decoded row does not quite give its point back. Below these shares of the query's squared length, a squared
/// distance and a cosine distance are only that error, and count as 0.
const LEAST_GAP: f32 = 5e-13;
const LEAST_COSINE_DISTANCE: f32 = 1e-6;
/// A row's error is kept in this many steps to a doubling, on either side of this one.
const ERROR_STEPS: f32 = 16.0;
const ERROR_OF_ONE: f32 = 128.0;

/// What follows a row's levels. Two of its floats lend their lowest byte.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Trailer {
    /// The length of a step of the levels; and the number of the origin.
    step: u32,
    /// What the point is multiplied by, which is the row's length if it was normalised; and the error of its values.
    factor: u32,
    /// One over the point's length, or 0.
    inverse_length: f32,
    /// Of the row as it was given, which tells equal rows from those that only round alike.
    hash: u32,
}

const TRAILER: usize = size_of::<Trailer>();
const _: () = assert!(TRAILER >= Packing::OVERRUN);

fn with_byte(word: u32, byte: u8) -> u32 {
    word & !0xFF | u32::from(byte)
}

impl Trailer {
    #[inline]
    fn of(row: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(&row[row.len() - TRAILER..])
    }

    fn write(self, row: &mut [u8]) {
        let start = row.len() - TRAILER;
        row[start..].copy_from_slice(bytemuck::bytes_of(&self));
    }

    fn step(self) -> f32 {
        f32::from_bits(with_byte(self.step, 0))
    }

    fn origin(self) -> usize {
        usize::from(self.step as u8)
    }

    fn factor(self) -> f32 {
        f32::from_bits(with_byte(self.factor, 0))
    }

    /// The root mean square of what rounding changed in the point's values.
    fn error(self) -> f32 {
        self.step() * ((f32::from(self.factor as u8) - ERROR_OF_ONE) / ERROR_STEPS).exp2()
    }

    fn set_error(&mut self, error: f32) {
        let steps = f64::from(error / self.step()).log2() as f32 * ERROR_STEPS;
        self.factor = with_byte(self.factor, (steps + ERROR_OF_ONE).round() as u8);
    }
}

/// How far rounding has moved a row, as one query sees it.
pub(crate) struct Blur {
    /// The standard deviation of the error in its distance.
    pub(crate) deviation: f32,
    /// The row's squared error, over its squared distance from the query.
    pub(crate) share: f32,
    /// Rows that were equal have the same.
    pub(crate) hash: u32,
}

#[derive(Clone)]
pub(crate) struct Rounding {
    pub(super) packing: Packing,
    /// `None` for rows that are too short to rotate.
    rotation: Option<Arc<Rotation>>,
    /// Rotated and spread. The first is zero.
    origins: Vec<Arc<[f32]>>,
}

impl PartialEq for Rounding {
    fn eq(&self, other: &Self) -> bool {
        (self.packing, &self.origins) == (other.packing, &other.origins)
    }
}

impl fmt::Debug for Rounding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rounding").field(&self.packing).field(&self.origins).finish()
    }
}

impl Rounding {
    /// `origins` are as [`Self::origins`] gave them.
    pub(super) fn new(packing: Packing, origins: Vec<Vec<f32>>) -> Self {
        let spread = |mut origin: Vec<f32>| {
            origin.resize(packing.width(), 0.0);
            packing.spread(&mut origin);
            origin.into()
        };
        let rotation = (packing.dim >= LANES).then(|| Rotation::fixed(packing.dim).into());
        Self { packing, rotation, origins: [Vec::new()].into_iter().chain(origins).map(spread).collect() }
    }

    /// The rotated origins, but for the first.
    pub(super) fn origins(&self) -> Vec<Vec<f32>> {
        let gather = |origin: &Arc<[f32]>| {
            let mut origin = origin.to_vec();
            self.packing.gather(&mut origin);
            origin.truncate(self.packing.dim);
            origin
        };
        self.origins[1..].iter().map(gather).collect()
    }

    pub(super) fn bytes(&self) -> usize {
        self.packing.bytes() + TRAILER
    }

    /// Rotates and spreads the values at the front of `point`.
    fn rotate(&self, kernels: Kernels, point: &mut [f32]) {
        self.rotation.iter().for_each(|rotation| rotation.apply(kernels, &mut point[..self.packing.dim]));
        self.packing.spread(point);
    }

    /// The number of the origin that is nearest to `point`, and its squared distance.
    fn nearest(&self, kernels: Kernels, point: &[f32]) -> (usize, f32) {
        let gaps = self.origins.iter().map(|origin| gap(kernels, point, origin)).enumerate();
        gaps.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    }

    /// Makes `mean` an origin, if there are fewer than `most` and none is within this squared distance of it.
    pub(crate) fn offer_origin(&mut self, mut mean: Vec<f32>, near: f32, most: usize) {
        mean.resize(self.packing.width(), 0.0);
        self.rotate(Kernels::best(), &mut mean);
        if self.origins.len() < most && self.nearest(Kernels::best(), &mean).1 > near {
            self.origins.push(mean.into());
        }
    }

    /// Takes on the origins of rows that are to be [inherited](Self::inherit), and says whether they all fit.
    pub(crate) fn adopt_origins(&mut self, other: &Self) -> bool {
        for origin in other.origins.iter().filter(|_| other.packing == self.packing) {
            if !self.origins.contains(origin) {
                self.origins.push(origin.clone());
            }
        }
        self.origins.len() <= MOST_ORIGINS
    }

    pub(crate) fn uses(&self, metric: Metric) -> OriginUses<'_> {
        let count = self.origins.len();
        let same = if metric == Metric::Cosine { LEAST_COSINE_DISTANCE } else { LEAST_GAP };
        OriginUses { rounding: self, same, first_live: vec![None; count], is_dead: vec![false; count] }
    }

    /// Rounds `rows` of `dtype`, which are first normalised if the metric is cosine. An invalid row is stored as zeros.
    pub(super) fn round(&self, metric: Metric, dtype: EmbeddingDtype, rows: &[u8], out: &mut [u8]) {
        let (kernels, packing) = (Kernels::best(), self.packing);
        // The clipping that loses least for normal values, as a multiple of their root mean square.
        let reach = match packing.bits {
            8 => 3.9,
            6 => 3.3,
            _ => 2.5,
        };
        let (mut point, mut rounded) = (vec![0.0; packing.width()], vec![0.0; packing.width()]);
        for (row, out) in rows.chunks_exact(packing.dim * dtype.size()).zip(out.chunks_exact_mut(self.bytes())) {
            let square = kernels.widen(dtype, row, &mut point);
            let mut trailer = Trailer { hash: hash_of(&point[..packing.dim]), ..Trailer::default() };
            if square > 0.0 && square <= LARGEST_SQUARE {
                trailer.factor = with_byte(if metric == Metric::Cosine { square.sqrt() } else { 1.0 }.to_bits(), 0);
                kernels.scale_and_shift(&mut point, trailer.factor().recip(), &self.origins[0]);
                self.rotate(kernels, &mut point);
                let origin = self.nearest(kernels, &point).0;
                rounded.copy_from_slice(&point);
                kernels.scale_and_shift(&mut rounded, 1.0, &self.origins[origin]);
                trailer.step = with_byte(kernels.round(packing, &rounded, reach, out).to_bits(), origin as u8);
                kernels.unpack(packing, self.point(out, trailer), &mut rounded);
                trailer.inverse_length =
                    Some(kernels.square(&rounded).sqrt().recip()).filter(|x| x.is_finite()).unwrap_or(0.0);
                trailer.set_error((gap(kernels, &point, &rounded) / packing.dim as f32).sqrt());
            } else {
                out.fill(0);
            }
            trailer.write(out);
        }
    }

    /// Amends `rows`, just rounded from the decoded `earlier` rows of `other`. At the same bits they become copies of those,
    /// and otherwise they carry their hashes and errors on.
    pub(crate) fn inherit(&self, other: &Self, earlier: &[u8], rows: &mut [u8]) {
        let place = |origin: &Arc<[f32]>| self.origins.iter().position(|own| Arc::ptr_eq(own, origin) || own == origin);
        let places: Vec<_> = other.origins.iter().map(place).collect();
        for (earlier, row) in earlier.chunks_exact(other.bytes()).zip(rows.chunks_exact_mut(self.bytes())) {
            let (old, mut new) = (Trailer::of(earlier), Trailer::of(row));
            if let Some(Some(origin)) = places.get(old.origin()).filter(|_| other.packing == self.packing) {
                row.copy_from_slice(earlier);
                new = Trailer { step: with_byte(old.step, *origin as u8), ..old };
            } else {
                new.hash = old.hash;
                new.set_error(new.error().hypot(old.error() * old.factor() / new.factor()));
            }
            new.write(row);
        }
    }

    /// A row that names no origin has been damaged in a way that its checksum missed, and gets the first.
    #[inline]
    fn point<'a>(&'a self, row: &'a [u8], trailer: Trailer) -> PackedRow<'a> {
        let origin = self.origins.get(trailer.origin()).unwrap_or(&self.origins[0]);
        PackedRow { bytes: row, origin, step: trailer.step() }
    }

    /// Passes each of the stored `rows` to `visit`, decoded.
    pub(super) fn decode(&self, rows: &[u8], mut visit: impl FnMut(&[f32])) {
        let (kernels, mut point) = (Kernels::best(), vec![0.0; self.packing.width()]);
        for row in rows.chunks_exact(self.bytes()) {
            let trailer = Trailer::of(row);
            kernels.unpack(self.packing, self.point(row, trailer), &mut point);
            kernels.scale_and_shift(&mut point, trailer.factor(), &self.origins[0]);
            self.packing.gather(&mut point);
            let values = &mut point[..self.packing.dim];
            self.rotation.iter().for_each(|rotation| rotation.undo(kernels, values));
            visit(values);
        }
    }

    /// Gives a query its rotated values, followed by one over its length and its dot product with each origin.
    pub(super) fn aim(&self, kernels: Kernels, query: &mut Query) {
        let Packing { dim, .. } = self.packing;
        query.as_stored.resize(size_of::<f32>() * (self.packing.width() + 1 + self.origins.len()));
        let (point, sums) = query.as_stored.floats_mut().split_at_mut(self.packing.width());
        point[..dim].copy_from_slice(&query.values.floats()[..dim]);
        self.rotate(kernels, point);
        sums[..2].copy_from_slice(&[if query.square > 0.0 { query.square.sqrt().recip() } else { 0.0 }, 0.0]);
        for (dot, origin) in sums[2..].iter_mut().zip(&self.origins[1..]) {
            *dot = -kernels.distance(Metric::Ip, EmbeddingDtype::F32, point, 0.0, bytemuck::cast_slice(origin));
        }
    }

    /// The distance of the decoded row from a query that has been [aimed](Self::aim).
    pub(super) fn distance(&self, kernels: Kernels, metric: Metric, query: &Query, row: &[u8]) -> f32 {
        let (trailer, (point, sums)) = (Trailer::of(row), query.as_stored.floats().split_at(self.packing.width()));
        if metric == Metric::L2 {
            let gap = kernels.packed_gap(self.packing, point, self.point(row, trailer), trailer.factor());
            return if gap > LEAST_GAP * query.square { gap } else { 0.0 };
        }
        let to_origin = sums.get(1 + trailer.origin()).unwrap_or(&0.0);
        let dot = to_origin + trailer.step() * kernels.dot_levels(self.packing, point, row);
        if metric == Metric::Ip {
            return 0.0 - dot * trailer.factor();
        }
        let distance = 1.0 - dot * trailer.inverse_length * sums[0];
        if distance > LEAST_COSINE_DISTANCE { distance.min(2.0) } else { 0.0 }
    }

    /// What the row's error, which was measured as it was rounded, does to its distance from an aimed query.
    pub(crate) fn blur(&self, metric: Metric, query: &Query, row: &[u8]) -> Blur {
        let (kernels, trailer, width) = (Kernels::best(), Trailer::of(row), self.packing.width());
        let (packed, mut point) = (self.point(row, trailer), vec![0.0; width]);
        kernels.unpack(self.packing, packed, &mut point);
        let (rotated, sums) = query.as_stored.floats().split_at(width);
        let (query_scale, row_scale) = match metric {
            Metric::Cosine => (f64::from(sums[0]), f64::from(trailer.inverse_length)),
            _ => (1.0, f64::from(trailer.factor())),
        };
        let (mut gap, mut slope, mut along, mut offset) = (0.0, 0.0, 0.0, f64::MIN_POSITIVE);
        for ((query, value), origin) in rotated.iter().zip(&point).zip(packed.origin) {
            let (query, level) = (f64::from(*query) * query_scale, f64::from(value - origin));
            let apart = query - f64::from(*value) * row_scale;
            let rate = if metric == Metric::Ip { query } else { apart };
            (gap, slope) = (gap + apart * apart, slope + rate * rate);
            (along, offset) = (along + rate * level, offset + level * level);
        }
        // An offset keeps its length, so the error lies across it. Near the query, the error's own square counts too.
        let (variance, dim) = ((f64::from(trailer.error()) * row_scale).powi(2), self.packing.dim as f64);
        let across = (slope - along * along / offset).max(0.0) + variance * dim / 2.0;
        let deviation = (variance * across).sqrt() * if metric == Metric::L2 { 2.0 } else { 1.0 };
        Blur { deviation: deviation as f32, share: (variance * dim / gap) as f32, hash: trailer.hash }
    }
}

/// How the stored rows use each origin.
pub(crate) struct OriginUses<'a> {
    rounding: &'a Rounding,
    /// A point is an origin itself if their squared distance is within this share of its squared length.
    same: f32,
    /// For each origin: the point of its first live row, and whether it is itself the point of a dead one.
    first_live: Vec<Option<Arc<[f32]>>>,
    is_dead: Vec<bool>,
}

impl OriginUses<'_> {
    pub(crate) fn note(&mut self, row: &[u8], is_dead: bool) {
        let (rounding, trailer, kernels) = (self.rounding, Trailer::of(row), Kernels::best());
        let Some(first_live) = self.first_live.get_mut(trailer.origin()).filter(|first| is_dead || first.is_none())
        else {
            return;
        };
        let (packed, mut point) = (rounding.point(row, trailer), vec![0.0; rounding.packing.width()]);
        kernels.unpack(rounding.packing, packed, &mut point);
        if is_dead {
            self.is_dead[trailer.origin()] |= gap(kernels, &point, packed.origin) <= self.same * kernels.square(&point);
        } else {
            *first_live = Some(point.into());
        }
    }

    /// Leaves out the origins that no live row uses, and moves each that is a dead row to a live one.
    pub(crate) fn into_rounding(self) -> Rounding {
        let mut rounding = self.rounding.clone();
        let uses = self.rounding.origins.iter().zip(self.first_live).zip(self.is_dead).skip(1);
        let kept =
            uses.filter_map(|((origin, live), is_dead)| live.map(|live| if is_dead { live } else { origin.clone() }));
        rounding.origins.splice(1.., kept);
        rounding
    }
}

fn gap(kernels: Kernels, a: &[f32], b: &[f32]) -> f32 {
    kernels.distance(Metric::L2, EmbeddingDtype::F32, a, 0.0, bytemuck::cast_slice(b))
}

pub(super) fn hash_of(values: &[f32]) -> u32 {
    xxh3_64(bytemuck::cast_slice(values)) as u32
}

/// The [`hash_of`] the values that a stored row was rounded from.
pub(super) fn hash_in(row: &[u8]) -> u32 {
    Trailer::of(row).hash
}
