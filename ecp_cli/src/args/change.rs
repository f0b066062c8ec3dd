//! Flags of the commands that change an index's rows.

use std::path::{Path, PathBuf};

use clap::Args;
use ecp_core::{Filter, IdList, IndexWriter, counted};

use super::filter::all_of;
use crate::failure::Outcome;
use crate::session::Session;

/// Flags that say how to commit.
#[derive(Args)]
pub(crate) struct CommitArgs {
    /// Text to store with the commit, which `ecp info` shows
    #[arg(long)]
    pub(crate) tag: Option<String>,
    /// Never rewrite much of the index in this commit, to compact or retrain it
    #[arg(long)]
    pub(crate) no_compact: bool,
}

impl CommitArgs {
    /// A writer whose commit will be as the flags say.
    pub(crate) fn writer(&self, index: &Path, session: &Session) -> Outcome<IndexWriter> {
        let mut writer = session.writer(index)?.auto_compact(!self.no_compact);
        self.tag.iter().for_each(|tag| writer.set_tag(tag.as_str()));
        Ok(writer)
    }
}

/// Flags that choose the rows to change, of which a command takes one.
#[derive(Args)]
pub(crate) struct RowArgs {
    /// The ids of the rows
    #[arg(long, num_args = 1..)]
    id: Vec<String>,
    /// A file of the ids of the rows
    #[arg(long, value_name = "PATH")]
    ids_file: Option<PathBuf>,
    /// Take the rows that meet this condition, which may use and, or, not and brackets. Repeat for "and"
    #[arg(long = "where", value_name = "COND")]
    conditions: Vec<String>,
}

/// The rows that [`RowArgs`] chose.
pub(crate) struct Chosen {
    pub(crate) filter: Filter,
    /// The ids that were listed.
    named: u64,
}

impl RowArgs {
    /// The group `rows`, which lets only one of the flags be given.
    pub(crate) fn group() -> clap::ArgGroup {
        clap::ArgGroup::new("rows").args(["id", "ids_file", "conditions"])
    }

    /// The rows, if any flag was given. `open` reads a file of ids.
    pub(crate) fn choose(&self, open: fn(PathBuf) -> ecp_core::Result<IdList>) -> Outcome<Option<Chosen>> {
        let list = self.ids_file.clone().map(open).transpose()?;
        let named = list.as_ref().map_or(self.id.len(), IdList::len) as u64;
        let ids = (!self.id.is_empty()).then(|| Filter::only(self.id.iter().map(String::as_str)));
        Ok(all_of(&self.conditions)?.or(list.map(Filter::from)).or(ids).map(|filter| Chosen { filter, named }))
    }
}

impl Chosen {
    /// Warns if the change met fewer rows than ids were listed.
    pub(crate) fn check(&self, count: u64) {
        if count < self.named {
            let (unused, named) = (self.named - count, counted(self.named, "id"));
            log::warn!("{unused} of {named} {} repeated or not in the index", if unused == 1 { "was" } else { "were" });
        }
    }
}
