//! Points an in-place index to files that hold its rows, which it knows by their checksums.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use super::writer::IndexWriter;
use crate::build::{Input, RowSource, locate};
use crate::error::{EcpError, Result, invalid};
use crate::flags::{DELETE, RELINK};
use crate::progress::Resources;
use crate::source::EmbeddingsSource;
use crate::store::{InPlace, LiveRun, Located, Manifest, sum_of, write_source};
use crate::verify::CHECK_BYTES_PER_THREAD;

/// A run of the source, and the row of the input from which that seems to hold it.
type Move = (LiveRun, u64);

/// The input among whose rows runs are looked for.
struct Offered<'a> {
    rows: &'a dyn RowSource,
    runs: Vec<Located>,
    /// The first row of each run.
    starts: Vec<u64>,
    /// For an offset into a run, the starts that have a row of each checksum there.
    by_sum: HashMap<u64, HashMap<u32, Vec<u64>>>,
    resources: &'a Resources,
}

/// The checksum of a row, if the input has it.
fn sum_at(rows: &dyn RowSource, row: u64, resources: &Resources) -> Result<Option<u32>> {
    resources.check_cancelled()?;
    let (row, mut bytes) = (row as usize, vec![0; rows.row_bytes()]);
    (row < rows.rows())
        .then(|| rows.read(row..row + 1, &mut bytes, &mut Vec::new()).map(|()| sum_of(&bytes)))
        .transpose()
}

impl Offered<'_> {
    /// The row from which the input has the first and the last live row of `run`. It tries `guesses`, and then the start
    /// of each of its own runs, so files may have been joined, split, renamed or appended to.
    fn find(&mut self, in_place: &InPlace, run: &LiveRun, guesses: [u64; 2]) -> Result<Option<u64>> {
        let end = |row| in_place.place_and_sum(row).map(|(place, sum)| (place.saturating_sub(run.places.start), sum));
        let (ends, rows, resources) = ([end(run.rows.start)?, end(run.rows.end - 1)?], self.rows, self.resources);
        let first_among = |starts: &[u64]| {
            for start in starts.iter().filter(|start| *start + run.places.end - run.places.start <= rows.rows() as u64)
            {
                let has =
                    |(offset, sum): (u64, u32)| sum_at(rows, start + offset, resources).map(|own| own == Some(sum));
                if has(ends[0])? && has(ends[1])? {
                    return Ok(Some(*start));
                }
            }
            Ok(None)
        };
        if let Some(start) = first_among(&guesses)? {
            return Ok(Some(start));
        }
        let (offset, sum) = ends[0];
        let starts = match self.by_sum.entry(offset) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let mut starts = HashMap::<u32, Vec<u64>>::new();
                for start in &self.starts {
                    sum_at(rows, start + offset, resources)?
                        .into_iter()
                        .for_each(|sum| starts.entry(sum).or_default().push(*start));
                }
                vacant.insert(starts)
            }
        };
        first_among(starts.get(&sum).map_or(&[], Vec::as_slice))
    }

    /// Where `count` rows from `first` lie.
    fn slice(&self, first: u64, count: u64) -> impl Iterator<Item = Located> {
        let runs = self.runs.iter().zip(&self.starts).skip(self.starts.partition_point(|start| *start <= first) - 1);
        runs.take_while(move |(_, start)| **start < first + count).map(move |(run, start)| {
            let mut run = run.clone();
            let rows = &mut run.tiles.tiling.rows;
            *rows = rows.start + first.saturating_sub(*start)..rows.end.min(rows.start + first + count - start);
            run
        })
    }
}

impl IndexWriter {
    /// Points an [in-place](crate::IndexBuilder::in_place) index to the files, folders and globs that now hold its rows,
    /// or those of its files that have moved. They may have other names, or another format. Every row is checked.
    ///
    /// An empty `dataset` means the array that the index was built from.
    pub fn relink(&mut self, input: &[impl AsRef<Path>], dataset: &str) -> Result<()> {
        self.change(|writer| {
            let root = writer.root();
            let in_place = writer.pending.in_place.as_ref();
            let in_place = in_place.ok_or_else(|| invalid!("{root}: holds its own rows, so there is nothing to relink"))?;
            let dataset = if dataset.is_empty() { &in_place.source.dataset } else { dataset };
            let source = writer.resources.opening(Some(root.name()), || EmbeddingsSource::open_many(input, dataset))?;
            let runs = in_place.live_runs()?;
            let (manifest, lacking) = writer.relinked(in_place, &source, &runs)?;
            for run in &lacking {
                if lacking.len() == runs.len() || in_place.probe(run).is_err() {
                    return Err(invalid!(
                        "{}: lacks rows that {root} read from {}, or they have changed; give every file that has moved, as it was, or build the index again",
                        source.name(),
                        in_place.source.path_of(run.places.start)?.display()
                    ));
                }
            }
            Ok((manifest, ()))
        })
    }

    /// For a sync: relinks whatever can no longer be read where it was, and is in the input that `open` gives.
    pub(super) fn follow_moves(&mut self, open: impl FnOnce() -> Result<EmbeddingsSource<'static>>) -> Result<()> {
        let Some(in_place) = &self.pending.in_place else { return Ok(()) };
        let mut lost = in_place.live_runs()?;
        lost.retain(|run| in_place.probe(run).is_err());
        if lost.is_empty() {
            return Ok(());
        }
        match self.relinked(in_place, &open()?, &lost) {
            // The sync itself deals with files that cannot be read in place, or that it cannot take.
            Err(EcpError::InvalidInput(_)) => Ok(()),
            relinked => self.change(|_| Ok((relinked?.0, ()))),
        }
    }

    /// For a sync: refuses to keep rows that are read in place from a file which has gone.
    pub(super) fn require_source(&self) -> Result<()> {
        let Some(in_place) = &self.pending.in_place else { return Ok(()) };
        let Some(lost) = in_place.live_runs()?.into_iter().find(|run| in_place.probe(run).is_err()) else {
            return Ok(());
        };
        Err(invalid!(
            "{}: has gone or changed, so {} cannot keep the rows that it reads in place from there; pass {DELETE} to remove them, or point to the file with {RELINK}",
            in_place.source.path_of(lost.places.start)?.display(),
            self.root()
        ))
    }

    /// The manifest in which `runs` are read from `source`, and those of them that it lacks, which stay as they are.
    fn relinked(
        &self,
        in_place: &InPlace,
        source: &EmbeddingsSource<'_>,
        runs: &[LiveRun],
    ) -> Result<(Manifest, Vec<LiveRun>)> {
        let resources = &self.resources;
        let rows = Input::from(source).row_source(Some(self.pending.manifest.row_format().dtype()))?;
        self.pending.require_dim(rows.name(), rows.dim())?;
        let mut memory = resources.pool().hold(source.reading_bytes().saturating_add(in_place.resident_bytes()));
        let threads = resources.thread_count().min(self.spare()? / CHECK_BYTES_PER_THREAD).max(1);
        let mut offered =
            Offered { rows: &*rows, runs: Vec::new(), starts: Vec::new(), by_sum: HashMap::new(), resources };
        for run in locate(source) {
            let run = resources.check_cancelled().and(run)?;
            memory.grow(size_of_val(&run.tiles.offsets[..]), "list the input's chunks")?;
            offered
                .starts
                .push(offered.starts.last().zip(offered.runs.last()).map_or(0, |(start, last)| start + last.rows()));
            offered.runs.push(run);
        }
        let (mut moves, mut lacking, mut next) = (Vec::<Move>::new(), Vec::new(), 0);
        for run in runs {
            match offered.find(in_place, run, [run.places.start, next])? {
                Some(start) => {
                    next = start + run.places.end - run.places.start;
                    moves.push((run.clone(), start));
                }
                None => lacking.push(run.clone()),
            }
        }
        let manifest = self.with_moves(in_place, &offered, source.dataset(), &moves)?;
        let moved = Vec::from_iter(moves.iter().map(|(run, _)| run.clone()));
        let relinked = self.open_snapshot(manifest.clone())?.in_place;
        let damage = relinked.map_or(Ok(Vec::new()), |relinked| relinked.check(&moved, threads, resources))?;
        if damage.iter().all(Option::is_none) {
            return Ok((manifest, lacking));
        }
        let (sound, changed): (Vec<_>, Vec<_>) =
            moves.into_iter().zip(damage).partition(|(_, damage)| damage.is_none());
        lacking.extend(changed.into_iter().map(|((run, _), _)| run));
        let moves = Vec::from_iter(sound.into_iter().map(|(sound, _)| sound));
        Ok((self.with_moves(in_place, &offered, source.dataset(), &moves)?, lacking))
    }

    fn with_moves(&self, in_place: &InPlace, offered: &Offered<'_>, dataset: &str, moves: &[Move]) -> Result<Manifest> {
        let mut manifest = self.pending.manifest.clone();
        let runs = in_place.source.runs().flat_map(|places| {
            match moves.binary_search_by_key(&places.start, |(run, _)| run.places.start) {
                Ok(at) => offered.slice(moves[at].1, places.end - places.start).map(Ok).collect(),
                Err(_) => vec![in_place.source.located(places.start)],
            }
        });
        if !moves.is_empty() {
            manifest.source =
                Some(self.steps().unit("source", 0, |unit| write_source(unit, self.root(), dataset, runs))?);
        }
        Ok(manifest)
    }
}
