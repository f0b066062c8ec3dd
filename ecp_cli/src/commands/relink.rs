//! `ecp relink`.

use std::path::PathBuf;

use crate::failure::Outcome;
use crate::session::Session;
use crate::summary;

/// Point an in-place index to the files of its rows, after they have moved
#[derive(clap::Args)]
#[command(after_help = "\
Every row is checked. The files may have new names, or another format.

Examples:
  ecp relink emb.ecp --input /mnt/archive/emb.h5
  ecp relink docs.ecp --input '/mnt/archive/shards/*.npy'")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// The files, folders or globs that now hold the rows: all of them, or those that have moved
    #[arg(long, short, required = true, num_args = 1.., value_name = "PATH")]
    input: Vec<PathBuf>,
    /// The array, tensor or column of vectors [default: the one that the index was built from]
    #[arg(long, short, value_name = "NAME")]
    dataset: Option<String>,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let mut writer = session.writer(&args.index)?;
    writer.relink(&args.input, args.dataset.as_deref().unwrap_or_default())?;
    summary::commit(writer, &format!("relinked {}", args.index.display()), (), session)
}
