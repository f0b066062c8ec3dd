//! Maps rows and queries of any metric into one Euclidean space: scaled, centred and rotated.
//!
//! There, a row's *key* is its squared distance from the query plus the row's *lift*, and keys order rows as the
//! metric does. Cosine normalises first. For the inner product the lift is minus the row's squared length, since
//! `|q - x|^2 - |x|^2 = |q|^2 - 2 q.x`.

use super::code::blur;
use super::rotation::Rotation;
use super::{code_bits, width_of};
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::kernel::{AlignedBytes, Kernels, Lut};
use crate::metric::Metric;

/// The largest squared length of a row or query. Beyond it, distances would overflow an f32.
pub(crate) const LARGEST_SQUARE: f32 = 1e36;

/// A new row must have a value this large, unless it is all zeros. Products of such rows stay well above the least f32.
pub(crate) const SMALLEST_VALUE: f32 = 1e-15;
/// Takes any query that is shorter than [`SMALLEST_VALUE`], down to the least f32, to an ordinary length: 2^100.
const MAGNIFICATION: f32 = (1u128 << 100) as f32;
/// Inner products below this have lost digits to underflow.
const SMALLEST_PRODUCT: f64 = 1e-36;
/// A spread below this share of the rows' length is lost in their rounding, so it is not scaled up any further.
const LEAST_SPREAD: f64 = 1e-6;
/// The scale stays within this power of two, so that its square fits an f32.
const MOST_SCALE_BITS: i32 = 60;
/// The rounding in a key, as a share of the terms that cancel in it: a few dozen steps of an f32.
const KEY_ERROR: f32 = 4e-6;

/// Nine rows in ten count as ordinary, whatever their lengths.
const ORDINARY_SHARE: f64 = 0.9;
/// A row whose squared length is this many times an ordinary row's would drag the origin and the scale after it.
const GIANT: f32 = 1000.0;
/// A stray's squared distance from the origin is at least this many times an ordinary row's. The tree finds nearer rows.
const STRAY: f32 = 1.7;
/// Version 1 recorded no bound, so there it is this many times the rows' variance.
const STRAY_VARIANCES: f32 = 2.5;

#[derive(Clone)]
pub(crate) struct Space {
    pub(crate) kernels: Kernels,
    pub(crate) metric: Metric,
    pub(crate) dim: usize,
    /// Brings the rows' spread near 1. It is a power of two, so that scaling rounds nothing.
    scale: f32,
    /// The rows' root-mean-square length, after scaling.
    row_length: f32,
    /// The scaled mean.
    origin: Vec<f32>,
    rotation: Rotation,
    /// A row whose position has a greater squared length is a *stray*. Under the inner product such rows answer queries
    /// from all around, whatever leaf they lie in. Under the other metrics it is infinite.
    stray_square: f32,
}

/// The value that a `share` of `values` do not exceed, or 0 if there are none.
pub(crate) fn quantile(values: &mut [f32], share: f64) -> f32 {
    let place = (values.len().saturating_sub(1) as f64 * share).ceil() as usize;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(place, f32::total_cmp).1 }
}

impl Space {
    /// Every query scans the strays, so training leaves no more than about this many.
    pub(crate) const USUAL_STRAYS: usize = 1024;

    /// Fits a space to the rows that `visit` gives it, which it does three times.
    pub(crate) fn fit<E>(
        metric: Metric,
        dim: usize,
        dtype: EmbeddingDtype,
        seed: u64,
        visit: impl Fn(&mut dyn FnMut(&[u8])) -> Result<(), E>,
    ) -> Result<Self, E> {
        let (kernels, width, metric) = (Kernels::best(), width_of(dim), metric.of_floats());
        let mut values = vec![0.0; width];
        let mut lengths = Vec::new();
        visit(&mut |row| lengths.push(kernels.widen(dtype, row, &mut values)))?;
        let giant = GIANT * quantile(&mut lengths, ORDINARY_SHARE);
        let mut each_row = |add: &mut dyn FnMut(&[f32], f64)| {
            visit(&mut |row| {
                let square = kernels.widen(dtype, row, &mut values);
                if square <= giant || giant == 0.0 || metric == Metric::Cosine {
                    add(&values, f64::from(unit_factor(metric, square)));
                }
            })
        };
        let (mut mean, mut rows) = (vec![0.0; width], 0.0f64);
        each_row(&mut |values, factor| {
            rows += 1.0;
            mean.iter_mut().zip(values).for_each(|(sum, value)| *sum += f64::from(*value) * factor);
        })?;
        mean.iter_mut().for_each(|sum| *sum /= rows.max(1.0));
        let mut squares = vec![0.0; width];
        each_row(&mut |values, factor| {
            for ((sum, value), mean) in squares.iter_mut().zip(values).zip(&mean) {
                *sum += (f64::from(*value) * factor - mean).powi(2);
            }
        })?;
        let variance = squares.iter().sum::<f64>() / rows.max(1.0);
        let length = (variance + mean.iter().map(|value| value * value).sum::<f64>()).sqrt();
        let spread = if length > 0.0 { variance.sqrt().max(length * LEAST_SPREAD) } else { 1.0 };
        let scale = 2f64.powi(-(spread.log2().round() as i32).clamp(-MOST_SCALE_BITS, MOST_SCALE_BITS));
        Ok(Self {
            kernels,
            metric,
            dim,
            scale: scale as f32,
            row_length: (length.max(spread) * scale) as f32,
            origin: mean.iter().map(|value| (value * scale) as f32).collect(),
            rotation: Rotation::random(width, &mut fastrand::Rng::with_seed(seed)),
            stray_square: f32::INFINITY,
        })
    }

    /// Decides which rows are strays, from a sample of `rows` rows.
    pub(crate) fn bound<E>(
        &mut self,
        dtype: EmbeddingDtype,
        rows: usize,
        visit: impl Fn(&mut dyn FnMut(&[u8])) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut position, mut squares) = (vec![0.0; self.width()], Vec::new());
        visit(&mut |row| {
            squares.extend(self.prepare(dtype, row, &mut position).map(|_| self.kernels.square(&position)))
        })?;
        let all_but_few = quantile(&mut squares, (1.0 - Self::USUAL_STRAYS as f64 / rows as f64).max(0.0));
        self.stray_square = all_but_few.max(STRAY * quantile(&mut squares, ORDINARY_SHARE));
        Ok(())
    }

    #[inline]
    pub(crate) fn is_stray(&self, position: &[f32]) -> bool {
        self.stray_square < f32::INFINITY && self.kernels.square(position) > self.stray_square
    }

    /// Moves a stray to the edge of the other rows. It is found without the tree, so it should not shape it.
    pub(crate) fn draw_in(&self, position: &mut [f32]) {
        if self.is_stray(position) {
            let factor = (self.stray_square / self.kernels.square(position)).sqrt();
            position.iter_mut().for_each(|value| *value *= factor);
        }
    }

    /// The scale, the row length, the origin, the rotation's factors, and under the inner product the strays' bound.
    pub(crate) fn to_floats(&self) -> Vec<f32> {
        let bound = if self.metric == Metric::Ip { &[self.stray_square][..] } else { &[] };
        [&[self.scale, self.row_length], &self.origin[..], self.rotation.factors(), bound].concat()
    }

    /// The inverse of [`Self::to_floats`], or `None` if there are too few or too many.
    pub(crate) fn from_floats(metric: Metric, dim: usize, floats: &[f32]) -> Option<Self> {
        let (width, metric) = (width_of(dim), metric.of_floats());
        let (rounds, span) = Rotation::shape(width);
        let (&[scale, row_length], floats) = floats.split_first_chunk()?;
        let (origin, factors) = floats.split_at_checked(width)?;
        let ((factors, bound), kernels) = (factors.split_at_checked(rounds * span)?, Kernels::best());
        let stray_square = match (metric, bound) {
            (Metric::Ip, &[bound]) => bound,
            // The scale keeps the variance at a half or more, which the difference may have lost to rounding.
            (Metric::Ip, []) => STRAY_VARIANCES * (row_length * row_length - kernels.square(origin)).max(0.5),
            (_, []) => f32::INFINITY,
            _ => return None,
        };
        let (origin, rotation) = (origin.to_vec(), Rotation::new(width, factors.to_vec()));
        Some(Self { kernels, metric, dim, scale, row_length, origin, rotation, stray_square })
    }

    pub(crate) fn width(&self) -> usize {
        self.origin.len()
    }

    /// The mean squared distance of the training rows from their mean, after scaling.
    #[inline]
    pub(crate) fn variance(&self) -> f32 {
        // The scale brings it within a factor of two of 1, which bounds what cancelling can do to the difference.
        (self.row_length * self.row_length - self.kernels.square(&self.origin)).clamp(0.5, 2.0)
    }

    /// The mean of the training rows, and about their mean squared distance from it.
    pub(crate) fn moments(&self) -> (Vec<f32>, f32) {
        let mean = self.origin[..self.dim].iter().map(|value| value / self.scale);
        (mean.collect(), self.variance() / self.scale / self.scale)
    }

    fn place(&self, values: &mut [f32], factor: f32) {
        self.kernels.scale_and_shift(values, factor, &self.origin);
        self.rotation.apply(self.kernels, values);
    }

    /// Writes a stored row's position, and returns its lift; or `None` if it holds NaN or is too large.
    pub(crate) fn prepare(&self, dtype: EmbeddingDtype, row: &[u8], out: &mut [f32]) -> Option<f32> {
        let square = Some(self.kernels.widen(dtype, row, out)).filter(|square| *square <= LARGEST_SQUARE)?;
        let scale = self.scale;
        self.place(out, scale * unit_factor(self.metric, square));
        Some(match self.metric {
            Metric::Ip => -square * scale * scale,
            // A row of zeros sits at the centre of the sphere, but is as far as a row at right angles.
            Metric::Cosine if square == 0.0 => scale * scale,
            Metric::L2 | Metric::Hamming | Metric::Cosine => 0.0,
        })
    }

    /// The position of the zero vector.
    pub(crate) fn zero(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.width()];
        self.place(&mut values, 1.0);
        values
    }

    /// Turns a position back into a row.
    pub(crate) fn restore(&self, mut values: Vec<f32>) -> Vec<f32> {
        self.rotation.undo(self.kernels, &mut values);
        values.iter_mut().zip(&self.origin).for_each(|(value, origin)| *value = (*value + origin) / self.scale);
        values.truncate(self.dim);
        values
    }

    /// Finds the position and the lookup table of a query that has been [`Query::set`].
    pub(crate) fn aim(&self, query: &mut Query) {
        let Self { scale, row_length, .. } = *self;
        if query.square < SMALLEST_VALUE * SMALLEST_VALUE {
            self.adapt_short(query);
        }
        let (factor, slope, intercept) = match self.metric {
            Metric::L2 | Metric::Hamming => (scale, scale * scale, 0.0),
            Metric::Cosine => (scale * unit_factor(Metric::Cosine, query.square), 2.0 * scale * scale, 0.0),
            // The length of the query is free. One like the rows' keeps it near centroids, and so errors small.
            Metric::Ip => {
                let factor = row_length * unit_factor(Metric::Cosine, query.square);
                (factor, 2.0 * factor * scale, row_length * row_length)
            }
        };
        query.position.resize(query.values.len());
        query.position.copy_from_slice(&query.values);
        self.place(query.position.floats_mut(), factor);
        self.kernels.build_lut(query.position.floats(), code_bits(self.width()), &mut query.lut);
        let reach = self.kernels.square(query.position.floats());
        query.blur = blur(&query.lut);
        let lengths = if self.metric == Metric::L2 { 0.0 } else { row_length * row_length };
        (query.reach, query.slope, query.likely_intercept) = (reach, slope, intercept);
        query.intercept = intercept + KEY_ERROR * (reach + lengths);
    }

    /// Prepares a query whose squared length has underflowed, or nearly.
    #[cold]
    fn adapt_short(&self, query: &mut Query) {
        match self.metric {
            Metric::L2 | Metric::Hamming => {}
            Metric::Cosine => {
                query.values.floats_mut().iter_mut().for_each(|value| *value *= MAGNIFICATION);
                query.square = self.kernels.square(query.values.floats());
            }
            Metric::Ip => {
                let length = query.values.floats().iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt();
                let product = length * f64::from(self.row_length) / f64::from(self.scale);
                // Like a query of zeros, it is not placed in the space, but compared with every row.
                (query.square, query.underflows) = (0.0, length > 0.0 && product < SMALLEST_PRODUCT);
            }
        }
    }
}

/// What a row is multiplied by before it is compared.
fn unit_factor(metric: Metric, square: f32) -> f32 {
    if metric == Metric::Cosine && square > 0.0 { square.sqrt().recip() } else { 1.0 }
}

/// Refuses row `number` of the queries called `name`, if [`Query::set`] would.
pub(crate) fn check_query(values: &[f32], name: &str, number: u64) -> Result<()> {
    if Kernels::best().square(values) <= LARGEST_SQUARE {
        return Ok(());
    }
    Err(invalid!("{name}: query row {number} holds NaN, an infinity or a value too large to square"))
}

/// A query in the forms that a search needs.
#[derive(Clone, Default)]
pub(crate) struct Query {
    /// As given, padded with zeros to the width. Under cosine, a very short query is magnified.
    pub(crate) values: AlignedBytes,
    pub(crate) square: f32,
    pub(crate) position: AlignedBytes,
    /// The form in which it meets stored rows that are not plain.
    pub(crate) as_stored: AlignedBytes,
    /// The squared length of `position`.
    pub(crate) reach: f32,
    pub(crate) lut: Lut,
    /// The squared distance within which the table is too coarse to estimate anything.
    pub(crate) blur: f32,
    slope: f32,
    /// With an allowance for rounding, and without.
    intercept: f32,
    likely_intercept: f32,
    underflows: bool,
}

impl Query {
    /// Takes the query's values, and says whether they are finite and small enough.
    pub(crate) fn set(&mut self, kernels: Kernels, values: &[f32]) -> bool {
        self.values.resize(4 * width_of(values.len()));
        kernels.widen(EmbeddingDtype::F32, bytemuck::cast_slice(values), self.values.floats_mut());
        (self.square, self.underflows) = (kernels.square(self.values.floats()), false);
        self.square <= LARGEST_SQUARE
    }

    /// Fails if the query, once [aimed](Space::aim), is too short for its distances to tell rows apart.
    pub(crate) fn check_length(&self) -> Result<()> {
        if self.underflows {
            return Err(invalid!("a query is so short that its inner products with the rows underflow; scale it up"));
        }
        Ok(())
    }

    /// The difference between the keys of rows whose distances differ by `distance`.
    #[inline]
    pub(crate) fn keys_apart(&self, distance: f32) -> f32 {
        distance * self.slope
    }

    /// The key of a row at `distance`, but for rounding.
    #[inline]
    pub(crate) fn likely_key_of(&self, distance: f32) -> f32 {
        distance * self.slope + self.likely_intercept
    }

    /// The highest key that a row at `distance` can have. It is always finite.
    #[inline]
    pub(crate) fn key_of(&self, distance: f32) -> f32 {
        (distance * self.slope + self.intercept).min(f32::MAX)
    }

    /// About the distance of a row that has `key`.
    pub(crate) fn distance_of(&self, key: f32) -> f32 {
        (key - self.intercept) / self.slope
    }
}
