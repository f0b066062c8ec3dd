//! `ecp export`.

use std::path::PathBuf;

use ecp_core::{Export, Index, OpenOptions};

use crate::args::{FilterArgs, WriteArgs, named};
use crate::failure::Outcome;
use crate::session::Session;
use crate::summary;

/// Write an index's vectors, centroids, assignments or tree in another format
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp export emb.ecp --output emb.parquet
  ecp export docs.ecp --where lang=en --exclude duplicates.csv --output clean.parquet
  ecp export emb.ecp --what centroids --output centroids.safetensors --meta model=minilm")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// Vectors come with their ids and attributes; assignments are each row's id, leaf and distance from its centroid
    #[arg(long, default_value = "vectors", value_parser = named::<Export>(&["vectors", "centroids", "assignments", "tree"]))]
    what: Export,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    write: WriteArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let options = args.filter.protect(args.write.options(session.resources())?);
    // An export reads by position, so the mapping stays out of memory whatever the cap.
    let index = Index::open_with(&args.index, &OpenOptions::new().resources(session.resources()))?;
    let written = match args.filter.open()? {
        Some(filter) => index.export_where(args.what, &filter, &args.write.output, &options),
        None => index.export(args.what, &args.write.output, &options),
    }?;
    summary::wrote(&args.write.output, &written, session)
}
