//! `ecp dedup`.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use ecp_core::{DedupOptions, DedupSummary, DuplicatesWriter, HitsFormat, WriteOptions, counted};

use crate::args::{FilterArgs, TableArgs};
use crate::failure::{Failure, Outcome};
use crate::session::Session;

/// Group near-duplicate rows, and say which to keep. The index is not changed
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp dedup docs.ecp --radius 0.05 --output groups.parquet
  ecp dedup docs.ecp --radius 0.05 --dropped dropped.txt && ecp delete docs.ecp --ids-file dropped.txt")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// Drop a row if an earlier kept row is at this distance or nearer
    #[arg(long, value_name = "D", allow_negative_numbers = true)]
    radius: f32,
    /// The share of the close pairs to find; 1 compares every pair [default: 0.99]
    #[arg(long, value_name = "R")]
    recall: Option<f64>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Write the table of id, group and keep to a file, not to stdout: .parquet, .csv or .jsonl
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Write the ids that are not kept, for delete --ids-file and export --exclude: .txt, .npy, .parquet, .csv or .jsonl
    #[arg(long, value_name = "PATH")]
    dropped: Option<PathBuf>,
    #[command(flatten)]
    table: TableArgs,
    /// Let an output replace a file of another kind
    #[arg(long)]
    force: bool,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let format = args.table.format(args.output.as_deref().or(args.dropped.as_deref()))?;
    let _upload = session.resources().hold_upload(&[args.output.as_deref(), args.dropped.as_deref()]);
    let index = session.open(&args.index)?;
    let options = DedupOptions::radius(args.radius).resources(session.resources());
    let options = args.recall.into_iter().fold(options, DedupOptions::recall);
    let options = args.filter.open()?.into_iter().fold(options, DedupOptions::filter);
    let write = args.filter.protect(WriteOptions::new().force(args.force).resources(session.resources()));
    let mut writer = DuplicatesWriter::new(&index);
    if let Some(path) = &args.dropped {
        if args.output.as_ref() == Some(path) {
            return Err(Failure::usage(format!("{}: is both --output and --dropped; name two files", path.display())));
        }
        writer = writer.dropped(path, &args.output.iter().fold(write.clone(), WriteOptions::input))?;
    }
    writer = match (&args.output, format) {
        (Some(path), format) => writer.file(path, format, &write)?,
        (None, None) if args.dropped.is_some() => writer,
        (None, format) => writer.stream(stdout(), stdout().is_terminal(), format.unwrap_or(HitsFormat::Table))?,
    };
    let duplicates = index.dedup(&options)?;
    session.clear_progress();
    writer.write(&duplicates, &session.resources())?;
    session.report(&in_words(duplicates.summary()), serde_json::json!(duplicates.summary()))
}

fn in_words(summary: &DedupSummary) -> String {
    let DedupSummary { rows, groups, duplicate_groups, dropped, .. } = summary;
    let largest: Vec<_> =
        summary.largest.iter().map(|group| format!("{} ({} rows)", group.group, group.rows)).collect();
    let largest = if largest.is_empty() { String::new() } else { format!("; largest: {}", largest.join(", ")) };
    let [rows, groups, dropped] = [counted(rows, "row"), counted(groups, "group"), counted(dropped, "row")];
    format!("{rows} in {groups}, {duplicate_groups} with duplicates: {dropped} to drop{largest}; found")
}
