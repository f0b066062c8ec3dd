//! Chooses how an input's rows are to be stored, and presents them as the values that the tree and the codes see.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::Array2;

use super::input::Input;
use super::options::IndexBuilder;
use super::row_source::RowSource;
use crate::dtype::{EmbeddingDtype, MAX_DIM, Store};
use crate::error::{Result, invalid};
use crate::flags::{METRIC, STORE};
use crate::formats::{BadRow, ReadCost};
use crate::kernel::Kernels;
use crate::metric::Metric;
use crate::progress::Resources;
use crate::quant::{LARGEST_SQUARE, Space};
use crate::store::{Bits, MOST_ORIGINS, Rounding, RowFormat};

/// A glance at an input takes this many runs of rows, each of this many rows but no more than this many values.
const GLANCE_RUNS: usize = 4;
const GLANCE_ROWS: usize = 64;
const GLANCE_VALUES: usize = 1 << 16;

/// Each origin costs every query a dot product and every commit its text, so new rows may bring this many,
const MOST_ORIGINS_OF_ROWS: usize = 16;
/// and new trees, whose means serve more rows, this many.
const MOST_ORIGINS_OF_TREES: usize = 32;
/// A tree's mean becomes an origin if that lowers the squared error of its rows by this share.
const TREE_GAIN: f32 = 0.02;
/// The mean of new rows must halve theirs, since a batch is often one topic among many.
const ROWS_GAIN: f32 = 1.0;
/// The mean of `n` rows lies this many times their variance over `n` from the true one only by rare chance.
const CHANCE: f32 = 4.0;
/// Fewer rows do not show their variance, which is then taken to be this multiple of the tree's.
const LEAST_ROWS_FOR_VARIANCE: usize = 4;
const LONE_ROW_VARIANCES: f32 = 2.0;

impl IndexBuilder {
    pub(super) fn metric_for(&self, input: &Input<'_>) -> Result<Metric> {
        Ok(if self.metric.is_some() { self.metric } else { input.named_metric()? }.unwrap_or_default())
    }

    /// The rows of `input`, for a new index.
    pub(crate) fn rows_of<'a>(&self, input: &Input<'a>) -> Result<Box<dyn RowSource + 'a>> {
        let rows = input.row_source(None)?;
        let given = match (self.metric_for(input)?, agreed_bits(&*rows)) {
            (Metric::Hamming, Some(bits)) => Some(bits),
            (Metric::Hamming, _) if input.holds_booleans() => Some(Bits { dim: rows.dim(), signed: false }),
            (Metric::Hamming, _) => Some(Bits::of(rows.dim(), rows.dtype(), &glance_within(&*rows, &self.resources)?)),
            _ => None,
        };
        let format = match given {
            Some(bits) => self.format_of_bits(bits)?,
            None => RowFormat::new(rows.dim(), self.store.unwrap_or(rows.store())),
        };
        if input.holds_booleans() {
            format.require_booleans(rows.name(), rows.dim())?;
        }
        if format.dim() > MAX_DIM {
            return Err(invalid!("{}: rows have {} bits, and the limit is {MAX_DIM}", rows.name(), format.dim()));
        }
        let mut rows = Encoded { rows: input.row_source(format.plain_dtype())?, format, given };
        adopt_origins(&mut rows.format, &*rows.rows)?;
        Ok(if rows.format.is_plain() { rows.rows } else { Box::new(rows) })
    }

    /// The format of an index that begins with no rows.
    pub(crate) fn empty_format(&self, dim: usize) -> Result<RowFormat> {
        match self.metric {
            Some(Metric::Hamming) => self.format_of_bits(Bits { dim, signed: false }),
            _ => Ok(RowFormat::new(dim, self.store.unwrap_or(Store::F32))),
        }
    }

    fn format_of_bits(&self, bits: Bits) -> Result<RowFormat> {
        match self.store {
            None => Ok(RowFormat::of_bits(bits)),
            Some(store @ (Store::UInt8 | Store::Int8)) => {
                Ok(RowFormat::of_bits(Bits { signed: store == Store::Int8, ..bits }))
            }
            Some(store) => Err(invalid!(
                "under {}, rows are stored as packed bits; leave out {}",
                METRIC.with(Metric::Hamming),
                STORE.with(store)
            )),
        }
    }
}

impl<'a> Input<'a> {
    /// The rows, for an index that stores them in `format`.
    pub(crate) fn rows_for(&self, format: &RowFormat, resources: &Resources) -> Result<Box<dyn RowSource + 'a>> {
        let rows = self.row_source(format.plain_dtype())?;
        if self.holds_booleans() {
            format.require_booleans(rows.name(), rows.dim())?;
        }
        // The caller refuses rows of another length.
        if format.is_plain() || !format.takes(rows.dim()) {
            return Ok(rows);
        }
        let given = match format.bits() {
            Some(bits) if rows.dtype().size() > 1 => Some(bits.signed_like(&glance_within(&*rows, resources)?)),
            bits => bits,
        };
        Ok(Box::new(Encoded { rows, format: format.clone(), given }))
    }
}

/// A caller's centroids with a value for each dimension, as they may have been given as packed bits.
pub(super) fn unpacked<'a>(centroids: &'a Array2<f32>, format: &RowFormat) -> Result<Cow<'a, Array2<f32>>> {
    let ((rows, len), dim) = (centroids.dim(), format.dim());
    if len == dim {
        return Ok(Cow::Borrowed(centroids));
    }
    let given = centroids.iter().copied().collect();
    let values = format.query_values(given, (len, EmbeddingDtype::F32), |row| format!("centroid row {row}"))?;
    Ok(Cow::Owned(Array2::from_shape_fn((rows, dim), |(row, at)| values[row * dim + at])))
}

/// The bits of the indexes that the rows come from, if those are alike. The packed bytes do not show their number.
fn agreed_bits(rows: &dyn RowSource) -> Option<Bits> {
    let formats = rows.formats();
    let first = formats.first()?.bits();
    first.filter(|_| formats.iter().all(|format| format.bits() == first))
}

/// A glance, or nothing of an input that cannot be read within the cap, and so is about to be refused.
fn glance_within(rows: &dyn RowSource, resources: &Resources) -> Result<Vec<f32>> {
    if rows.access(GLANCE_ROWS).scratch <= resources.pool().free() { glance(rows) } else { Ok(Vec::new()) }
}

/// Some rows from all over an input, end to end.
fn glance(rows: &dyn RowSource) -> Result<Vec<f32>> {
    let runs = if rows.access(0).sequential { 1 } else { GLANCE_RUNS };
    let (mut values, len) = (Vec::new(), GLANCE_ROWS.min(GLANCE_VALUES / rows.dim()));
    let runs = runs.min(rows.rows().div_ceil(len));
    for start in (0..runs).map(|run| run * rows.rows() / runs) {
        let (run, filled) = (start..rows.rows().min(start + len), values.len());
        let mut bytes = vec![0; run.len() * rows.row_bytes()];
        values.resize(filled + run.len() * rows.dim(), 0.0);
        rows.read(run, &mut bytes, &mut Vec::new())?;
        rows.dtype().widen(&bytes, &mut values[filled..]);
    }
    Ok(values)
}

/// Lets rows that another index has rounded be copied as they are.
fn adopt_origins(format: &mut RowFormat, rows: &dyn RowSource) -> Result<()> {
    let Some(own) = format.rounding_mut() else { return Ok(()) };
    if rows.formats().into_iter().filter_map(RowFormat::rounding).all(|other| own.adopt_origins(other)) {
        return Ok(());
    }
    Err(invalid!(
        "{}: the rows were rounded about more than the {MOST_ORIGINS} origins that one index can keep; \
         build from the original rows, or from these with {}",
        rows.name(),
        STORE.with(Store::F16)
    ))
}

/// Lets rows be rounded about the mean of a tree that was trained for `rows` rows.
pub(super) fn centre_on_tree(format: &mut RowFormat, space: &Space, rows: u64) {
    if let Some(rounding) = format.rounding_mut() {
        let (mean, variance) = space.moments();
        rounding.offer_origin(mean, variance * (TREE_GAIN + CHANCE / rows as f32), MOST_ORIGINS_OF_TREES);
    }
}

/// Gives `format` the origins that suit `rows`, which are to be added under a tree that was trained for `trained_rows`.
pub(crate) fn centre_on_rows(
    format: &mut RowFormat,
    rows: &dyn RowSource,
    (space, trained_rows): (&Space, u64),
) -> Result<()> {
    adopt_origins(format, rows)?;
    centre_on_tree(format, space, trained_rows);
    let Some(rounding) = format.rounding_mut() else { return Ok(()) };
    let (mut values, mut points) = (glance(rows)?, Vec::new());
    for row in values.chunks_exact_mut(rows.dim()) {
        let square = Kernels::best().square(row);
        if square > 0.0 && square <= LARGEST_SQUARE {
            let factor = if space.metric == Metric::Cosine { square.sqrt().recip() } else { 1.0 };
            row.iter_mut().for_each(|value| *value *= factor);
            points.push(&*row);
        }
    }
    let Some(first) = points.first() else { return Ok(()) };
    let (count, mut mean) = (points.len() as f32, vec![0.0; first.len()]);
    points.iter().for_each(|row| mean.iter_mut().zip(*row).for_each(|(mean, value)| *mean += value / count));
    let squares =
        points.iter().flat_map(|row| row.iter().zip(&mean).map(|(value, mean)| (value - mean) * (value - mean)));
    let variance = match points.len() < LEAST_ROWS_FOR_VARIANCE {
        true => LONE_ROW_VARIANCES * space.moments().1,
        false => squares.map(|square| square / (count - 1.0)).sum(),
    };
    rounding.offer_origin(mean, variance * (ROWS_GAIN + CHANCE / count), MOST_ORIGINS_OF_ROWS);
    Ok(())
}

/// Rows that are to be stored in a format that is not plain. Bits are a byte each, and other rows keep their type.
pub(super) struct Encoded<'a> {
    pub(super) rows: Box<dyn RowSource + 'a>,
    pub(super) format: RowFormat,
    /// Set if they are bits, to those as `rows` gives them.
    pub(super) given: Option<Bits>,
}

impl RowSource for Encoded<'_> {
    fn name(&self) -> &str {
        self.rows.name()
    }

    fn rows(&self) -> usize {
        self.rows.rows()
    }

    fn dim(&self) -> usize {
        self.format.dim()
    }

    fn dtype(&self) -> EmbeddingDtype {
        self.format.bits().map_or(self.rows.dtype(), |_| EmbeddingDtype::UInt8)
    }

    fn format(&self) -> RowFormat {
        self.format.clone()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        let Some(bits) = self.given else { return self.rows.read(rows, out, bad) };
        let (mut given, mut values) = (vec![0; rows.len() * self.rows.row_bytes()], vec![0.0; self.rows.dim()]);
        self.rows.read(rows.clone(), &mut given, bad)?;
        for (row, (given, out)) in
            rows.zip(given.chunks_exact(self.rows.row_bytes()).zip(out.chunks_exact_mut(bits.dim)))
        {
            self.rows.dtype().widen(given, &mut values);
            bad.extend(bits.read(&values, self.rows.dtype(), out).err().map(|reason| BadRow { row, reason }));
        }
        Ok(())
    }

    fn formats(&self) -> Vec<&RowFormat> {
        self.rows.formats()
    }

    fn keep_rounded(&self, rows: Range<usize>, rounding: &Rounding, stored: &mut [u8]) -> Result<()> {
        self.rows.keep_rounded(rows, rounding, stored)
    }

    /// Besides, a batch is held as it is stored, and as it is given or decoded.
    fn access(&self, rows: usize) -> ReadCost {
        let other = self.format.bits().map_or(size_of::<f32>() * self.dim(), |_| self.rows.row_bytes());
        let access = self.rows.access(rows);
        ReadCost { scratch: access.scratch.saturating_add(rows.saturating_mul(self.format.bytes() + other)), ..access }
    }

    fn read_ahead(&self, spare: usize) -> usize {
        self.rows.read_ahead(spare)
    }

    fn batch_end(&self, start: usize, rows: usize) -> usize {
        self.rows.batch_end(start, rows)
    }

    fn check_unchanged(&self, rows: Range<usize>) -> Result<()> {
        self.rows.check_unchanged(rows)
    }

    fn locate(&self, row: usize) -> String {
        self.rows.locate(row)
    }
}
