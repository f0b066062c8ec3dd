//! `ecp optimize`.

use std::path::PathBuf;

use crate::failure::Outcome;
use crate::session::Session;
use crate::summary;

/// Link each row to its neighbours, for faster searches; run it again to resume
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp optimize emb.ecp
  ecp optimize emb.ecp --memory 4GiB --wait 60")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let mut writer = session.writer(&args.index)?;
    writer.optimize()?;
    summary::commit(writer, &format!("optimized {}", args.index.display()), (), session)
}
