//! `ecp delete`.

use std::path::PathBuf;

use crate::args::{all_of, read_ids};
use crate::failure::Outcome;
use crate::session::Session;

/// Delete rows from an index, in one atomic commit
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("rows").args(["id", "ids_file", "conditions"]).required(true), after_help = "\
Examples:
  ecp delete emb.ecp --id 17 42
  ecp delete emb.ecp --ids-file gone.txt
  ecp delete docs.ecp --where tenant=7")]
pub(crate) struct Args {
    /// The index's folder
    index: PathBuf,
    /// The ids to delete
    #[arg(long, num_args = 1..)]
    id: Vec<String>,
    /// A file of the ids to delete
    #[arg(long, value_name = "PATH")]
    ids_file: Option<PathBuf>,
    /// Delete the rows that meet this condition. Repeat for "and"
    #[arg(long = "where", value_name = "COND")]
    conditions: Vec<String>,
    /// Text to store with the commit, which `ecp info` shows
    #[arg(long)]
    tag: Option<String>,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let mut writer = session.writer(&args.index)?;
    let ids = match &args.ids_file {
        Some(path) => read_ids(path, &session.open(&args.index, 0)?)?,
        None => args.id.iter().map(|id| id.as_str().into()).collect(),
    };
    let deleted = match all_of(&args.conditions)? {
        Some(filter) => writer.delete_where(&filter)?,
        None => writer.delete(&ids)?,
    };
    if deleted < ids.len() as u64 {
        log::warn!("{} of the {} ids were repeated or not in the index", ids.len() as u64 - deleted, ids.len());
    }
    super::commit(writer, args.tag.as_deref(), &format!("deleted {deleted} rows"), session)
}
