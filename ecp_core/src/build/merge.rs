//! Joins runs of codes, each sorted by leaf, into one segment.
//!
//! Counting first fixes where every code goes, so ranges of leaves are filled side by side through small windows.

use std::ops::Range;

use roaring::RoaringBitmap;

use crate::budget::MIB;
use crate::error::Result;
use crate::kernel::{AlignedBytes, BLOCK_ROWS, BlockLayout};
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::quant::{Factors, layout_of};
use crate::storage::{Access, ReadFile, Root};
use crate::store::{ArrayWriter, List, Unit, UnitWriter, ZarrType, arrays};

/// What comes before a code's bits on its way to a segment: its leaf and its three words.
const HEAD_BYTES: usize = size_of::<[u32; 4]>();
/// Bytes of a segment that are read at once: few enough to stay in cache.
const READ_BYTES: usize = 256 << 10;
/// Each counting task searches every run for its first leaf, which a task of fewer leaves would not repay.
const LEAST_COUNTED_LEAVES: usize = 4096;

/// Bytes in a code on its way to a segment.
pub(super) fn record_bytes(width: usize) -> usize {
    HEAD_BYTES + layout_of(width).code_bytes()
}

/// Codes sorted by leaf, and within a leaf by row.
pub(crate) enum Run<'a> {
    /// As encoding leaves them.
    Records(&'a [u8]),
    Segment {
        lists: Box<ReadFile>,
        codes: Box<ReadFile>,
    },
}

/// Takes a code's leaf, its words and its bits.
type Visit<'a> = dyn FnMut(u32, [u32; 3], &[u8]) -> Result<()> + 'a;

/// The first of `0..count` at which `is_before` fails.
fn partition(count: usize, is_before: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if is_before(middle)? { (middle + 1, high) } else { (low, middle) };
    }
    Ok(low)
}

impl Run<'_> {
    /// A segment, which holds no file open, so that any number can be merged.
    pub(crate) fn stored(root: &Root, unit: &Unit) -> Result<Self> {
        let open = |array| unit.open(root, array, &Access::Reopened).map(Box::new);
        Ok(Self::Segment { lists: open(arrays::LISTS)?, codes: open(arrays::CODES)? })
    }

    fn lists_within(file: &ReadFile, leaves: &Range<u32>) -> Result<Vec<List>> {
        let (file, size) = (file.keep_open()?, size_of::<List>());
        let first_of = |leaf: u32| {
            partition(file.len() as usize / size, |place| {
                let mut found = [0; 4];
                file.read_into((place * size) as u64, &mut found).map(|()| u32::from_le_bytes(found) < leaf)
            })
        };
        let (start, end) = (first_of(leaves.start)?, first_of(leaves.end)?);
        let mut lists = vec![List::default(); end.saturating_sub(start)];
        file.read_into((start * size) as u64, bytemuck::cast_slice_mut(&mut lists))?;
        let in_order = |pair: &[List]| {
            pair[0].leaf <= pair[1].leaf
                && pair[0].first_block as usize + pair[0].blocks() == pair[1].first_block as usize
        };
        let sound = lists.iter().all(|list| leaves.contains(&list.leaf) && list.codes <= List::capacity(usize::MAX))
            && lists.windows(2).all(in_order);
        if sound { Ok(lists) } else { Err(file.corrupt("the lists are damaged")) }
    }

    /// Visits the codes under `leaves`, in order. Without `bits`, their bits may be left out.
    fn visit(
        &self,
        layout: BlockLayout,
        leaves: &Range<u32>,
        bits: bool,
        buffer: &mut AlignedBytes,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        match self {
            Self::Records(records) => {
                let size = HEAD_BYTES + layout.code_bytes();
                let head = |record: &[u8]| bytemuck::pod_read_unaligned::<[u32; 4]>(&record[..HEAD_BYTES]);
                let start =
                    partition(records.len() / size, |place| Ok(head(&records[place * size..])[0] < leaves.start))?;
                for record in records[start * size..].chunks_exact(size) {
                    let [leaf, words @ ..] = head(record);
                    if leaf >= leaves.end {
                        break;
                    }
                    visit(leaf, words, &record[HEAD_BYTES..])?;
                }
            }
            Self::Segment { lists, codes } => {
                let (lists, codes) = (Self::lists_within(lists, leaves)?, codes.keep_open()?);
                let (mut code, per_read) = (vec![0; layout.code_bytes()], (READ_BYTES / layout.bytes()).max(1));
                let mut owners = lists.iter().flat_map(|list| {
                    (0..list.blocks()).map(|block| (list.leaf, list.codes as usize - block * BLOCK_ROWS))
                });
                let all = lists.first().zip(lists.last()).map_or(0..0, |(first, last)| {
                    first.first_block as usize..last.first_block as usize + last.blocks()
                });
                for first in all.clone().step_by(per_read) {
                    let blocks = codes.read(
                        (first * layout.bytes()) as u64,
                        per_read.min(all.end - first) * layout.bytes(),
                        buffer,
                    )?;
                    for (block, (leaf, left)) in blocks.chunks_exact(layout.bytes()).zip(&mut owners) {
                        let words = layout.words(block);
                        for slot in 0..left.min(BLOCK_ROWS) {
                            if bits {
                                layout.read_code(block, slot, &mut code);
                            }
                            visit(leaf, words.map(|line| line[slot]), &code)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

pub(crate) struct Merge<'a> {
    pub(crate) layout: BlockLayout,
    /// The leaves to take.
    pub(crate) leaves: Range<u32>,
    pub(crate) leaf_size: usize,
    /// Rows whose codes are dropped.
    pub(crate) dead: &'a RoaringBitmap,
    pub(crate) threads: usize,
    pub(crate) resources: &'a Resources,
    /// Whether this is a stage of its own, with progress to report.
    pub(crate) reports: bool,
}

/// Leaves that one task fills: as many as fit a window, or one that is larger.
struct Task {
    leaves: Range<u32>,
    lists: Vec<List>,
}

impl Merge<'_> {
    /// A window's size if runs are on disk, where each visit has a cost.
    const WINDOW: usize = 4 * MIB;
    /// Otherwise it is small enough to stay in cache.
    const CACHED_WINDOW: usize = 512 << 10;
    /// A leaf's count, its cursor and its list.
    pub(crate) const BYTES_PER_LEAF: usize = 40;
    /// A window, the writer's buffers, and room for reading and for a task's lists.
    pub(crate) const BYTES_PER_THREAD: usize = Self::WINDOW + ArrayWriter::BYTES_PER_THREAD + 2 * MIB;

    /// Writes the segment's arrays. The runs must be in the order of their rows.
    pub(crate) fn write(&self, runs: &[Run<'_>], unit: &mut UnitWriter) -> Result<()> {
        let in_memory = runs.iter().all(|run| matches!(run, Run::Records(_)));
        let window = (if in_memory { Self::CACHED_WINDOW } else { Self::WINDOW } / self.layout.bytes()).max(1);
        let (counts, capacity) = (self.count(runs)?, u64::from(List::capacity(self.leaf_size)));
        let (mut tasks, mut blocks, mut task_start) = (Vec::<Task>::new(), 0, 0);
        for (leaf, &count) in self.leaves.clone().zip(&counts).filter(|(_, count)| **count > 0) {
            let before = blocks;
            let list = |start: u64| {
                let list =
                    List { leaf, first_block: blocks as u32, codes: capacity.min(count - start) as u32, rows: 0 };
                blocks += list.blocks();
                list
            };
            let lists: Vec<List> = (0..count).step_by(capacity as usize).map(list).collect();
            match tasks.last_mut().filter(|_| blocks - task_start <= window) {
                Some(task) => {
                    task.leaves.end = leaf + 1;
                    task.lists.extend(lists);
                }
                None => {
                    tasks.push(Task { leaves: leaf..leaf + 1, lists });
                    task_start = before;
                }
            }
        }
        let meter = self.reports.then(|| self.resources.begin(Stage::Merge, counts.iter().sum()));
        let codes = unit.array(arrays::CODES, ZarrType::Uint8, Some(self.layout.bytes()))?;
        let lists = parallel::map_with(self.threads, tasks.len(), <[AlignedBytes; 2]>::default, |buffers, task| {
            self.resources.check_cancelled()?;
            let lists = self.fill(runs, &tasks[task], window, buffers, &codes)?;
            meter.iter().try_for_each(|meter| meter.advance(lists.iter().map(|list| u64::from(list.codes)).sum()))?;
            Ok(lists)
        })?;
        unit.close(codes, blocks as u64)?;
        unit.put(arrays::LISTS, ZarrType::Uint32, Some(4), &lists.concat())
    }

    /// The codes that each leaf will have.
    fn count(&self, runs: &[Run<'_>]) -> Result<Vec<u64>> {
        let step = self.leaves.len().div_ceil(self.threads).max(LEAST_COUNTED_LEAVES);
        let starts: Vec<u32> = self.leaves.clone().step_by(step).collect();
        let counts = parallel::map_with(self.threads, starts.len(), AlignedBytes::default, |buffer, task| {
            let leaves = starts[task]..self.leaves.end.min(starts[task] + step as u32);
            let mut counts = vec![0; leaves.len()];
            for run in runs {
                self.resources.check_cancelled()?;
                match run {
                    Run::Segment { lists, .. } if self.dead.is_empty() => {
                        Run::lists_within(lists, &leaves)?
                            .iter()
                            .for_each(|list| counts[(list.leaf - leaves.start) as usize] += u64::from(list.codes));
                    }
                    _ => run.visit(self.layout, &leaves, false, buffer, &mut |leaf, [.., row], _| {
                        counts[(leaf - leaves.start) as usize] += u64::from(!self.dead.contains(row));
                        Ok(())
                    })?,
                }
            }
            Ok(counts)
        })?;
        Ok(counts.concat())
    }

    fn fill(
        &self,
        runs: &[Run<'_>],
        task: &Task,
        window: usize,
        [bytes, buffer]: &mut [AlignedBytes; 2],
        out: &ArrayWriter,
    ) -> Result<Vec<List>> {
        let (layout, mut lists) = (self.layout, task.lists.clone());
        let end = lists.last().map_or(0, |list| list.first_block as usize + list.blocks());
        let open = |bytes: &mut AlignedBytes, first: usize| {
            bytes.resize(window.min(end - first) * layout.bytes());
            bytes.chunks_exact_mut(layout.bytes()).for_each(|block| layout.clear(block));
        };
        // For each leaf: the list being filled, and the codes in it.
        let mut cursors = vec![(0, 0); task.leaves.len()];
        lists
            .iter()
            .enumerate()
            .rev()
            .for_each(|(place, list)| cursors[(list.leaf - task.leaves.start) as usize].0 = place);
        let mut first = lists[0].first_block as usize;
        open(bytes, first);
        for run in runs {
            run.visit(layout, &task.leaves, true, buffer, &mut |leaf, words, code| {
                if self.dead.contains(words[2]) {
                    return Ok(());
                }
                let (place, filled) = &mut cursors[(leaf - task.leaves.start) as usize];
                if *filled == lists[*place].codes as usize {
                    (*place, *filled) = (*place + 1, 0);
                }
                let block = lists[*place].first_block as usize + *filled / BLOCK_ROWS;
                // Only a task of one leaf outgrows its window, and its codes come in the order of their blocks.
                if block - first == window {
                    out.write_at((first * layout.bytes()) as u64, bytes)?;
                    first = block;
                    open(bytes, first);
                }
                layout.put(
                    &mut bytes[(block - first) * layout.bytes()..][..layout.bytes()],
                    *filled % BLOCK_ROWS,
                    words,
                    code,
                );
                lists[*place].rows += u32::from(!Factors::is_second(words[1]));
                *filled += 1;
                Ok(())
            })?;
        }
        out.write_at((first * layout.bytes()) as u64, bytes)?;
        Ok(lists)
    }
}
