//! `ecp build`.

use crate::args::{IndexArgs, InputArgs};
use crate::failure::Outcome;
use crate::session::Session;
use crate::summary;

/// Build an index from files of embeddings
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp build --input emb.h5 --dataset vecs
  ecp build --input 'shards/*.npy' --metric cosine --memory 2GiB --output docs.ecp
  ecp build --input docs.parquet --dataset emb --ids doc_id --attrs lang,year")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) input: InputArgs,
    #[command(flatten)]
    pub(super) index: IndexArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let output = args.index.output(&args.input.input[0]);
    let source = args.input.open(&output, None, session)?;
    let built = args.index.builder(session)?.write(args.input.with_columns(&source, session)?, &output)?;
    summary::built(&output, &built, session)
}
