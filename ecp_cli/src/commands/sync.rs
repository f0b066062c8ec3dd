//! `ecp sync`.

use std::path::PathBuf;

use ecp_core::{SyncSummary, counted, printable};
use serde_json::json;

use crate::args::{CommitArgs, IndexArgs, InputArgs};
use crate::failure::Outcome;
use crate::render;
use crate::session::Session;
use crate::summary::{duplicates, extras, joined};

/// Make an index match its input files, in one atomic commit
#[derive(clap::Args)]
#[command(after_help = "\
It builds the index if there is none, adds new files, and replaces the rows of changed ones.

Examples:
  ecp sync docs.ecp --input shards --ids id --attrs lang --meta model=minilm
  ecp sync docs.ecp --input shards --delete --dry-run")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// Remove the rows of files that are no longer among the input
    #[arg(long)]
    delete: bool,
    /// List the files that would be added, replaced and removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    commit: CommitArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    shape: IndexArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let options = args.input.sync_options().builder(args.shape.builder(session)?);
    let options = options.delete(args.delete).dry_run(args.dry_run).auto_compact(!args.commit.no_compact);
    let options = args.commit.tag.iter().fold(options, ecp_core::SyncOptions::tag);
    let summary = ecp_core::sync(&args.input.input, &args.index, &options)?;
    let SyncSummary { new_files, changed_files, removed_files, missing_files, added, deleted, rows, .. } = &summary;
    if args.dry_run && !session.reports_json() {
        let lists =
            [("add", new_files), ("replace", changed_files), ("remove", removed_files), ("keep", missing_files)];
        let lines = lists
            .iter()
            .flat_map(|(verb, files)| files.iter().map(move |file| format!("{verb} {}\n", printable(file))));
        render::print(&lines.collect::<String>())?;
    }
    let counts =
        [(new_files, "new"), (changed_files, "changed"), (removed_files, "removed"), (missing_files, "missing")];
    let files = extras(&counts.map(|(files, what)| (files.len() as u64, what)));
    let (added, rows, duplicates) = (counted(added, "row"), counted(rows, "row"), duplicates(summary.duplicates));
    let outcome = match (args.dry_run, summary.committed) {
        (true, _) => format!("would add {added} and delete {deleted}; checked"),
        (_, true) => {
            session.note_commit();
            let generation = summary.generation;
            format!("added {added} and deleted {deleted}{duplicates}; committed generation {generation}, of {rows},")
        }
        _ => format!("nothing to do for its {rows}; checked"),
    };
    let text =
        format!("{}: {} unchanged{files}; {outcome}", args.index.display(), counted(summary.unchanged_files, "file"));
    session.report(&text, joined(&summary, json!({"index": args.index.to_string_lossy(), "dry_run": args.dry_run})))
}
