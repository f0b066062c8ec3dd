//! Chooses how much a leaf's spread counts against it, by where the neighbours of sample queries were found.
//!
//! Where lengths vary, neighbours may lie mostly in the wide leaves or mostly in the tight ones. Where rows spread in
//! very many directions, a wide leaf's centroid is near every query and its rows are near none. The usual weight can
//! then cost twice the leaves.

use super::trials::Trials;
use crate::error::Result;
use crate::parallel;
use crate::search::Searcher;

/// What may be added to the usual weight of a leaf's squared spread. The first is no change.
const WEIGHTS: [f32; 5] = [0.0, -0.35, -0.2, 0.3, 0.55];
/// Any other slows each probe a little, so it must save this share of the delays.
const LEAST_GAIN: f64 = 0.12;
/// The best of several weights often gains one standard error by chance, so it must gain this many.
const LEAST_ERRORS: f64 = 2.0;
/// Only a large gain matters, which a few queries show, each searched for the default `k`.
const TRIALS: usize = 96;
const NEIGHBOURS: usize = 10;
/// Another weight may put a neighbour's leaf later. It is followed to this multiple of its place and a few leaves more,
/// and any later place counts as that one.
const FOLLOWED: usize = 3;
const FOLLOWED_BEYOND: usize = 32;

/// A leaf costs its codes, and about as much as this many more to rank and to reach.
const CODES_PER_LEAF: f64 = 40.0;

/// For each of [`WEIGHTS`]: the work up to the leaves of a query's neighbours, each amount to the power 1.5,
/// since it is the latest neighbours that set the effort for a high recall.
type Delays = [f64; WEIGHTS.len()];

/// The best of [`WEIGHTS`] for the first trials, or 0 unless it saves more than chance could.
pub(super) fn choose_spread_weight(trials: &Trials<'_>, threads: usize) -> Result<f32> {
    let measure = |searcher: &mut Searcher, number| delays_of(searcher, trials, number);
    let delays = parallel::map_with(threads, TRIALS.min(trials.count()), Searcher::default, measure)?;
    let total = |place: usize| delays.iter().map(|delays| delays[place]).sum::<f64>();
    let best = (0..WEIGHTS.len()).min_by(|a, b| total(*a).total_cmp(&total(*b))).unwrap_or(0);
    let gains = delays.iter().map(|delays| delays[0] - delays[best]);
    let (sum, squares) = gains.fold((0.0, 0.0), |(sum, squares), gain| (sum + gain, squares + gain * gain));
    Ok(if sum > (LEAST_ERRORS * squares.sqrt()).max(LEAST_GAIN * total(0)) { WEIGHTS[best] } else { 0.0 })
}

fn delays_of(searcher: &mut Searcher, trials: &Trials<'_>, number: usize) -> Result<Delays> {
    trials.start(searcher, number, 0.0)?;
    trials.trace(searcher, number, NEIGHBOURS)?;
    let (model, turns, needed) = (trials.model, searcher.turns_of_hits(), searcher.leaves_needed());
    let Searcher { query, tools, .. } = searcher;
    let filed: Vec<_> = turns.iter().map(|(row, turn)| (*row, model.leaf_of(&tools.probe.taken()[*turn]))).collect();
    let (probe, depth) = (&mut tools.probe, (FOLLOWED * needed + FOLLOWED_BEYOND).min(model.leaves()));
    Ok(WEIGHTS.map(|spread_weight| {
        probe.start(model, query, spread_weight);
        probe.glance(model, query);
        probe.take(model, query, depth);
        let place = |(_, leaf): &(u32, u32)| probe.taken().iter().position(|taken| model.leaf_of(taken) == *leaf);
        let mut work = vec![0.0];
        for leaf in probe.taken() {
            let lists = &trials.snapshot.lists()[trials.snapshot.places_of(model.leaf_of(leaf))];
            let codes: f64 = lists.iter().map(|entry| f64::from(entry.list.codes)).sum();
            work.push(work[work.len() - 1] + CODES_PER_LEAF + codes);
        }
        let neighbours = filed.chunk_by(|a, b| a.0 == b.0);
        let delays = neighbours.map(|leaves| work[leaves.iter().filter_map(place).min().unwrap_or(work.len() - 1)]);
        delays.map(|delay| delay * delay.sqrt()).sum()
    }))
}
