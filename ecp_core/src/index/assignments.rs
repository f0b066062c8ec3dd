//! Which leaf each row is filed under, and how far it is from that leaf's centroid.

use parking_lot::Mutex;

use crate::error::Result;
use crate::kernel::{AlignedBytes, Kernels};
use crate::metric::Metric;
use crate::quant::Query;
use crate::store::{Snapshot, arrays};

/// Rows whose leaves are gathered in one pass over the codes.
const WINDOW_ROWS: u32 = 1 << 22;
/// Stored rows are read in runs of about this many bytes.
const READ_BYTES: usize = 256 << 10;

/// The tree numbers its leaves by branch. Users know a leaf by its *label*, which is the row of its centroid.
pub(crate) struct Assignments<'a> {
    snapshot: &'a Snapshot,
    /// The centroids as they were given, and each leaf's label. Otherwise a leaf's label is its number.
    given: Option<(Vec<f32>, Vec<u32>)>,
    /// The first row of a window, and the leaf of each row in it.
    window: Mutex<(u32, Vec<u32>)>,
}

impl<'a> Assignments<'a> {
    /// The most memory that one takes.
    pub(crate) fn bytes(snapshot: &Snapshot) -> usize {
        let manifest = &snapshot.manifest;
        let given = manifest.model.as_ref().filter(|model| model.unit.has(arrays::GIVEN));
        let values = given.map_or(0, |_| snapshot.leaves() * (manifest.dim + 1));
        4 * (values + manifest.stored_rows().min(u64::from(WINDOW_ROWS)) as usize) + READ_BYTES
    }

    pub(crate) fn of(snapshot: &'a Snapshot) -> Result<Self> {
        let (root, model) = (&snapshot.root, snapshot.manifest.model.as_ref());
        let given = match model.map(|model| &model.unit).filter(|unit| unit.has(arrays::GIVEN)) {
            Some(unit) => Some((unit.read(root, arrays::GIVEN)?, unit.read(root, arrays::LABELS)?)),
            None => None,
        };
        Ok(Self { snapshot, given, window: Mutex::default() })
    }

    pub(crate) fn label(&self, leaf: u32) -> u32 {
        *self.given.as_ref().and_then(|(_, labels)| labels.get(leaf as usize)).unwrap_or(&leaf)
    }

    pub(crate) fn centroid(&self, label: u32) -> Result<Vec<f32>> {
        let (start, dim) = (label as usize * self.snapshot.manifest.dim, self.snapshot.manifest.dim);
        if let Some(given) = self.given.as_ref().and_then(|(centroids, _)| centroids.get(start..start + dim)) {
            return Ok(given.to_vec());
        }
        let model = self.snapshot.model.as_ref().filter(|model| (label as usize) < model.leaves());
        let model = model.ok_or_else(|| self.snapshot.root.corrupt("", "the tree is damaged"))?;
        model.centre(model.branches() as u32 + label)
    }

    /// It is quick if rows are asked for in order.
    pub(crate) fn leaf_of(&self, row: u32) -> Result<u32> {
        let (snapshot, first, window) = (self.snapshot, row - row % WINDOW_ROWS, &mut *self.window.lock());
        if window.0 != first || window.1.is_empty() {
            let rows = (snapshot.manifest.stored_rows() as u32 - first).min(WINDOW_ROWS);
            *window = (first, Vec::new());
            let (mut leaves, mut buffer) = (vec![0; rows as usize], AlignedBytes::default());
            for entry in snapshot.lists().iter().filter(|entry| (entry.list.leaf as usize) < snapshot.leaves()) {
                for row in snapshot.rows_of_list(entry, &mut buffer)? {
                    leaves
                        .get_mut(row.wrapping_sub(first) as usize)
                        .into_iter()
                        .for_each(|leaf| *leaf = entry.list.leaf);
                }
            }
            window.1 = leaves;
        }
        Ok(window.1[(row - first) as usize])
    }

    /// Passes each of `rows`, which ascend, to `visit` with its leaf, its distance from that leaf's centroid and its bytes.
    pub(crate) fn measure(
        &self,
        rows: impl Iterator<Item = u32>,
        mut visit: impl FnMut(u32, u32, f32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (manifest, mut centroid) = (&self.snapshot.manifest, Query::default());
        let (size, mut held, mut bytes) = (manifest.row_format().bytes(), 0..0, Vec::new());
        for row in rows {
            if !held.contains(&u64::from(row)) {
                held = u64::from(row)..manifest.stored_rows().min(u64::from(row) + READ_BYTES.div_ceil(size) as u64);
                bytes.resize((held.end - held.start) as usize * size, 0);
                self.snapshot.read_rows(held.start, &mut bytes)?;
            }
            let (leaf, stored) = (self.leaf_of(row)?, &bytes[(u64::from(row) - held.start) as usize * size..][..size]);
            self.aim(&mut centroid, &self.centroid(self.label(leaf))?);
            visit(row, leaf, self.distance(&centroid, stored), stored)?;
        }
        Ok(())
    }

    /// Readies `centre` for [`Self::distance`].
    pub(super) fn aim(&self, centre: &mut Query, values: &[f32]) {
        centre.set(Kernels::best(), values);
        self.snapshot.manifest.row_format().aim(Kernels::best(), centre);
    }

    /// In the index's metric, but for the inner product, under which the longest row would be the nearest to every centre.
    pub(super) fn distance(&self, centre: &Query, row: &[u8]) -> f32 {
        let manifest = &self.snapshot.manifest;
        let metric = if manifest.metric == Metric::Ip { Metric::L2 } else { manifest.metric.of_floats() };
        manifest.row_format().distance(Kernels::best(), metric, centre, row)
    }
}
