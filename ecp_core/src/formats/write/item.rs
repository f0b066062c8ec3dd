//! One array on its way to a file.

use std::ops::Range;
use std::rc::Rc;

use half::{bf16, f16};

use super::batches::{ByteSink, RowReader, WriteJob};
use super::times::{TimeRange, ticks};
use crate::error::{EcpError, Result, invalid};
use crate::formats::array::{Entry, ReadCost};
use crate::formats::scalar::Scalar;
use crate::value::{Cell, CellSink};

/// A column `x` that has nulls is joined by the booleans `x_valid`, in formats that have no nulls.
pub(crate) const VALID_SUFFIX: &str = "_valid";

/// The bytes of a column that are gathered for one write: few beside a batch of rows, but many for a system call.
const GATHERED_BYTES: usize = 1 << 18;
/// Cells between checks for cancellation, so that the check costs nothing beside them.
const CELLS_PER_CHECK: usize = 1 << 14;

type ReadCells<'a> = dyn Fn(Range<usize>, CellSink<'_>) -> Result<()> + 'a;

pub(crate) enum ItemValues<'a> {
    /// Opened only while it is written, so that a file of many arrays needs the memory of one.
    Rows(Box<dyn Fn() -> Result<RowReader<'a>> + 'a>),
    /// A column of text, booleans, numbers, times or lists.
    Cells { read: Rc<ReadCells<'a>>, nullable: bool },
}

pub(crate) struct Item<'a> {
    /// The name, the shape, and the type to write.
    pub(crate) entry: Entry,
    pub(crate) values: ItemValues<'a>,
}

/// What one pass over a column of text found.
#[derive(Default)]
pub(crate) struct TextSizes {
    pub(crate) text_bytes: u64,
    /// Characters in the longest text.
    pub(crate) longest: usize,
}

impl<'a> Item<'a> {
    /// A matrix of `rows` rows. Several threads call `read` at once, and `batch_end` is as in [`RowReader`].
    pub(crate) fn matrix(
        name: &str,
        [rows, width]: [usize; 2],
        scalar: Scalar,
        access: ReadCost,
        read: impl Fn(Range<usize>, &mut [u8]) -> Result<()> + Copy + Sync + 'a,
        batch_end: impl Fn(usize, usize) -> usize + Copy + Sync + 'a,
    ) -> Self {
        let (entry, name) =
            (Entry::new(name, vec![rows as u64, width as u64], scalar.clone(), 0), format!("the array {name:?}"));
        let open = move || {
            let (read, batch_end) = (Box::new(read), Box::new(batch_end));
            Ok(RowReader { name: name.clone(), scalar: scalar.clone(), width, access, read, batch_end })
        };
        Self { entry, values: ItemValues::Rows(Box::new(open)) }
    }

    /// A column, which `read` may be asked for several times. For times and narrow floats, `scalar` is only a wish:
    /// see [`exact_scalar`](Self::exact_scalar).
    pub(crate) fn column(
        name: impl Into<String>,
        rows: usize,
        scalar: Scalar,
        nullable: bool,
        read: impl Fn(Range<usize>, CellSink<'_>) -> Result<()> + 'a,
    ) -> Self {
        Self {
            entry: Entry::new(name, vec![rows as u64], scalar, 0),
            values: ItemValues::Cells { read: Rc::new(read), nullable },
        }
    }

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
    pub(crate) fn bytes(&self, job: &WriteJob<'_>, sink: ByteSink<'_>) -> Result<()> {
        if let ItemValues::Rows(open) = &self.values {
            return open()?.stream(job, self.all_rows(), &self.entry.scalar, sink);
        }
        let (scalar, mut buffer) = (&self.entry.scalar, Vec::new());
        self.cells(job, self.all_rows(), &mut |cell| {
            let bits = number_bits(cell, scalar).ok_or_else(|| self.misfit(cell))?;
            buffer.extend_from_slice(&bits.to_le_bytes()[..scalar.size()]);
            if buffer.len() >= GATHERED_BYTES { sink(&std::mem::take(&mut buffer)) } else { Ok(()) }
        })?;
        if buffer.is_empty() { Ok(()) } else { sink(&buffer) }
    }

    /// Streams a column as text. A null is written as empty text, a time as ISO 8601, and a list as JSON.
    pub(crate) fn texts(&self, job: &WriteJob<'_>, sink: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        self.cells(job, self.all_rows(), &mut |cell| match cell {
            Cell::Text(text) => sink(text),
            Cell::Time(_) | Cell::List(_) => sink(&cell.to_string()),
            Cell::Null => sink(""),
            _ => Err(self.misfit(cell)),
        })
    }

    /// Streams exactly `rows` of a column.
    pub(crate) fn cells(&self, job: &WriteJob<'_>, rows: Range<usize>, sink: CellSink<'_>) -> Result<()> {
        let ItemValues::Cells { read, .. } = &self.values else {
            return Err(invalid!("{} is not a column", self.entry));
        };
        let mut count = 0usize;
        read(rows.clone(), &mut |cell| {
            count += 1;
            if count.is_multiple_of(CELLS_PER_CHECK) {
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

    pub(crate) fn text_sizes(&self, job: &WriteJob<'_>) -> Result<TextSizes> {
        let mut sizes = TextSizes::default();
        self.texts(job, &mut |text| {
            sizes.text_bytes += text.len() as u64;
            sizes.longest = sizes.longest.max(text.chars().count());
            Ok(())
        })?;
        Ok(sizes)
    }

    /// The type that holds every value of a column of times or of narrow floats. Any other item keeps its own.
    pub(crate) fn exact_scalar(&self, job: &WriteJob<'_>) -> Result<Scalar> {
        let scalar = &self.entry.scalar;
        match (&self.values, scalar) {
            (ItemValues::Cells { .. }, Scalar::Time(_)) => {
                let mut range = TimeRange::default();
                self.scan(job, |cell| range.add(cell))?;
                range.tick(&self.entry.name).map(Scalar::Time)
            }
            (ItemValues::Cells { .. }, Scalar::F16 | Scalar::Bf16 | Scalar::F32) => {
                let mut fits = true;
                self.scan(job, |cell| fits &= number_bits(cell, scalar).is_some())?;
                Ok(if fits { scalar.clone() } else { Scalar::F64 })
            }
            _ => Ok(scalar.clone()),
        }
    }

    fn scan(&self, job: &WriteJob<'_>, mut visit: impl FnMut(Cell<'_>)) -> Result<()> {
        self.cells(job, self.all_rows(), &mut |cell| {
            visit(cell);
            Ok(())
        })
    }

    /// The column that tells which rows of this one have a value, if any has none.
    pub(crate) fn validity(&self, job: &WriteJob<'_>) -> Result<Option<Self>> {
        let ItemValues::Cells { read, nullable: true } = &self.values else { return Ok(None) };
        let source = read.clone();
        let read = move |rows, sink: CellSink<'_>| source(rows, &mut |cell| sink(Cell::Bool(cell != Cell::Null)));
        let name = self.entry.name.clone() + VALID_SUFFIX;
        let mut nulls = false;
        self.scan(job, |cell| nulls |= cell == Cell::Null)?;
        Ok(nulls.then(|| Self::column(name, self.entry.rows(), Scalar::Bool, false, read)))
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
