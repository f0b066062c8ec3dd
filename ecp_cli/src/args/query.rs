//! Flags that name a file of queries.

use std::path::PathBuf;

use clap::Args;
use ecp_core::EmbeddingsSource;

use crate::failure::Outcome;

#[derive(Args)]
pub(crate) struct QueryArgs {
    /// A file of queries, one a row, or - for stdin
    #[arg(long, value_name = "PATH")]
    pub(crate) queries: Option<PathBuf>,
    /// The array of queries [default: the only 2-D numeric one]
    #[arg(long, short, value_name = "NAME", requires = "queries")]
    dataset: Option<String>,
}

impl QueryArgs {
    pub(crate) fn open(&self, dim: usize) -> Outcome<Option<EmbeddingsSource<'static>>> {
        let dataset = self.dataset.as_deref().unwrap_or_default();
        Ok(self.queries.as_ref().map(|path| EmbeddingsSource::open_for(&[path], dataset, Some(dim))).transpose()?)
    }
}
