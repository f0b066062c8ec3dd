//! `--meta KEY=VALUE`.

use clap::Args;
use ecp_core::IndexBuilder;

use crate::failure::{Failure, Outcome};

#[derive(Args)]
pub(crate) struct MetaArgs {
    /// Text to store with the index; repeat for more. With model=NAME, files that name another model are refused
    #[arg(long, value_name = "KEY=VALUE")]
    meta: Vec<String>,
}

impl MetaArgs {
    pub(crate) fn pairs(&self) -> Outcome<Vec<(&str, &str)>> {
        meta_pairs(&self.meta)
    }

    pub(crate) fn add_to(&self, builder: IndexBuilder) -> Outcome<IndexBuilder> {
        Ok(self.pairs()?.into_iter().fold(builder, |builder, (key, value)| builder.meta(key, value)))
    }
}

pub(super) fn meta_pairs(pairs: &[String]) -> Outcome<Vec<(&str, &str)>> {
    let wrong = |pair| Failure::usage(format!("--meta {pair:?} is not KEY=VALUE"));
    pairs
        .iter()
        .map(|pair| pair.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or_else(|| wrong(pair)))
        .collect()
}
