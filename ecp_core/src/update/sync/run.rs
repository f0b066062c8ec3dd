//! Runs a sync: as a build if there is no index, and otherwise as one commit.

use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::changes::Changes;
use super::contents::Contents;
use super::notes::{Notes, key};
use super::options::{SyncOptions, SyncSummary};
use super::pairing::Pairing;
use crate::build::{Allowance, Input};
use crate::error::{EcpError, Result, invalid};
use crate::flags::{DELETE, FORCE, IN_PLACE, META, METRIC, STORE};
use crate::formats::is_stdin;
use crate::source::{EmbeddingsSource, FilesState};
use crate::storage::{Access, Location};
use crate::store::{Accesses, METADATA, Manifest, Snapshot, StoredFile};
use crate::update::continuation::with_known_columns;
use crate::update::writer::IndexWriter;

/// What is kept of each file and of each record while they are paired, with their paths.
const BYTES_PER_FILE: usize = 1536;

/// Makes the index at `index` match the files, folders and globs of `input`, in one commit.
///
/// It builds the index if there is none, adds new files, and replaces the rows of changed ones. A file is known however
/// its path is spelled, and after it has been moved or copied. With nothing to do, it commits nothing.
///
/// ```
/// use ecp_core::{EmbeddingsSource, SyncOptions, WriteOptions, convert, sync};
///
/// let folder = tempfile::tempdir()?;
/// let (shards, index) = (folder.path().join("shards"), folder.path().join("emb.ecp"));
/// std::fs::create_dir(&shards)?;
/// for (night, row) in [[1.0f32, 0.0], [0.0, 1.0]].iter().enumerate() {
///     convert(&EmbeddingsSource::from_slice(row, 2)?, shards.join(format!("e_{night}.npy")), &WriteOptions::new())?;
///     assert_eq!(sync(&[&shards], &index, &SyncOptions::new())?.added, 1);
/// }
/// assert!(!sync(&[&shards], &index, &SyncOptions::new())?.committed);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn sync(input: &[impl AsRef<Path>], index: impl AsRef<Path>, options: &SyncOptions) -> Result<SyncSummary> {
    sync_at(
        input.iter().map(|path| path.as_ref().to_owned()).collect(),
        &Location::new(index, &options.builder.resources)?,
        options,
    )
}

pub(crate) fn sync_at(paths: Vec<PathBuf>, location: &Location, options: &SyncOptions) -> Result<SyncSummary> {
    if paths.iter().chain(&options.reading.ids_file).any(|path| is_stdin(path)) {
        return Err(invalid!("standard input cannot be looked at again, so it cannot be synced; save it to a file"));
    }
    let resources = options.builder.resources.clone().shared();
    let options = &options.clone().builder(options.builder.clone().resources(resources));
    options.builder.checked_options()?;
    let (run, exists) = (Run { paths, location, options }, || location.open().is_ok_and(|root| root.has(METADATA)));
    let summary = match options.builder.force || !exists() {
        true => match run.build() {
            // Another sync, which this one waited for, has built it.
            Err(EcpError::InvalidInput(_)) if !options.builder.force && exists() => run.update(),
            built => built,
        },
        false => run.update(),
    }?;
    if let [first, ..] = &summary.missing_files[..] {
        let count = summary.missing_files.len();
        log::warn!(
            "kept the rows of {} not found in the input, such as {first}; {DELETE} removes them",
            crate::plural::counted(count, "file")
        );
    }
    Ok(summary)
}

struct Run<'a> {
    paths: Vec<PathBuf>,
    location: &'a Location,
    options: &'a SyncOptions,
}

impl Run<'_> {
    /// Take this before the files are opened, so that no later change goes unseen.
    fn state(&self) -> Option<FilesState> {
        self.options.builder.resources.opening(None, || FilesState::of(&self.paths, &self.options.reading.ids_file))
    }

    fn open(&self, dim: Option<usize>) -> Result<EmbeddingsSource<'static>> {
        let open = || EmbeddingsSource::open_for(&self.paths, &self.options.reading.dataset, dim);
        self.options.builder.resources.opening(Some(self.location.name()), open)
    }

    fn build(&self) -> Result<SyncSummary> {
        let (builder, state, source) = (&self.options.builder, self.state(), self.open(None)?);
        let input = self.options.input(&source, &self.paths)?.with_ids_found(&[], &[])?;
        let (filled, empty): (Vec<_>, Vec<_>) = source.files().into_iter().partition(|file| file.rows > 0);
        let (new_files, rows) = (filled.into_iter().map(|file| file.path).collect(), source.rows() as u64);
        let unchanged_files = empty.len() as u64;
        let mut summary =
            SyncSummary { built: true, new_files, unchanged_files, added: rows, rows, ..Default::default() };
        if self.options.dry_run {
            builder.check(self.location.name())?;
            input.check_columns(&*builder.rows_of(&input)?)?;
            return source.named_model().map(|_| summary);
        }
        let mut builder = builder.clone();
        builder.tag.clone_from(&self.options.tag);
        let built = builder.write_at(&input, self.location)?;
        (summary.added, summary.rows, summary.committed) = (built.rows, built.rows, true);
        (summary.skipped, summary.duplicates, summary.generation) = (built.skipped, built.duplicates, built.generation);
        // If another writer has come between, it is left to the next sync to look at the files.
        let writer =
            IndexWriter::open_at(self.location.clone(), builder.resources.clone().timeout(Default::default()), None);
        if let Some(writer) = writer.ok().filter(|writer| writer.published.generation == built.generation) {
            self.leave_notes(&writer, Notes::default(), covering(state, &source, &input), &summary);
        }
        Ok(summary)
    }

    fn update(&self) -> Result<SyncSummary> {
        let (options, resources) = (self.options, &self.options.builder.resources);
        let open_writer = || IndexWriter::open_at(self.location.clone(), resources.clone(), None);
        let mut writer =
            (!options.dry_run).then(open_writer).transpose()?.map(|writer| writer.auto_compact(!options.no_compact));
        writer.iter_mut().try_for_each(|writer| writer.follow_moves(|| self.open(None)))?;
        let (unlocked, _snapshot_memory);
        let snapshot = match &writer {
            Some(writer) => &writer.pending,
            None => {
                unlocked = Snapshot::open_newest(&self.location.open()?, &Accesses::all(Access::Direct), None)?.0;
                _snapshot_memory = resources.pool().hold(unlocked.resident_bytes());
                &unlocked
            }
        };
        let (mut manifest, held) = (self.continued(snapshot)?, held_files(snapshot)?);
        let (notes, state) = (Notes::read(&snapshot.root), self.state());
        let _record_memory = resources.pool().hold(held.len() * BYTES_PER_FILE);
        let is_settled =
            state.as_ref().is_some_and(|state| notes.settled == Some(self.settled(state, &manifest, &held)));
        if is_settled && manifest == snapshot.manifest && (!options.delete || notes.missing_files.is_empty()) {
            resources.pool().require(0, "sync this index")?;
            let Notes { unchanged_files, missing_files, .. } = notes;
            let (rows, generation) = (snapshot.live_rows, manifest.generation);
            return Ok(SyncSummary { unchanged_files, missing_files, rows, generation, ..SyncSummary::default() });
        }

        let source = self.open(Some(manifest.row_format().shown_len()))?;
        let input = options.input(&source, &self.paths)?;
        let rows = input.rows_for(manifest.row_format(), resources)?;
        snapshot.require_dim(rows.name(), rows.dim())?;
        input.pass_meta_to(&mut manifest)?;
        let input = with_known_columns(input, &manifest, (rows.name(), rows.rows()), false)?;
        input.check_columns(&*rows)?;
        let _memory = (input.hold_columns(resources), resources.pool().hold(source.paths().count() * BYTES_PER_FILE));
        // Comparing takes less than adding, so one refusal names a cap for both.
        if !held.is_empty() && rows.rows() > 0 {
            Allowance::new(resources, &*rows, snapshot.leaves(), None)?;
        }
        let mut contents = Contents { snapshot, input: &input, rows: &*rows, resources, moved: Default::default() };
        if options.dry_run {
            contents.find_moved(&held, &source)?;
        }
        let pairing = input.survey().run(|| Pairing::find(&contents, held, &notes, self.location.absolute()))?;
        let changes = Changes::new(pairing, options.delete, &contents)?;
        let mut summary = changes.summary(snapshot);
        let Some(writer) = &mut writer else { return Ok(summary) };

        writer.pending.manifest.meta = manifest.meta;
        changes.apply(writer, &input, &mut summary)?;
        writer.require_source()?;
        summary.committed = writer.pending.manifest != writer.published;
        options.tag.iter().filter(|_| summary.committed).for_each(|tag| writer.set_tag(tag));
        summary.generation = writer.commit()?;
        let Pairing { offered, held } = changes.pairing;
        let seen = held.iter().filter(|held| held.unchanged || held.pair.is_none()).filter_map(|held| {
            let (record, (path, stamp)) = (&held.record, &held.pair.map_or(held, |at| &offered[at]).seen);
            let is_news = (path, stamp) != (record.absolute.as_ref().unwrap_or(&record.file.path), &record.stamp);
            Some((key(record), (path.clone(), stamp.filter(|_| is_news)?)))
        });
        let notes = Notes { seen: seen.collect(), ..Notes::default() };
        self.leave_notes(writer, notes, covering(state, &source, &input), &summary);
        Ok(summary)
    }

    /// The manifest with the caller's metadata, unless the options ask for what only a new build can give.
    fn continued(&self, snapshot: &Snapshot) -> Result<Manifest> {
        let (builder, root, mut manifest) = (&self.options.builder, &snapshot.root, snapshot.manifest.clone());
        let (metric, store) = (manifest.metric, manifest.row_format().store());
        let other_metric =
            builder.metric.filter(|asked| *asked != metric).map(|asked| (METRIC.with(metric), asked.name()));
        let other_type = builder.store.filter(|asked| *asked != store).map(|asked| (STORE.with(store), asked.name()));
        if let Some((own, asked)) = other_metric.or(other_type) {
            return Err(invalid!(
                "{root}: was built with {own}, not {asked}; keep to that, or pass {FORCE} to build it afresh"
            ));
        }
        if builder.in_place && !manifest.built_in_place {
            return Err(invalid!(
                "{root}: was built without {IN_PLACE}; keep to that, or pass {FORCE} to build it afresh"
            ));
        }
        builder.meta.iter().try_for_each(|(key, value)| manifest.set_meta(key, value, META))?;
        Ok(manifest)
    }

    /// A hash of all that decides whether a file is added or replaced.
    fn settled(&self, state: &FilesState, manifest: &Manifest, held: &[StoredFile]) -> u64 {
        let records = held.iter().map(key).fold(0, u64::wrapping_add);
        let names: Vec<_> = manifest.attributes.iter().map(|attribute| &attribute.name).collect();
        let (reading, home) = (&self.options.reading, self.location.absolute());
        xxh3_64(format!("{} {records} {names:?} {reading:?} {home:?}", state.hash).as_bytes())
    }

    /// The commit is made, so a failure here fails nothing.
    fn leave_notes(&self, writer: &IndexWriter, notes: Notes, state: Option<FilesState>, summary: &SyncSummary) {
        let written = held_files(&writer.pending).and_then(|held| {
            let notes = Notes {
                home: self.location.absolute().to_string_lossy().into_owned().into(),
                settled: state.map(|state| self.settled(&state, &writer.pending.manifest, &held)),
                unchanged_files: summary.unchanged_files
                    + (summary.new_files.len() + summary.changed_files.len()) as u64,
                missing_files: summary.missing_files.clone(),
                ..notes
            };
            notes.write(writer.root())
        });
        written.unwrap_or_else(|error| log::warn!("the next sync will have to look at every file again: {error}"));
    }
}

/// The records of the files that gave rows. Those from standard input count as added by hand.
fn held_files(snapshot: &Snapshot) -> Result<Vec<StoredFile>> {
    let mut held = snapshot.stored_files(0..snapshot.tables.len())?;
    held.retain(|stored| stored.file.rows > 0 && !is_stdin(stored.file.path.as_ref()));
    if held.iter().any(|stored| stored.stored.is_none()) {
        return Err(invalid!(
            "{}: was compacted in format version 1, which did not record each file's rows; pass {FORCE} once, to build it afresh from the files",
            snapshot.root
        ));
    }
    Ok(held)
}

/// The state, unless some rows or columns lie in files that it does not watch, as a virtual HDF5 dataset's may.
fn covering(state: Option<FilesState>, source: &EmbeddingsSource<'_>, input: &Input<'_>) -> Option<FilesState> {
    let of_columns = input.all_columns().flat_map(|(_, column)| column.stretches()).map(|(path, _)| path);
    let mut paths = source.data_paths().chain(of_columns);
    state.filter(|state| source.tables().is_none() && paths.all(|path| state.covers(path)))
}
