//! Flags that choose among an index's rows.

use std::path::PathBuf;

use clap::Args;
use ecp_core::{Filter, IdList, WriteOptions};

use crate::failure::Outcome;

#[derive(Args)]
pub(crate) struct FilterArgs {
    /// A file of the only ids to take
    #[arg(long, value_name = "PATH")]
    only: Option<PathBuf>,
    /// A file of ids to leave out
    #[arg(long, value_name = "PATH")]
    exclude: Option<PathBuf>,
    /// A condition on attributes, such as lang=en,de or 'year>=2020 or tags contains new'. Repeat for "and"
    #[arg(long = "where", value_name = "COND")]
    conditions: Vec<String>,
    /// Take only the rows below this node, from `export --what tree`
    #[arg(long, value_name = "NODE")]
    under: Option<u64>,
}

impl FilterArgs {
    /// The filter that passes a row only if every flag does, if any was given.
    pub(crate) fn open(&self) -> Outcome<Option<Filter>> {
        let only = self.only.as_deref().map(IdList::open).transpose()?.map(Filter::from);
        let exclude = self.exclude.as_deref().map(IdList::open_unwanted).transpose()?.map(|ids| !Filter::from(ids));
        Ok([only, exclude, self.under.map(Filter::under), all_of(&self.conditions)?]
            .into_iter()
            .flatten()
            .reduce(Filter::and))
    }

    /// Keeps an output from replacing the files of ids.
    pub(crate) fn protect(&self, options: WriteOptions) -> WriteOptions {
        self.only.iter().chain(&self.exclude).fold(options, WriteOptions::input)
    }
}

/// The filter that passes a row only if every condition does.
pub(super) fn all_of(conditions: &[String]) -> Outcome<Option<Filter>> {
    let filters = conditions.iter().map(|condition| condition.parse()).collect::<Result<Vec<Filter>, _>>()?;
    Ok(filters.into_iter().reduce(Filter::and))
}
