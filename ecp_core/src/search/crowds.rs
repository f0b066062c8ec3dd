//! Takes from a crowd of identical rows only the first few that are eligible, since ties come in row order.
//!
//! Equal codes do not prove equal rows. So the first search that reaches a large leaf compares its rows, and leaves what
//! it found with the snapshot.

use std::borrow::Cow;

use roaring::RoaringBitmap;

use super::searcher::Searcher;
use crate::error::Result;
use crate::kernel::{AlignedBytes, BLOCK_ROWS, BlockLayout, Found, Kernels, ScanParams};
use crate::quant::code_error;
use crate::stopping::Goal;
use crate::store::{Crowds, LargeLeaf, Snapshot};

/// About this many of a leaf's codes are sampled. Those that come up twice may be the codes of crowds.
const SAMPLED_CODES: usize = 128;

impl Searcher {
    /// Makes at once the planned visits to leaves that hold crowds.
    #[cold]
    pub(super) fn visit_crowds(&mut self, goal: &Goal<'_>) {
        // A later page, or another group, may need any row of a crowd.
        if !self.best.takes_only_nearest() {
            return;
        }
        let (snapshot, mut visits, mut last) = (goal.snapshot, std::mem::take(&mut self.visits), None);
        visits.retain(|visit| {
            let Some(leaf) = snapshot.large_leaf(snapshot.lists()[visit.place as usize].list.leaf) else { return true };
            // An ordinary visit reports any damage that kept the crowds from being found.
            if leaf.crowds.get().is_none()
                && let Ok(found) = crowds_of(snapshot, leaf)
            {
                let _ = leaf.crowds.set(found);
            }
            let Some(Some(crowds)) = leaf.crowds.get() else { return true };
            if last.replace(leaf.leaf) != Some(leaf.leaf) {
                self.scan_crowds(goal, crowds, visit.square, visit.turn);
            }
            false
        });
        self.visits = visits;
    }

    fn scan_crowds(&mut self, goal: &Goal<'_>, crowds: &Crowds, base: f32, turn: u32) {
        let (kernels, before, mut heads) = (Kernels::best(), self.pool.count(), Found::default());
        let margin = self.stopping.margin.bound_sigmas * code_error(base, &self.query.lut);
        let params = ScanParams { base, margin, limit: self.pool_limit(), masks: &[] };
        kernels.scan(&self.query.lut, &crowds.others, &params, &mut self.pool);
        self.pool.retain_from(before, |row| goal.admits(row) && !goal.skip.contains(&row));
        kernels.scan(&self.query.lut, &crowds.heads, &params, &mut heads);
        for (bound, crowd) in heads.keys().iter().zip(heads.rows()) {
            let rows = eligible(goal, &crowds.rows[*crowd as usize]);
            rows.iter().filter(|row| !goal.skip.contains(row)).take(goal.k).for_each(|row| self.pool.push(*bound, row));
        }
        let blocks = (crowds.others.len() + crowds.heads.len()) / goal.snapshot.layout.bytes();
        self.stats.rows_scanned += (blocks * BLOCK_ROWS) as u64;
        self.sightings.add(&self.pool, before, turn);
    }
}

fn eligible<'a>(goal: &Goal<'_>, rows: &'a RoaringBitmap) -> Cow<'a, RoaringBitmap> {
    if !goal.has_gaps() {
        return Cow::Borrowed(rows);
    }
    let mut rows = rows - &goal.snapshot.dead;
    goal.selection.iter().for_each(|selection| selection.retain(&mut rows));
    Cow::Owned(rows)
}

/// Passes each code of a leaf to `visit` as its words, its block and its slot, until that returns false.
fn each_code(
    snapshot: &Snapshot,
    leaf: u32,
    reads_rows: bool,
    mut visit: impl FnMut([u32; 3], &[u8], usize) -> Result<bool>,
) -> Result<bool> {
    let mut buffer = AlignedBytes::default();
    for entry in &snapshot.lists()[snapshot.places_of(leaf)] {
        if reads_rows && snapshot.distant().is_some() {
            let rows =
                snapshot.slots(entry, &mut buffer)?.map(|(row, _)| row).filter(|row| *row != BlockLayout::NO_ROW);
            rows.map(|row| snapshot.locate_row(row)).for_each(|(file, offset, len)| file.request(offset, len));
        }
        for block in snapshot.read_list(entry, &mut buffer)?.chunks_exact(snapshot.layout.bytes()) {
            let [biases, scales, rows] = snapshot.layout.words(block);
            for slot in (0..BLOCK_ROWS).filter(|slot| rows[*slot] != BlockLayout::NO_ROW) {
                if !visit([biases[slot], scales[slot], rows[slot]], block, slot)? {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}

/// Codes that are being copied into blocks of their own.
struct Copies {
    layout: BlockLayout,
    blocks: Vec<u8>,
    count: usize,
}

impl Copies {
    fn push(&mut self, words: [u32; 3], from: &[u8], slot: usize) {
        let (start, mut code) = (self.count / BLOCK_ROWS * self.layout.bytes(), vec![0; self.layout.code_bytes()]);
        if start == self.blocks.len() {
            self.blocks.resize(start + self.layout.bytes(), 0);
            self.layout.clear(&mut self.blocks[start..]);
        }
        self.layout.read_code(from, slot, &mut code);
        self.layout.put(&mut self.blocks[start..], self.count % BLOCK_ROWS, words, &code);
        self.count += 1;
    }

    fn aligned(self) -> AlignedBytes {
        let mut bytes = AlignedBytes::zeroed(self.blocks.len());
        bytes.copy_from_slice(&self.blocks);
        bytes
    }
}

/// The crowds of a leaf, unless it has too many other rows.
fn crowds_of(snapshot: &Snapshot, leaf: &LargeLeaf) -> Result<Option<Crowds>> {
    let (mut sample, mut random) = (Vec::new(), fastrand::Rng::with_seed(0));
    each_code(snapshot, leaf.leaf, false, |[bias, scale, _], _, _| {
        sample.extend((random.usize(..leaf.codes) < SAMPLED_CODES).then_some([bias, scale]));
        Ok(true)
    })?;
    sample.sort_unstable();
    let common: Vec<_> = sample.chunk_by(|a, b| a == b).filter(|same| same.len() > 1).map(|same| same[0]).collect();
    let (mut rows, mut firsts) = (vec![RoaringBitmap::new(); common.len()], vec![Vec::new(); common.len()]);
    let [mut heads, mut others] = [(); 2].map(|()| Copies { layout: snapshot.layout, blocks: Vec::new(), count: 0 });
    let mut buffer = AlignedBytes::default();
    let is_whole = each_code(snapshot, leaf.leaf, true, |[bias, scale, row], block, slot| {
        if let Ok(crowd) = common.binary_search(&[bias, scale]) {
            let (file, offset, len) = snapshot.locate_row(row);
            let bytes = file.read(offset, len, &mut buffer)?;
            if rows[crowd].is_empty() {
                firsts[crowd] = bytes.to_vec();
                heads.push([bias, scale, crowd as u32], block, slot);
            }
            if firsts[crowd] == bytes {
                rows[crowd].insert(row);
                return Ok(true);
            }
        }
        others.push([bias, scale, row], block, slot);
        Ok(others.count <= leaf.most_others())
    })?;
    Ok(is_whole.then(|| Crowds { rows, heads: heads.aligned(), others: others.aligned() }))
}
