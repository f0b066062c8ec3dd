//! `ecp delete`.

use std::path::PathBuf;

use ecp_core::{Filter, IdList};
use serde_json::json;

use crate::args::all_of;
use crate::failure::Outcome;
use crate::session::Session;
use crate::summary;
use crate::write_args::UpkeepArgs;

/// Delete rows from an index, in one atomic commit
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("rows").args(["id", "ids_file", "conditions"]).required(true), after_help = "\
Examples:
  ecp delete emb.ecp --id 17 42
  ecp delete emb.ecp --ids-file gone.txt
  ecp delete docs.ecp --where tenant=7
  ecp delete docs.ecp --where 'lang!=en and (year<2020 or year is null)' --dry-run")]
pub(crate) struct Args {
    /// The index's folder
    index: PathBuf,
    /// The ids to delete
    #[arg(long, num_args = 1..)]
    id: Vec<String>,
    /// A file of the ids to delete
    #[arg(long, value_name = "PATH")]
    ids_file: Option<PathBuf>,
    /// Delete the rows that meet this condition, which may use and, or, not and brackets. Repeat for "and"
    #[arg(long = "where", value_name = "COND")]
    conditions: Vec<String>,
    /// Text to store with the commit, which `ecp info` shows
    #[arg(long)]
    tag: Option<String>,
    /// Print how many rows would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    upkeep: UpkeepArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let conditions = all_of(&args.conditions)?;
    let mut writer = (!args.dry_run).then(|| args.upkeep.writer(&args.index, session)).transpose()?;
    let list = args.ids_file.as_ref().map(IdList::open_unwanted).transpose()?;
    let named = list.as_ref().map_or(args.id.len(), IdList::len) as u64;
    let filter =
        conditions.or(list.map(Filter::from)).unwrap_or_else(|| Filter::only(args.id.iter().map(String::as_str)));
    let count = match &mut writer {
        Some(writer) => writer.delete_where(&filter)?,
        None => session.open(&args.index)?.count(&filter)?,
    };
    if count < named {
        log::warn!("{} of the {named} ids were repeated or not in the index", named - count);
    }
    match writer {
        Some(writer) => summary::commit(
            writer,
            args.tag.as_deref(),
            (&format!("deleted {count} rows"), json!({"deleted": count})),
            session,
        ),
        None => summary::dry_run("deleted", count, session),
    }
}
