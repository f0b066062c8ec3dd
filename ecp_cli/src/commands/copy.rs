//! `ecp copy`.

use std::path::PathBuf;

use ecp_core::{CopyOptions, counted, format_size};

use crate::failure::Outcome;
use crate::session::Session;

/// Back up or restore an index: a verified copy of its newest commit, even beside a writer
#[derive(clap::Args)]
#[command(after_help = "\
Only what the destination lacks is copied, and its readers see one new commit.

Examples:
  ecp copy docs.ecp backup.ecp            (again, to bring the backup up to date)
  ecp copy backup.ecp docs.ecp --force    (restores it)")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// The copy's folder or URL: a new one, or an earlier copy of this index
    dest: PathBuf,
    /// Replace any index at the destination. Anything that is not an index is never replaced
    #[arg(long)]
    force: bool,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let options = CopyOptions::new().force(args.force).resources(session.resources());
    let copy = ecp_core::copy(&args.index, &args.dest, &options)?;
    session.note_commit();
    let text = format!(
        "copied {} of {} to {}, which has generation {}, of {},",
        format_size(copy.copied_bytes),
        format_size(copy.bytes),
        args.dest.display(),
        copy.generation,
        counted(copy.rows, "row")
    );
    session.report(&text, serde_json::json!(copy))
}
