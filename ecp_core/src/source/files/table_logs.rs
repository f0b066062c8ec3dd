//! Refuses the Parquet files of a Delta, Iceberg or Hudi table if they may hold rows that the table no longer has.
//!
//! Such a table keeps its old files on disk, and only its log says which are current.

use std::collections::{HashMap, HashSet};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::names::{file_name, natural};
use super::paths::FoundFile;
use crate::error::{EcpError, Result, invalid};
use crate::formats::{self, Choice, InputFile, Place, Survey, damaged, guard, in_bucket, open_error};
use crate::source::choose::{Role, choose};
use crate::storage::is_url;
use crate::value::Cell;

/// `files` are the Parquet files that are to be read. Of an Iceberg or Hudi table, those named one by one are trusted.
pub(super) fn refuse_removed_rows<'c>(files: impl Iterator<Item = &'c FoundFile>) -> Result<()> {
    let mut folders: HashMap<&Path, Vec<&FoundFile>> = HashMap::new();
    files.for_each(|file| folders.entry(file.path.parent().unwrap_or(&file.path)).or_default().push(file));
    let (mut delta_logs, mut checked) = (HashMap::new(), HashSet::new());
    for (folder, files) in folders {
        let folder = Place(folder).canonical().map_err(|cause| open_error(folder, cause))?;
        let searched = files.iter().any(|file| file.found_by.is_some());
        // A web server cannot be asked what lies beside a file.
        let above = || Place(&folder).ancestors().filter(|table| in_bucket(table) || !is_url(table));
        let marks = Vec::from_iter(
            above()
                .filter(|table| is_url(table))
                .flat_map(|table| ["_delta_log", ".hoodie"].map(|mark| table.join(mark))),
        );
        if !checked.contains(folder.parent().unwrap_or(&folder)) {
            Survey::scout_urls(marks.iter().map(PathBuf::as_path), |mark| Place(mark).is_dir());
        }
        for table in above() {
            let log = table.join("_delta_log");
            if Place(&log).is_dir() {
                if !delta_logs.contains_key(&log) {
                    delta_logs.insert(log.clone(), DeltaLog::read(&log)?);
                }
                files.iter().try_for_each(|file| delta_logs[&log].check(file, &log))?;
            } else if searched && checked.insert(table.to_owned()) {
                if Place(&table.join(".hoodie")).is_dir() {
                    return Err(refusal(table, "is a Hudi table, whose files may hold old versions of its rows"));
                } else if table.ends_with("data") {
                    check_iceberg(&table.with_file_name("metadata"))?;
                }
            }
        }
    }
    Ok(())
}

fn refusal(path: &Path, cause: &str) -> EcpError {
    invalid!("{}: {cause}; export the table's current rows to Parquet with its own library", path.display())
}

/// The files of `folder`, in natural order.
fn listed(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Place(folder).children()?;
    files.sort_by(|a, b| natural(a, b));
    Ok(files)
}

/// Passes each JSON value of the file at `path` to `visit`.
fn each_record<T: for<'de> Deserialize<'de>>(path: &Path, mut visit: impl FnMut(T)) -> Result<()> {
    let mut records =
        serde_json::Deserializer::from_reader(BufReader::new(InputFile::open(path)?.stream(0))).into_iter();
    records.try_for_each(|record| record.map(&mut visit)).map_err(|cause| damaged(&path.to_string_lossy(), cause))
}

#[derive(Deserialize)]
struct DeltaAction {
    add: Option<DeltaFile>,
    remove: Option<DeltaFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeltaFile {
    path: String,
    deletion_vector: Option<IgnoredAny>,
}

/// For each file name in a Delta log, whether all of that file's rows are current.
struct DeltaLog(HashMap<String, bool>);

impl DeltaLog {
    fn read(log: &Path) -> Result<Self> {
        let files = listed(log).map_err(|cause| open_error(log, cause))?;
        let version = |path: &Path| file_name(path).split('.').next().and_then(|digits| digits.parse::<u64>().ok());
        let is_checkpoint =
            |path: &&PathBuf| file_name(path).contains(".checkpoint.") && formats::extension(path) == "parquet";
        let is_commit = |path: &&PathBuf| {
            formats::extension(path) == "json"
                && version(&path.with_extension("")).is_some()
                && path.with_extension("").extension().is_none()
        };
        // Old commits are cleared away once a checkpoint sums them up.
        let has_all_commits = files.iter().filter(is_commit).any(|path| version(path) == Some(0));
        let start =
            files.iter().filter(is_checkpoint).filter_map(|path| version(path)).max().filter(|_| !has_all_commits);
        let mut current = HashMap::new();
        for checkpoint in files.iter().filter(is_checkpoint).filter(|path| start.is_some() && version(path) == start) {
            guard(&checkpoint.to_string_lossy(), || read_checkpoint(checkpoint, &mut current))?;
        }
        let commits =
            Vec::from_iter(files.iter().filter(is_commit).filter(|path| version(path) > start).map(PathBuf::as_path));
        for (at, commit) in commits.iter().enumerate() {
            Survey::scout_from(at, commits[at..].iter().copied(), |commit| each_record(commit, |_: IgnoredAny| ()));
            // A commit that changes a file's deletion vector both removes and adds it, in either order.
            let mut added = Vec::new();
            each_record(commit, |DeltaAction { add, remove }| {
                current.extend(remove.map(|file| (file.path, false)));
                added.extend(add.map(|file| (file.path, file.deletion_vector.is_none())));
            })?;
            current.extend(added);
        }
        // The folders in a logged path are escaped, and its name is unique.
        let mut by_name = HashMap::new();
        for (path, whole) in current {
            *by_name.entry(file_name(Path::new(&path)).into_owned()).or_insert(true) &= whole;
        }
        Ok(Self(by_name))
    }

    fn check(&self, file: &FoundFile, log: &Path) -> Result<()> {
        match self.0.get(&*file_name(&file.path)) {
            Some(false) => Err(refusal(&file.path, &format!("holds rows that {} removes", log.display()))),
            None if file.found_by.is_some() => {
                Err(refusal(&file.path, &format!("is not one of the current files that {} lists", log.display())))
            }
            _ => Ok(()),
        }
    }
}

fn read_checkpoint(path: &Path, current: &mut HashMap<String, bool>) -> Result<()> {
    let (_, container) = formats::open(path)?;
    let column = |name: &str| {
        let mut values = Vec::new();
        if let Choice::Found(entry) = choose(container.as_ref(), name, Role::Column)? {
            container.cells(&entry, &mut |cell| {
                values.push(if let Cell::Text(text) = cell { Some(text.to_owned()) } else { None });
                Ok(())
            })?;
        }
        Ok::<_, EcpError>(values)
    };
    current.extend(column("remove.path")?.into_iter().flatten().map(|path| (path, false)));
    let mut deletions = column("add.deletionVector.storageType")?.into_iter();
    for path in column("add.path")? {
        let whole = deletions.next().flatten().is_none();
        current.extend(path.map(|path| (path, whole)));
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct IcebergTable {
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    snapshots: Vec<IcebergSnapshot>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct IcebergSnapshot {
    snapshot_id: Option<i64>,
    parent_snapshot_id: Option<i64>,
    summary: Option<IcebergSummary>,
}

#[derive(Deserialize)]
struct IcebergSummary {
    operation: Option<String>,
}

/// Passes a table only if its whole history is one line of appends. Its manifests, which are Avro, are not read.
fn check_iceberg(metadata: &Path) -> Result<()> {
    let files = listed(metadata).unwrap_or_default();
    let Some(newest) = files.iter().rfind(|path| file_name(path).ends_with(".metadata.json")) else { return Ok(()) };
    let mut appends_only = false;
    let read = each_record(newest, |IcebergTable { current_snapshot_id, mut snapshots }| {
        // Writers need not list snapshots in order, so the history is followed back from the current one.
        let mut next = current_snapshot_id;
        while let Some(at) = snapshots.iter().rposition(|snapshot| next.is_some() && snapshot.snapshot_id == next) {
            let IcebergSnapshot { parent_snapshot_id, summary, .. } = snapshots.remove(at);
            if summary.and_then(|summary| summary.operation).as_deref() != Some("append") {
                return;
            }
            next = parent_snapshot_id;
        }
        appends_only = next.is_none() && snapshots.is_empty();
    });
    if read.is_ok() && appends_only {
        return Ok(());
    }
    Err(refusal(newest, "is the log of an Iceberg table that may have removed rows, which its data files still hold"))
}
