//! Flags that say what to write, and where.

use std::path::PathBuf;

use clap::Args;
use ecp_core::{EmbeddingDtype, WriteOptions};

use super::choices::{STORED_TYPES, named};
use super::meta::meta_pairs;
use crate::failure::Outcome;

/// Flags of the commands that write other formats.
#[derive(Args)]
pub(crate) struct WriteArgs {
    /// The file to write; its extension names the format: .npy .npz .safetensors .gguf .zarr .h5 .parquet
    #[arg(long, short, value_name = "PATH")]
    pub(crate) output: PathBuf,
    /// The type to write vectors in [default: their own, where the format has it]
    #[arg(long, value_name = "DTYPE", value_parser = named::<EmbeddingDtype>(STORED_TYPES))]
    store: Option<EmbeddingDtype>,
    /// Metadata to store in the file; repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    meta: Vec<String>,
    /// Replace a file that holds something else
    #[arg(long)]
    force: bool,
}

impl WriteArgs {
    pub(crate) fn options(&self, resources: ecp_core::Resources) -> Outcome<WriteOptions> {
        let options = self
            .store
            .into_iter()
            .fold(WriteOptions::new().force(self.force).resources(resources), WriteOptions::store);
        Ok(meta_pairs(&self.meta)?.into_iter().fold(options, |options, (key, value)| options.meta(key, value)))
    }
}
