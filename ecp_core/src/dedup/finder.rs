//! Finds the earliest kept row within the radius of one row.

use super::groups::Groups;
use super::slots::{OpenSlots, RowSlots};
use crate::error::Result;
use crate::kernel::{AlignedBytes, Found, Kernels, ScanParams};
use crate::metric::Metric;
use crate::model::{Model, Probe};
use crate::quant::{Query, code_error};
use crate::store::Snapshot;

/// Bounds this wide lose a few in 100,000 of the pairs at the very edge of the radius, and let few far rows through.
const BOUND_SIGMAS: f32 = 4.0;

/// One thread's buffers. It must not outlive the dropping of a row that it has returned.
pub(super) struct Finder<'a> {
    snapshot: &'a Snapshot,
    model: &'a Model,
    radius: f32,
    /// The leaves to probe for besides a row's own; or `None` to compare every pair.
    effort: Option<usize>,
    values: Vec<f32>,
    query: Query,
    probe: Probe,
    leaves: Vec<u32>,
    found: Found,
    candidates: Vec<u32>,
    buffer: AlignedBytes,
    /// The slots and the match of the last row that was scanned for, if it had a match and `query` still holds it.
    last: Option<(RowSlots, u32)>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, model: &'a Model, radius: f32, effort: Option<usize>) -> Self {
        let (query, probe, leaves, found, candidates, buffer) = Default::default();
        let values = vec![0.0; snapshot.manifest.dim];
        Self { snapshot, model, radius, effort, values, query, probe, leaves, found, candidates, buffer, last: None }
    }

    /// The leaves that a row with these `values`, which is filed under `own`, would scan.
    pub(super) fn leaves_for(&mut self, values: &[f32], own: impl Iterator<Item = u32>) -> &[u32] {
        self.values.copy_from_slice(values);
        self.aim();
        self.choose_leaves(own);
        &self.leaves
    }

    fn aim(&mut self) {
        self.last = None;
        self.query.set(Kernels::best(), &self.values);
        self.model.space.aim(&mut self.query);
        self.snapshot.manifest.row_format().aim(Kernels::best(), &mut self.query);
    }

    fn choose_leaves(&mut self, own: impl Iterator<Item = u32>) {
        let Self { model, query, probe, leaves, .. } = self;
        leaves.clear();
        leaves.extend(own.chain([model.strays()]));
        match self.effort {
            Some(0) => {}
            Some(effort) if effort < model.leaves() => {
                probe.start(model, query, 0.0);
                probe.take(model, query, effort);
                leaves.extend(probe.taken().iter().map(|leaf| model.leaf_of(leaf)));
            }
            _ => leaves.extend(0..model.strays()),
        }
        leaves.sort_unstable();
        leaves.dedup();
    }

    /// The first row before `row` that is within the radius of it, and that `groups` has not dropped.
    pub(super) fn earliest(
        &mut self,
        row: u32,
        slots: RowSlots,
        groups: &Groups,
        open: &OpenSlots,
    ) -> Result<Option<u32>> {
        let (snapshot, model) = (self.snapshot, self.model);
        let (file, offset, len) = snapshot.locate_row(row);
        snapshot.manifest.row_format().decode_into(file.read(offset, len, &mut self.buffer)?, &mut self.values);
        // The rows of a crowd come one after another, and have one answer.
        if let Some((last, earlier)) = self.last
            && earlier < row
            && self.query.values.starts_with(bytemuck::cast_slice(&self.values))
            && last.leaves(snapshot).eq(slots.leaves(snapshot))
        {
            return Ok(Some(earlier));
        }
        self.aim();
        // A row of zeros has no direction. Under cosine it is at distance 1 from every row, and under ip at 0.
        let aimless = self.query.square == 0.0 && model.space.metric != Metric::L2;
        if aimless && self.radius < if model.space.metric == Metric::Cosine { 1.0 } else { 0.0 } {
            return Ok(None);
        }
        if aimless || self.effort.is_none() {
            return self.first_within((0..row).filter(|earlier| groups.is_kept(*earlier)));
        }
        self.choose_leaves(slots.leaves(snapshot));
        let mut before = row;
        for turn in 0..self.leaves.len() {
            let (leaf, mut square) = (self.leaves[turn], None);
            for place in snapshot.places_of(leaf) {
                let Some((blocks, masks)) = open.to_scan(place, before) else { continue };
                let base = *square.get_or_insert_with(|| self.square_of(leaf));
                let (margin, limit) =
                    (BOUND_SIGMAS * code_error(base, &self.query.lut), self.query.key_of(self.radius));
                let list = snapshot.read_list(&snapshot.lists()[place], &mut self.buffer)?;
                let params = ScanParams { base, margin, limit, masks };
                self.found.clear();
                Kernels::best().scan(
                    &self.query.lut,
                    &list[..blocks * snapshot.layout.bytes()],
                    &params,
                    &mut self.found,
                );
                let mut candidates = std::mem::take(&mut self.candidates);
                candidates.extend(self.found.rows().iter().filter(|earlier| **earlier < before));
                candidates.sort_unstable();
                before = self.first_within(candidates.drain(..).filter(|row| groups.is_kept(*row)))?.unwrap_or(before);
                self.candidates = candidates;
            }
        }
        self.last = (before < row).then_some((slots, before));
        model.require_sound().map(|()| (before < row).then_some(before))
    }

    /// The squared distance of the centre that a leaf's codes were made against.
    fn square_of(&self, leaf: u32) -> f32 {
        if leaf == self.model.strays() {
            return self.query.reach;
        }
        self.model.exact_square(self.model.branches() as u32 + leaf, self.query.position.floats())
    }

    fn first_within(&mut self, rows: impl Iterator<Item = u32>) -> Result<Option<u32>> {
        let (kernels, manifest) = (Kernels::best(), &self.snapshot.manifest);
        for row in rows {
            let (file, offset, len) = self.snapshot.locate_row(row);
            let bytes = file.read(offset, len, &mut self.buffer)?;
            if manifest.row_format().distance(kernels, manifest.metric, &self.query, bytes) <= self.radius {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}
