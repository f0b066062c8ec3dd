//! Merges small files, so that their number grows only with the logarithm of the number of changes.

use std::ops::Range;

use roaring::RoaringBitmap;

use super::policy::Chore;
use super::writer::IndexWriter;
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::storage::Access;
use crate::store::{Manifest, Snapshot, Span, Unit, WRITE_BYTES, arrays, read_dead};

/// Merging vectors into a part larger than this would stall a commit for too little gain.
const LARGEST_MERGED_PART: u64 = 256 << 20;
/// A compaction is expected to take time, and makes parts as large as a build does.
const LARGEST_COMPACTED_PART: u64 = 1 << 30;
/// Where compacting is turned off, no merge takes more rows than this, so that none follows the size of the index.
const MOST_ROWS_IN_SMALL_MERGE: u64 = 1 << 16;
/// Each segment costs a search a cache miss in every leaf, so they are kept fewer than other files.
const SEGMENT_RATIO: u64 = 16;
/// For other files it is the least that keeps their number logarithmic, so that a row is rewritten seldom.
pub(super) const RATIO: u64 = 2;

/// Where the newest files that should become one begin: each is at most `ratio` times all those after it.
pub(super) fn first_to_merge(sizes: &[u64], ratio: u64, largest: u64) -> usize {
    let (mut first, mut total) = (sizes.len().saturating_sub(1), sizes.last().copied().unwrap_or(0));
    while first > 0 && sizes[first - 1] <= total.saturating_mul(ratio) && total + sizes[first - 1] <= largest {
        (first, total) = (first - 1, total + sizes[first - 1]);
    }
    first
}

fn len(rows: &Range<u64>) -> u64 {
    rows.end - rows.start
}

impl IndexWriter {
    /// The manifest with its newest small files merged, if the writer does that and has the room.
    pub(super) fn tidied(&self, manifest: Manifest) -> Result<Manifest> {
        // Merging a large change would take disk and time, for files that the commit is about to replace.
        let added = manifest.stored_rows() - self.pending.manifest.stored_rows();
        let doomed = added * SEGMENT_RATIO >= manifest.live_rows()
            && matches!(self.rewrite_due(&manifest), Some(Chore::Rebuild { drop_dead: true, .. }));
        if !self.allowed.merge || doomed {
            return Ok(manifest);
        }
        Ok(self.unless_it_fails("merging small files", self.merged_newest(manifest.clone()))?.unwrap_or(manifest))
    }

    /// The most rows that merging may rewrite at once.
    pub(super) fn most_merged_rows(&self) -> u64 {
        if self.allowed.compact { u64::MAX } else { MOST_ROWS_IN_SMALL_MERGE }
    }

    fn merged_newest(&self, mut manifest: Manifest) -> Result<Manifest> {
        let most_rows = self.most_merged_rows();
        let sizes: Vec<u64> = manifest.deleted.iter().map(|unit| unit.rows(arrays::ROWS)).collect();
        let first = first_to_merge(&sizes, RATIO, most_rows);
        if first + 1 < sizes.len() {
            let rows = read_dead(self.root(), &manifest.deleted.split_off(first))?;
            self.steps().bury(&mut manifest, 0, &rows)?;
        }
        if manifest.stored_rows() == self.pending.manifest.stored_rows() {
            return Ok(manifest);
        }
        let sizes: Vec<u64> = manifest.parts.iter().map(|part| len(&part.rows)).collect();
        let largest = most_rows.min(LARGEST_MERGED_PART / manifest.row_format().bytes() as u64);
        let stored = manifest.parts_in_place().len();
        self.merge_parts(&mut manifest, stored + first_to_merge(&sizes[stored..], RATIO, largest)..sizes.len())?;

        let snapshot = self.open_snapshot(manifest.clone())?;
        let sizes: Vec<u64> = manifest.tables.iter().map(|table| len(&table.rows)).collect();
        self.merge_tables(&mut manifest, &snapshot, first_to_merge(&sizes, RATIO, most_rows))?;

        // Segments that share their rows, and hold different leaves, stay or go together.
        let tiers: Vec<&[Span]> = snapshot.manifest.segments.chunk_by(|a, b| a.rows == b.rows).collect();
        let sizes: Vec<u64> = tiers.iter().map(|tier| len(&tier[0].rows)).collect();
        let first = first_to_merge(&sizes, SEGMENT_RATIO, most_rows);
        if first + 1 < tiers.len() {
            let from = tiers[..first].iter().map(|tier| tier.len()).sum();
            self.merge_segments(&mut manifest, from, snapshot.leaves(), &snapshot.dead)?;
        }
        Ok(manifest)
    }

    /// The manifest with one table, one segment, and no two small parts of stored rows side by side.
    pub(super) fn merged_fully(&self, mut manifest: Manifest) -> Result<Manifest> {
        let mut first = manifest.parts_in_place().len();
        while first < manifest.parts.len() {
            let mut total = 0;
            let fits = manifest.parts[first..].iter().take_while(|part| {
                total += part.unit.bytes();
                total <= LARGEST_COMPACTED_PART
            });
            let end = first + fits.count();
            self.merge_parts(&mut manifest, first..end)?;
            first += 1;
        }
        let snapshot = self.open_snapshot(manifest.clone())?;
        self.merge_tables(&mut manifest, &snapshot, 0)?;
        self.merge_segments(&mut manifest, 0, snapshot.leaves(), &snapshot.dead)?;
        Ok(manifest)
    }

    fn merge_parts(&self, manifest: &mut Manifest, places: Range<usize>) -> Result<()> {
        let parts @ [first, .., last] = &manifest.parts[places.clone()] else { return Ok(()) };
        self.root().require_space(parts.iter().map(|part| part.unit.bytes()).sum())?;
        let (rows, mut buffer) = (first.rows.start..last.rows.end, AlignedBytes::default());
        let unit = self.steps().unit("part", 0, |unit| {
            let vectors = manifest.row_format().array(unit)?;
            for part in parts {
                let file = part.unit.open(self.root(), arrays::VECTORS, &Access::Direct)?;
                let base = (part.rows.start - rows.start) * manifest.row_format().bytes() as u64;
                for start in (0..file.len()).step_by(WRITE_BYTES) {
                    self.resources.check_cancelled()?;
                    vectors.write_at(
                        base + start,
                        file.read(start, WRITE_BYTES.min((file.len() - start) as usize), &mut buffer)?,
                    )?;
                }
            }
            unit.close(vectors, len(&rows))
        })?;
        manifest.parts.splice(places, [Span { rows, unit }]);
        Ok(())
    }

    fn merge_tables(&self, manifest: &mut Manifest, snapshot: &Snapshot, from: usize) -> Result<()> {
        let (first, last) = match &manifest.tables[from..] {
            [first, .., last] => (first, last),
            // A tier that is merged with no other is new, so only a compaction finds this.
            [only] if only.is_amended() => (only, only),
            _ => return Ok(()),
        };
        let table = self.steps().table(first.rows.start..last.rows.end, self.spare()?);
        let merged = table.copy(snapshot, from..manifest.tables.len(), false)?;
        manifest.tables.splice(from.., [merged]);
        Ok(())
    }

    /// Merges the segments from place `from` on, without the codes of `dead` rows.
    pub(super) fn merge_segments(
        &self,
        manifest: &mut Manifest,
        from: usize,
        leaves: usize,
        dead: &RoaringBitmap,
    ) -> Result<()> {
        let segments = &manifest.segments[from..];
        if segments.len() < if dead.is_empty() { 2 } else { 1 } {
            return Ok(());
        }
        let rows = segments[0].rows.start..segments[segments.len() - 1].rows.end;
        let units: Vec<_> = segments.iter().map(|segment| segment.unit.clone()).collect();
        self.root().require_space(units.iter().map(Unit::bytes).max().unwrap_or(0))?;
        // The strays come after the last leaf.
        let all = (manifest.dim, manifest.leaf_size(), 0..leaves as u32 + 1);
        let unit = self.steps().merge(&units, all, dead, 0, 2 * self.pending.resident_bytes())?;
        manifest.segments.splice(from.., [Span { rows, unit }]);
        if from == 0 {
            manifest.upkeep.purged_rows = manifest.upkeep.purged_rows.max(dead.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_equal_changes_leave_few_files_and_rewrite_each_row_few_times() {
        for ratio in [RATIO, SEGMENT_RATIO] {
            let (mut sizes, mut written) = (Vec::new(), 0);
            for _ in 0..1000 {
                sizes.push(1);
                let merged = sizes.split_off(first_to_merge(&sizes, ratio, u64::MAX)).iter().sum();
                sizes.push(merged);
                written += merged;
                assert!(sizes.len() <= 8, "{sizes:?}");
            }
            assert!(written < 25_000, "{written}");
        }
    }
}
