//! Reads the rows that pass a filter, with no query.

use std::fmt;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::fields::places_of;
use super::handle::Index;
use crate::budget::MIB;
use crate::error::Result;
use crate::filter::Filter;
use crate::formats::WRITER_BYTES;
use crate::id::Id;
use crate::kernel::AlignedBytes;
use crate::store::Attribute;
use crate::value::Value;

/// Enough rows that a caller's work for each batch costs little beside them.
const BATCH_ROWS: usize = 4096;
/// A batch also ends once its ids and attributes, or its vectors, would take this much, which any memory cap allows.
const BATCH_BYTES: usize = MIB;

/// The options of a [`Scan`]. The default is the id of every live row.
#[derive(Debug, Clone, Default)]
pub struct ScanOptions {
    filter: Option<Filter>,
    fields: Vec<String>,
    limit: Option<u64>,
}

impl ScanOptions {
    /// Every live row, with no attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads only rows that pass `filter`, and every filter given before.
    #[must_use]
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = self.filter.into_iter().chain([filter]).reduce(Filter::and);
        self
    }

    /// Reads these attributes of each row. `*` stands for all that are not otherwise named.
    #[must_use]
    pub fn fields(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.fields = names.into_iter().map(Into::into).collect();
        self
    }

    /// Stops after this many rows.
    #[must_use]
    pub fn limit(mut self, rows: u64) -> Self {
        self.limit = Some(rows);
        self
    }
}

/// Yields rows in the order of insertion, a batch at a time. It keeps the commit that it was made on.
///
/// A clone carries on from the same place, on its own.
#[derive(Clone)]
pub struct Scan {
    pub(crate) index: Index,
    /// The places of the attributes to read.
    pub(crate) places: Vec<usize>,
    rows: Arc<RoaringBitmap>,
    /// The rows before this one have been yielded.
    next: u32,
}

/// Rows that a [`Scan`] yields together. There is at least one.
#[derive(Clone)]
pub struct RowBatch {
    /// A scan of just these rows.
    scan: Scan,
    ids: Vec<Id>,
    fields: Vec<Vec<Value>>,
}

impl Index {
    /// The live rows that `options` ask for.
    pub fn scan(&self, options: &ScanOptions) -> Result<Scan> {
        let snapshot = self.snapshot();
        let places = places_of(&snapshot.manifest, &options.fields)?;
        let filtering = options.filter.as_ref().map(|filter| filter.working_bytes(snapshot)).filter(|bytes| *bytes > 0);
        let _memory =
            filtering.map(|bytes| self.reserve(bytes.saturating_add(WRITER_BYTES), "list these rows")).transpose()?;
        let mut rows = options.filter.as_ref().map_or_else(|| Ok(snapshot.live()), |filter| filter.rows(snapshot))?;
        if let Some(beyond) = options.limit.and_then(|limit| rows.select(limit.try_into().ok()?)) {
            rows.remove_range(beyond..);
        }
        Ok(Scan { index: self.clone(), places, rows: Arc::new(rows), next: 0 })
    }
}

/// About the memory that a value takes.
fn bytes_of(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::Text(text) => text.len(),
            Value::List(items) => items.iter().map(bytes_of).sum(),
            _ => 0,
        }
}

impl Scan {
    /// The attributes that it reads, in order.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &Attribute> {
        self.places.iter().map(|place| &self.index.attributes()[*place])
    }

    /// The rows that are still to come.
    pub(crate) fn remaining(&self) -> impl Iterator<Item = u32> {
        self.rows.range(self.next..)
    }

    fn read_batch(&self) -> Result<RowBatch> {
        // It is refused only now, so that the cap that it names covers the writer of an output too.
        let _memory = self.index.reserve(0, "list these rows")?;
        let (snapshot, mut buffer, mut bytes) = (self.index.snapshot(), AlignedBytes::default(), 0);
        let most = (BATCH_BYTES / (size_of::<f32>() * self.index.dim())).clamp(1, BATCH_ROWS);
        let (mut ids, mut fields) = (Vec::new(), vec![Vec::new(); self.places.len()]);
        snapshot.expect_cells(&self.places, self.rows.range(self.next..).take(most))?;
        for row in self.remaining().take(most) {
            let table = snapshot.table_of(row);
            let id = table.id(row, &mut buffer)?;
            bytes += size_of::<Id>() + id.as_str().map_or(0, str::len);
            ids.push(id);
            for (values, place) in fields.iter_mut().zip(&self.places) {
                let value = table.value(*place, row, &mut buffer)?;
                bytes += bytes_of(&value);
                values.push(value);
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        let rows = Arc::new(self.remaining().take(ids.len()).collect());
        Ok(RowBatch { scan: Self { rows, ..self.clone() }, ids, fields })
    }
}

impl Iterator for Scan {
    type Item = Result<RowBatch>;

    /// After an error it yields nothing more.
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining().next()?;
        let batch = self.read_batch();
        match batch.as_ref().ok().and_then(|batch| batch.scan.rows.max()?.checked_add(1)) {
            Some(next) => self.next = next,
            None => self.rows = Arc::default(),
        }
        Some(batch)
    }
}

impl RowBatch {
    /// The rows' ids.
    pub fn ids(&self) -> &[Id] {
        &self.ids
    }

    /// For each of [`Scan::fields`]: its value in each row.
    pub fn fields(&self) -> &[Vec<Value>] {
        &self.fields
    }

    /// Reads the rows' vectors, end to end, as [`Row::vector`](crate::Row::vector) has them.
    pub fn vectors(&self) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(self.ids.len() * self.scan.index.dim());
        self.scan.index.snapshot().expect_rows(self.scan.rows.iter());
        for row in self.scan.remaining() {
            values.extend(self.scan.index.snapshot().vector(row)?);
        }
        Ok(self.scan.index.snapshot().manifest.row_format().shown(values))
    }

    /// A scan of just these rows, to write them or to hand them to Arrow.
    pub fn scan(&self) -> Scan {
        self.scan.clone()
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("index", &self.index).finish_non_exhaustive()
    }
}

impl fmt::Debug for RowBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowBatch").field("ids", &self.ids).field("fields", &self.fields).finish_non_exhaustive()
    }
}
