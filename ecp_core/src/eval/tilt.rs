//! Chooses how much a leaf's spread counts against it, by where the neighbours of sample queries were found.
//!
//! Where rows have one length, it hardly matters. Where lengths vary, neighbours may lie mostly in the wide leaves or
//! mostly in the tight ones, and the usual weight can cost half as many leaves again.

use crate::model::{Model, Probe};
use crate::quant::Query;

/// What may be added to the usual weight of a leaf's squared spread. The first is no change.
const TILTS: [f32; 4] = [0.0, -0.35, -0.2, 0.35];

/// For each of [`TILTS`]: the leaves that came before those of the neighbours.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Delays([u64; TILTS.len()]);

impl Delays {
    /// Ranks the leaves for one query under each tilt. `filed` lists each neighbour's rank with a leaf that it is in.
    pub(super) fn measure(model: &Model, query: &Query, filed: &[(usize, u32)], probe: &mut Probe) -> Self {
        let depth = model.leaves().isqrt().max(24);
        Self(TILTS.map(|tilt| {
            probe.start(model, query, tilt);
            probe.ease(model, query);
            probe.take(model, query, depth);
            let turn = |leaves: &[(usize, u32)]| {
                let holds = |leaf: u32| leaves.iter().any(|(_, filed)| *filed == leaf);
                probe.taken().iter().take_while(|leaf| !holds(model.leaf_of(leaf))).count() as u64 + 1
            };
            filed.chunk_by(|a, b| a.0 == b.0).map(turn).sum()
        }))
    }

    pub(super) fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }

    /// The best tilt, if it saves more than chance could.
    pub(super) fn better_tilt(self) -> Option<f32> {
        let (delay, tilt) = self.0.into_iter().zip(TILTS).min_by_key(|(delay, _)| *delay)?;
        (100 * delay < 85 * self.0[0]).then_some(tilt)
    }
}
