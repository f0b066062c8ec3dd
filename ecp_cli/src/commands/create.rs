//! `ecp create`.

use std::path::PathBuf;

use ecp_core::{EmbeddingDtype, IndexBuilder, IndexWriter, Metric};

use crate::args::{MetaArgs, STORED_TYPES, named};
use crate::failure::Outcome;
use crate::session::Session;

/// Make an index with no rows, to add to
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp create emb.ecp --dim 384
  ecp create docs.ecp --dim 384 --metric cosine --attrs 'tenant:text,tags:text[],modified:time'")]
pub(crate) struct Args {
    /// The folder to write
    index: PathBuf,
    /// Values in a row
    #[arg(long, value_name = "N")]
    dim: usize,
    /// How rows are compared: squared Euclidean distance, inner product or cosine [default: l2]
    #[arg(long, value_parser = named::<Metric>(&["l2", "ip", "cosine"]))]
    metric: Option<Metric>,
    /// The type to store rows in [default: f32]
    #[arg(long, value_name = "DTYPE", value_parser = named::<EmbeddingDtype>(STORED_TYPES))]
    store: Option<EmbeddingDtype>,
    /// The attributes to start with. TYPE is bool, int, float, text, time, int[] or text[]
    #[arg(long, value_name = "NAME:TYPE", value_delimiter = ',')]
    attrs: Vec<String>,
    /// Replace an existing index. Anything that is not an index is never replaced
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    meta: MetaArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let builder = args.meta.add_to(IndexBuilder::new().force(args.force).resources(session.resources()))?;
    let builder = args.metric.into_iter().fold(builder, IndexBuilder::metric);
    let builder = args.store.into_iter().fold(builder, IndexBuilder::store);
    IndexWriter::create_with(&args.index, args.dim, &builder, &args.attrs)?;
    session.note_commit();
    let facts = serde_json::json!({"index": args.index.to_string_lossy(), "dim": args.dim, "rows": 0});
    session.report(&format!("created {}, for rows of {} values,", args.index.display(), args.dim), facts)
}
