//! `ecp warm`.

use std::path::PathBuf;

use ecp_core::Warm;

use crate::failure::{Failure, Outcome};
use crate::session::Session;

/// Load an index into the page cache, or from a URL into --cache, before searching
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp warm emb.ecp
  ecp warm emb.ecp --all
  ecp warm s3://bucket/emb.ecp --all --cache /var/cache/ecp")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// Load the vectors, ids and attributes too, and not only the codes
    #[arg(long)]
    all: bool,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let (index, name) = (session.open(&args.index)?, ecp_core::redacted(&args.index));
    if index.url().is_some() && !session.has_cache() {
        return Err(Failure::usage(format!("{}: name a folder to load it into with --cache DIR", name.display())));
    }
    index.warm(if args.all { Warm::All } else { Warm::Codes })?;
    session.summary(&format!("loaded {}", name.display()));
    Ok(())
}
