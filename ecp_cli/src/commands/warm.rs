//! `ecp warm`.

use std::path::PathBuf;

use ecp_core::Warm;

use crate::failure::Outcome;
use crate::session::Session;

/// Load an index into the page cache, so that the first searches are fast
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp warm emb.ecp
  ecp warm emb.ecp --all")]
pub(crate) struct Args {
    /// The index's folder
    index: PathBuf,
    /// Load the vectors, ids and attributes too, and not only the codes
    #[arg(long)]
    all: bool,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    session.open(&args.index)?.warm(if args.all { Warm::All } else { Warm::Codes })?;
    session.summary(&format!("loaded {}", args.index.display()));
    Ok(())
}
