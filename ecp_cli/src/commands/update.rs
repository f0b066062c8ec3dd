//! `ecp update`.

use std::path::PathBuf;

use ecp_core::{Filter, IdList, Update, Value};
use serde_json::json;

use crate::args::all_of;
use crate::failure::{Failure, Outcome};
use crate::session::Session;
use crate::summary;
use crate::write_args::UpkeepArgs;

/// Set or drop attributes, in one atomic commit that rewrites no vector
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("rows").args(["id", "ids_file", "conditions"]),
    group = clap::ArgGroup::new("change").args(["set", "drop"]).required(true).multiple(true),
    after_help = "\
Examples:
  ecp update docs.ecp --id 17 42 --set lang=de reviewed=true
  ecp update docs.ecp --where 'year<2020' --set state=archived owner=null --dry-run
  ecp update docs.ecp --drop draft"
)]
pub(crate) struct Args {
    /// The index's folder
    index: PathBuf,
    /// The ids to update
    #[arg(long, num_args = 1..)]
    id: Vec<String>,
    /// A file of the ids to update
    #[arg(long, value_name = "PATH")]
    ids_file: Option<PathBuf>,
    /// Update the rows that meet this condition, which may use and, or, not and brackets. Repeat for "and"
    #[arg(long = "where", value_name = "COND")]
    conditions: Vec<String>,
    /// Give the rows this value, or null. A new attribute has the type of NAME:TYPE, or else that of its value
    #[arg(long, num_args = 1.., value_name = "NAME=VALUE", requires = "rows")]
    set: Vec<String>,
    /// Remove this attribute from the index; or, if rows are chosen, make it null in those
    #[arg(long, num_args = 1.., value_name = "NAME")]
    drop: Vec<String>,
    /// Text to store with the commit, which `ecp info` shows
    #[arg(long)]
    tag: Option<String>,
    /// Print how many rows would be updated, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    upkeep: UpkeepArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let list = args.ids_file.as_ref().map(IdList::open).transpose()?;
    let named = list.as_ref().map_or(args.id.len(), IdList::len) as u64;
    let ids = (!args.id.is_empty()).then(|| Filter::only(args.id.iter().map(String::as_str)));
    let Some(filter) = all_of(&args.conditions)?.or(list.map(Filter::from)).or(ids) else {
        return drop_attributes(args, session);
    };
    let update = args.drop.iter().fold(Update::new().filter(filter), |update, name| update.set(name, Value::Null));
    let update = args.set.iter().try_fold(update, |update, pair| match pair.split_once('=') {
        Some((name, value)) => Ok(update.set_parsed(name, value)),
        None => Err(Failure::usage(format!("--set {pair:?} is not NAME=VALUE"))),
    })?;
    let mut writer = (!args.dry_run).then(|| args.upkeep.writer(&args.index, session)).transpose()?;
    let count = match &mut writer {
        Some(writer) => writer.update(&update)?,
        None => update.dry_run(&session.open(&args.index)?)?,
    };
    if count < named {
        log::warn!("{} of the {named} ids were repeated or not in the index", named - count);
    }
    match writer {
        Some(writer) => summary::commit(
            writer,
            args.tag.as_deref(),
            (&format!("updated {count} rows"), json!({"updated": count})),
            session,
        ),
        None => summary::dry_run("updated", count, session),
    }
}

fn drop_attributes(args: &Args, session: &Session) -> Outcome {
    if args.dry_run {
        let valued = args.drop.iter().map(|name| !Filter::is_null(name)).reduce(Filter::or);
        let index = session.open(&args.index)?;
        return summary::dry_run("updated", valued.map_or(Ok(0), |filter| index.count(&filter))?, session);
    }
    let mut writer = args.upkeep.writer(&args.index, session)?;
    args.drop.iter().try_for_each(|name| writer.drop_attribute(name))?;
    summary::commit(
        writer,
        args.tag.as_deref(),
        (&format!("dropped {}", args.drop.join(", ")), json!({"dropped": args.drop})),
        session,
    )
}
