//! Splits the leaves that filing has left too large.
//!
//! Training sees only a sample, so this is what bounds a leaf. It seldom finds one, and then reads only that leaf's
//! rows: the other leaves keep their centroids, and their blocks are copied as they are.

use std::ops::Range;

use super::steps::Steps;
use crate::cluster::{Leaders, Moments, Node};
use crate::error::Result;
use crate::kernel::{AlignedBytes, BLOCK_ROWS, BlockLayout, sort_key};
use crate::model::Model;
use crate::progress::Resources;
use crate::quant::{Factors, code_against};
use crate::store::{Accesses, List, Manifest, Snapshot, Span, UnitWriter, ZarrType, arrays, write_model};

/// After training, no leaf has more than this many times the rows that it was meant to, unless they are identical.
const LARGEST_LEAF: usize = 4;
/// A larger one is halved until its parts have at most this many times as many.
const LARGEST_PART: usize = 2;
/// The rows from which the direction of a cut is found, and the rounds of power iteration that find it.
const CUT_ROWS: usize = 128;
const CUT_ROUNDS: usize = 6;

/// A code of a leaf that is being split.
#[derive(Clone, Copy)]
struct Member {
    /// What it is being sorted by.
    key: u32,
    row: u32,
    second: bool,
}

/// The rows whose first codes are among `members`.
fn firsts(members: &[Member]) -> impl Iterator<Item = u32> + Clone {
    members.iter().filter(|member| !member.second).map(|member| member.row)
}

/// A leaf's codes, and the runs of them that become leaves.
struct Split {
    members: Vec<Member>,
    parts: Vec<Range<usize>>,
}

impl Steps<'_> {
    /// Bounds the leaves of a tree that was trained just now, unless the caller chose them.
    pub(crate) fn even_out(&self, manifest: &mut Manifest) -> Result<()> {
        if manifest.options.leaders != Leaders::Kmeans || manifest.options.leaves.is_some() {
            return Ok(());
        }
        let (leaf_size, mut sizes) = (manifest.leaf_size(), Vec::<usize>::new());
        for segment in &manifest.segments {
            for List { leaf, rows, .. } in segment.unit.read(self.root, arrays::LISTS)? {
                sizes.resize(sizes.len().max(leaf as usize + 1), 0);
                sizes[leaf as usize] += rows as usize;
            }
        }
        let is_large = |(_, size): &(u32, usize)| *size > leaf_size.saturating_mul(LARGEST_LEAF);
        let large: Vec<u32> = (0..).zip(sizes).filter(is_large).map(|(leaf, _)| leaf).collect();
        if large.is_empty() {
            return Ok(());
        }
        let snapshot = &Snapshot::open(self.root, manifest.clone(), &Accesses::unmapped(manifest), None)?;
        let (Some(model), Some(entry)) = (snapshot.model.as_deref(), &mut manifest.model) else { return Ok(()) };
        // Training is over, and it held more: two trees, and twice these bytes for each row of its sample.
        let codes = large.iter().flat_map(|leaf| &snapshot.lists()[snapshot.places_of(*leaf)]);
        let members = size_of::<Member>() * codes.map(|entry| entry.list.codes as usize).sum::<usize>();
        let _memory = self.resources.pool().hold(2 * snapshot.resident_bytes() + members);
        snapshot.bring_near((members / size_of::<Member>()) as u64, self.resources)?;
        let (mut splitter, mut splits, mut nodes) = (Splitter::new(snapshot, model, self.resources), vec![], vec![]);
        for leaf in large {
            let split = splitter.split(leaf)?;
            if split.parts.len() > 1 {
                let node = |part: &Range<usize>| {
                    let moments = splitter.moments(firsts(&split.members[part.clone()]))?;
                    Ok(moments.node(model.space.kernels, model.leaf(leaf).parent))
                };
                nodes.push((leaf, split.parts.iter().map(node).collect::<Result<Vec<Node>>>()?));
                splits.push((leaf, split));
            }
        }
        if splits.is_empty() {
            return Ok(());
        }
        let even = model.with_leaves_split(&nodes);
        model.require_sound()?;
        // Lower numbers are those of the units that these replace.
        let number = manifest.parts.len() + 1;
        entry.unit = self.unit("model", number, |unit| write_model(unit, &even))?;
        let unit = self.unit("segment", number, |unit| splitter.write(&even, &splits, unit))?;
        manifest.segments = vec![Span { rows: 0..manifest.stored_rows(), unit }];
        Ok(())
    }
}

struct Splitter<'a> {
    snapshot: &'a Snapshot,
    model: &'a Model,
    resources: &'a Resources,
    /// The row that was loaded last.
    row: Vec<u8>,
    position: Vec<f32>,
}

impl<'a> Splitter<'a> {
    fn new(snapshot: &'a Snapshot, model: &'a Model, resources: &'a Resources) -> Self {
        let (row, position) = (vec![0; snapshot.manifest.row_format().bytes()], vec![0.0; model.space.width()]);
        Self { snapshot, model, resources, row, position }
    }

    /// Reads a row and finds its position. Returns its lift.
    fn load(&mut self, row: u32) -> Result<f32> {
        self.resources.check_cancelled()?;
        self.snapshot.read_rows(u64::from(row), &mut self.row)?;
        Ok(self
            .snapshot
            .manifest
            .row_format()
            .place(&self.model.space, &self.row, &mut self.position)
            .unwrap_or_default())
    }

    fn moments(&mut self, rows: impl Iterator<Item = u32>) -> Result<Moments> {
        let mut moments = None;
        for row in rows {
            self.load(row)?;
            moments.get_or_insert_with(|| Moments::about(self.position.clone())).add(&self.position);
        }
        Ok(moments.unwrap_or_else(|| Moments::about(self.position.clone())))
    }

    /// Gives each crowd of identical rows a leaf of its own, and halves the rest.
    fn split(&mut self, leaf: u32) -> Result<Split> {
        let (snapshot, mut buffer) = (self.snapshot, AlignedBytes::default());
        let lists = &snapshot.lists()[snapshot.places_of(leaf)];
        let mut members = Vec::with_capacity(lists.iter().map(|entry| entry.list.codes as usize).sum());
        for entry in lists {
            for (row, scale) in snapshot.slots(entry, &mut buffer)?.filter(|(row, _)| *row != BlockLayout::NO_ROW) {
                self.load(row)?;
                let key = xxhash_rust::xxh3::xxh3_64(&self.row) as u32;
                members.push(Member { key, row, second: Factors::is_second(scale) });
            }
        }
        members.sort_unstable_by_key(|member| (member.key, member.row));
        let (most, mut parts, mut crowded) = (LARGEST_PART * snapshot.manifest.leaf_size(), Vec::new(), 0);
        // Crowds are moved to the front, in turn.
        let mut start = 0;
        while let Some(first) = members.get(start).copied() {
            let end = start + members[start..].partition_point(|member| member.key == first.key);
            if firsts(&members[start..end]).count() > most {
                (start..end).for_each(|place| members.swap(place, crowded + place - start));
                parts.push(crowded..crowded + end - start);
                crowded += end - start;
            }
            start = end;
        }
        match parts.last_mut().filter(|_| firsts(&members[crowded..]).next().is_none()) {
            Some(last) => last.end = members.len(),
            None => self.halve(&mut members[crowded..], crowded, most, &mut parts)?,
        }
        Ok(Split { members, parts })
    }

    /// Cuts `members`, which begin at `start`, across their longest axis until no part has more than `most` rows.
    fn halve(
        &mut self,
        members: &mut [Member],
        start: usize,
        most: usize,
        parts: &mut Vec<Range<usize>>,
    ) -> Result<()> {
        members.sort_unstable_by_key(|member| member.row);
        let count = firsts(members).count();
        if count <= most {
            parts.push(start..start + members.len());
            return Ok(());
        }
        let (mean, axis) = self.longest_axis(firsts(members).step_by(count.div_ceil(CUT_ROWS)))?;
        for member in &mut *members {
            self.load(member.row)?;
            member.key = (sort_key(along(&self.position, &mean, &axis) as f32, 0) >> 32) as u32;
        }
        members.sort_unstable_by_key(|member| (member.key, member.row));
        let middle = (0..members.len()).filter(|place| !members[*place].second).nth(count / 2).unwrap_or_default();
        let (low, high) = members.split_at_mut(middle);
        self.halve(low, start, most, parts)?;
        self.halve(high, start + middle, most, parts)
    }

    /// The mean of `rows`, and about the direction in which they vary most.
    fn longest_axis(&mut self, rows: impl Iterator<Item = u32> + Clone) -> Result<(Vec<f32>, Vec<f64>)> {
        let mean = self.moments(rows.clone())?.mean();
        // The space is rotated at random, so this start is as good as any.
        let mut axis = vec![1.0; mean.len()];
        for _ in 0..CUT_ROUNDS {
            let mut next = vec![0.0; mean.len()];
            for row in rows.clone() {
                self.load(row)?;
                let weight = along(&self.position, &mean, &axis);
                for ((sum, value), mean) in next.iter_mut().zip(&self.position).zip(&mean) {
                    *sum += weight * f64::from(value - mean);
                }
            }
            let length = next.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            axis = next.iter().map(|value| value / length).collect();
        }
        Ok((mean, axis))
    }

    /// Writes all the codes as one segment, under the leaves of `even`.
    fn write(&mut self, even: &Model, splits: &[(u32, Split)], unit: &mut UnitWriter) -> Result<()> {
        let (snapshot, layout) = (self.snapshot, even.layout);
        let mut codes = unit.appender(arrays::CODES, ZarrType::Uint8, Some(layout.bytes()))?;
        let (mut lists, mut splits, mut added) = (Vec::new(), splits.iter().peekable(), 0);
        let (mut buffer, capacity) = (AlignedBytes::default(), List::capacity(snapshot.manifest.leaf_size()) as usize);
        let mut put = |list: List, blocks: &[u8]| {
            lists.push(List { first_block: (codes.bytes() / layout.bytes() as u64) as u32, ..list });
            codes.push(blocks)
        };
        for leaf in 0..=self.model.strays() {
            self.resources.check_cancelled()?;
            let Some((_, Split { members, parts })) = splits.next_if(|(split, _)| *split == leaf) else {
                for entry in &snapshot.lists()[snapshot.places_of(leaf)] {
                    put(List { leaf: leaf + added, ..entry.list }, snapshot.read_list(entry, &mut buffer)?)?;
                }
                continue;
            };
            for (leaf, part) in (leaf + added..).zip(parts) {
                for members in members[part.clone()].chunks(capacity) {
                    self.code(even, leaf, members, &mut buffer)?;
                    let rows = firsts(members).count() as u32;
                    put(List { leaf, first_block: 0, codes: members.len() as u32, rows }, &buffer)?;
                }
            }
            added += parts.len() as u32 - 1;
        }
        unit.close_appender(codes)?;
        unit.put(arrays::LISTS, ZarrType::Uint32, Some(4), &lists)
    }

    /// Fills `blocks` with the codes of `members` under a leaf of `even`.
    fn code(&mut self, even: &Model, leaf: u32, members: &[Member], blocks: &mut AlignedBytes) -> Result<()> {
        let (layout, kernels) = (even.layout, even.space.kernels);
        let (mut residual, mut code) = (vec![0.0; self.position.len()], vec![0; layout.code_bytes()]);
        blocks.resize(members.len().div_ceil(BLOCK_ROWS) * layout.bytes());
        for (block, members) in blocks.chunks_exact_mut(layout.bytes()).zip(members.chunks(BLOCK_ROWS)) {
            layout.clear(block);
            for (slot, member) in members.iter().enumerate() {
                let lift = self.load(member.row)?;
                let sums = code_against(kernels, &self.position, even.leaf(leaf), &mut residual, &mut code);
                layout.put(block, slot, Factors::new(sums, lift).words(member.row, member.second), &code);
            }
        }
        Ok(())
    }
}

/// How far `position` lies from `mean` along `axis`.
fn along(position: &[f32], mean: &[f32], axis: &[f64]) -> f64 {
    position.iter().zip(mean).zip(axis).map(|((value, mean), axis)| f64::from(value - mean) * axis).sum()
}
