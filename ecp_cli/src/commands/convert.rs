//! `ecp convert`.

use std::path::PathBuf;

use ecp_core::EmbeddingsSource;

use crate::args::WriteArgs;
use crate::failure::{Failure, Outcome};
use crate::session::Session;
use crate::summary;

/// Write embeddings in another format, without building an index
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp convert --input emb.h5 --dataset vecs --output emb.npy
  ecp convert --input 'shards/*.parquet' --output emb.safetensors --store f16
  ecp convert --input model.gguf --all --output copy.gguf --meta general.name=copy")]
pub(crate) struct Args {
    /// Files, folders or globs, stacked in order
    #[arg(long, short, required = true, num_args = 1.., value_name = "PATH")]
    input: Vec<PathBuf>,
    /// The array, tensor or column of vectors [default: the only 2-D numeric one]
    #[arg(long, short, value_name = "NAME")]
    dataset: Option<String>,
    /// Write every array and all metadata of one file
    #[arg(long, conflicts_with = "dataset")]
    all: bool,
    #[command(flatten)]
    write: WriteArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let (options, output) = (args.write.options(session.resources())?, &args.write.output);
    let written = match (args.all, &args.input[..]) {
        (true, [input]) => ecp_core::convert_all(input, output, &options)?,
        (true, _) => return Err(Failure::usage("--all rewrites one file; give one --input")),
        (false, inputs) => {
            let open = || EmbeddingsSource::open_many(inputs, args.dataset.as_deref().unwrap_or_default());
            let source = session.resources().opening(Some(output), open)?;
            ecp_core::convert(&source, output, &options)?
        }
    };
    summary::wrote(output, &written, session)
}
