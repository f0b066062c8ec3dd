//! `ecp create`.

use std::path::PathBuf;

use ecp_core::{IndexBuilder, IndexWriter, Metric, Store, counted};

use crate::args::{METRICS, MetaArgs, STORES, named};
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
    /// Values in a row, or bits under hamming
    #[arg(long, value_name = "N")]
    dim: usize,
    /// How rows are compared: squared Euclidean distance, inner product, cosine, or differing bits [default: l2]
    #[arg(long, value_parser = named::<Metric>(METRICS))]
    metric: Option<Metric>,
    /// The type to store rows in, or q8, q6 or q4 to round them to that many bits a value [default: f32]
    #[arg(long, value_name = "DTYPE", value_parser = named::<Store>(STORES))]
    store: Option<Store>,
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
    session.report(&format!("created {}, for rows of {},", args.index.display(), counted(args.dim, "value")), facts)
}
