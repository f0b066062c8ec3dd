//! `ecp compact`.

use std::path::PathBuf;

use crate::failure::Outcome;
use crate::session::Session;
use crate::summary;

/// Reclaim the space of deleted rows, merge files, and retrain the tree if that is due
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp compact emb.ecp
  ecp compact emb.ecp --retrain --memory 1GiB")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// Train a new tree even if that is not due
    #[arg(long)]
    retrain: bool,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let mut writer = session.writer(&args.index)?;
    if args.retrain { writer.retrain() } else { writer.compact() }?;
    summary::commit(writer, &format!("compacted {}", args.index.display()), (), session)
}
