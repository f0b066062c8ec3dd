//! `ecp build`.

use std::path::{Path, PathBuf};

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
    /// The folder to write [default: the input's name with .ecp, in the current folder]
    #[arg(long, short, value_name = "INDEX", help_heading = "Index")]
    output: Option<PathBuf>,
    #[command(flatten)]
    pub(super) index: IndexArgs,
}

impl Args {
    /// `emb.h5` gives `emb.ecp`, and a folder or a glob the name of the folder.
    pub(super) fn output(&self) -> PathBuf {
        self.output.clone().unwrap_or_else(|| {
            let first = ecp_core::redacted(&self.input.input[0]);
            let is_url = first.to_string_lossy().contains("://");
            let path = if is_url { first } else { std::path::absolute(first).unwrap_or_default() };
            let is_there =
                |path: &Path| if is_url { !path.to_string_lossy().contains(['*', '?', '[']) } else { path.exists() };
            let named = |path: &&Path| is_there(path) && path.file_name().is_some();
            let mut name =
                path.ancestors().find(named).and_then(Path::file_stem).unwrap_or("index".as_ref()).to_owned();
            name.push(".ecp");
            name.into()
        })
    }
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let output = args.output();
    let source = args.input.open(&output, None, session)?;
    let built = args.index.builder(session)?.write(args.input.with_columns(&source, session)?, &output)?;
    summary::built(&output, &built, session)
}
