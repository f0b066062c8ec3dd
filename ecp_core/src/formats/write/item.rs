//! One array on its way to a file.

use std::ops::Range;
use std::rc::Rc;

use half::{bf16, f16};

use super::array::{CellSink, Entry};
use super::batches::{ByteSink, Job, Rows};
use super::scalar::Scalar;
use super::times::{TimeRange, ticks};
use crate::error::{EcpError, Result, invalid};
use crate::value::Cell;

/// A column `x` that has nulls is joined by the booleans `x_valid`, in formats that have no nulls.
pub(crate) const VALID_SUFFIX: &str = "_valid";

type ReadCells<'a> = dyn Fn(Range<usize>, CellSink<'_>) -> Result<()> + 'a;

pub(crate) enum Values<'a> {
    /// Opened only while it is written, so that a file of many arrays needs the memory of one.
    Rows(Box<dyn Fn() -> Result<Rows<'a>> + 'a>),
    /// A column of text, booleans, numbers or times.
    Cells { read: Rc<ReadCells<'a>>, nullable: bool },
}

pub(crate) struct Item<'a> {
    /// The name, the shape, and the type to write.
    pub(crate) entry: Entry,
    pub(crate) values: Values<'a>,
}

/// What one pass over a column of text found.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) text_bytes: u64,
    /// Characters in the longest text.
    pub(crate) longest: usize,
}

impl<'a> Item<'a> {
    pub(crate) fn all_rows(&self) -> Range<usize> {
        0..self.entry.rows()
    }

    pub(crate) fn is_text(&self) -> bool {
        self.entry.scalar == Scalar::Text
    }

    /// Bytes in the values, unless they are text.
    pub(crate) fn len(&self) -> u64 {
        (self.entry.rows() as u64).saturating_mul(self.entry.row_bytes() as u64)
    }

    /// Streams whole rows of little-endian values. A null is written as zero, false, NaN or NaT.
    pub(crate) fn bytes(&self, job: &Job<'_>, sink: ByteSink<'_>) -> Result<()> {
        if let Values::Rows(open) = &self.values {
            return open()?.pump(job, self.all_rows(), &self.entry.scalar, sink);
        }
        let (scalar, mut buffer) = (&self.entry.scalar, Vec::new());
        self.cells(job, self.all_rows(), &mut |cell| {
            let bits = number_bits(cell, scalar).ok_or_else(|| self.misfit(cell))?;
            buffer.extend_from_slice(&bits.to_le_bytes()[..scalar.size()]);
            if buffer.len() >= 1 << 18 { sink(&std::mem::take(&mut buffer)) } else { Ok(()) }
        })?;
        if buffer.is_empty() { Ok(()) } else { sink(&buffer) }
    }

    /// Streams a column as text. A null is written as empty text, and a time as ISO 8601.
    pub(crate) fn texts(&self, job: &Job<'_>, sink: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        self.cells(job, self.all_rows(), &mut |cell| match cell {
            Cell::Text(text) => sink(text),
            Cell::Time(time) => sink(&time.to_string()),
            Cell::Null => sink(""),
            _ => Err(self.misfit(cell)),
        })
    }

    /// Streams exactly `rows` of a column.
    pub(crate) fn cells(&self, job: &Job<'_>, rows: Range<usize>, sink: CellSink<'_>) -> Result<()> {
        let Values::Cells { read, .. } = &self.values else { return Err(invalid!("{} is not a column", self.entry)) };
        let mut count = 0usize;
        read(rows.clone(), &mut |cell| {
            count += 1;
            if count.is_multiple_of(1 << 14) {
                job.resources.check_cancelled()?;
            }
            sink(cell)
        })?;
        if count == rows.len() {
            Ok(())
        } else {
            Err(invalid!("{} gave {count} values for {} rows", self.entry, rows.len()))
        }
    }

    pub(crate) fn survey(&self, job: &Job<'_>) -> Result<Survey> {
        let mut survey = Survey::default();
        self.texts(job, &mut |text| {
            survey.text_bytes += text.len() as u64;
            survey.longest = survey.longest.max(text.chars().count());
            Ok(())
        })?;
        Ok(survey)
    }

    /// The type that holds every value of a column of times or of narrow floats. Any other item keeps its own.
    pub(crate) fn exact_scalar(&self, job: &Job<'_>) -> Result<Scalar> {
        let scalar = &self.entry.scalar;
        match (&self.values, scalar) {
            (Values::Cells { .. }, Scalar::Time(_)) => {
                let mut range = TimeRange::default();
                self.scan(job, |cell| range.add(cell))?;
                range.tick(&self.entry.name).map(Scalar::Time)
            }
            (Values::Cells { .. }, Scalar::F16 | Scalar::Bf16 | Scalar::F32) => {
                let mut fits = true;
                self.scan(job, |cell| fits &= number_bits(cell, scalar).is_some())?;
                Ok(if fits { scalar.clone() } else { Scalar::F64 })
            }
            _ => Ok(scalar.clone()),
        }
    }

    fn scan(&self, job: &Job<'_>, mut visit: impl FnMut(Cell<'_>)) -> Result<()> {
        self.cells(job, self.all_rows(), &mut |cell| {
            visit(cell);
            Ok(())
        })
    }

    /// The column that tells which rows of this one have a value, if any has none.
    pub(crate) fn validity(&self, job: &Job<'_>) -> Result<Option<Self>> {
        let Values::Cells { read, nullable: true } = &self.values else { return Ok(None) };
        let source = read.clone();
        let read =
            Rc::new(move |rows, sink: CellSink<'_>| source(rows, &mut |cell| sink(Cell::Bool(cell != Cell::Null))));
        let entry =
            Entry { name: format!("{}{VALID_SUFFIX}", self.entry.name), scalar: Scalar::Bool, ..self.entry.clone() };
        let mut nulls = false;
        self.scan(job, |cell| nulls |= cell == Cell::Null)?;
        Ok(nulls.then_some(Self { entry, values: Values::Cells { read, nullable: false } }))
    }

    pub(crate) fn misfit(&self, cell: Cell<'_>) -> EcpError {
        invalid!("{} cannot hold the value {cell:?}", self.entry)
    }
}

/// The bits of `cell` as a `scalar` of fixed size, if that holds it exactly.
pub(crate) fn number_bits(cell: Cell<'_>, scalar: &Scalar) -> Option<u64> {
    let exact = |value: f64, rounded: f64, bits: u32| (rounded == value || value.is_nan()).then_some(u64::from(bits));
    match (cell, scalar) {
        (Cell::Null, Scalar::F16 | Scalar::Bf16 | Scalar::F32 | Scalar::F64) => {
            number_bits(Cell::Float(f64::NAN), scalar)
        }
        (Cell::Null, Scalar::Time(_)) => Some(i64::MIN.cast_unsigned()),
        (Cell::Null, _) => Some(0),
        (Cell::Bool(value), Scalar::Bool) => Some(value.into()),
        (Cell::Int(value), Scalar::UInt(8)) => value.try_into().ok(),
        (Cell::Int(value), Scalar::Int(8)) => i64::try_from(value).ok().map(i64::cast_unsigned),
        (Cell::Int(value), Scalar::F64) => Some((value as f64).to_bits()),
        (Cell::Float(value), Scalar::F64) => Some(value.to_bits()),
        (Cell::Float(value), Scalar::F32) => exact(value, f64::from(value as f32), (value as f32).to_bits()),
        (Cell::Float(value), Scalar::F16) => {
            let rounded = f16::from_f64(value);
            exact(value, rounded.to_f64(), rounded.to_bits().into())
        }
        (Cell::Float(value), Scalar::Bf16) => {
            let rounded = bf16::from_f64(value);
            exact(value, rounded.to_f64(), rounded.to_bits().into())
        }
        (Cell::Time(time), Scalar::Time(tick)) => ticks(time, *tick).map(i64::cast_unsigned),
        _ => None,
    }
}
