//! `ecp update`.

use std::path::PathBuf;

use ecp_core::{Filter, IdList, Update, Value};
use serde_json::json;

use crate::args::{CommitArgs, RowArgs};
use crate::failure::{Failure, Outcome};
use crate::session::Session;
use crate::summary;

/// Set or drop attributes, in one atomic commit that rewrites no vector
#[derive(clap::Args)]
#[command(
    group = RowArgs::group(),
    group = clap::ArgGroup::new("change").args(["set", "drop"]).required(true).multiple(true),
    after_help = "\
Examples:
  ecp update docs.ecp --id 17 42 --set lang=de reviewed=true
  ecp update docs.ecp --where 'year<2020' --set state=archived owner=null --dry-run
  ecp update docs.ecp --drop draft"
)]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    #[command(flatten)]
    rows: RowArgs,
    /// Give the rows this value, or null. A new attribute has the type of NAME:TYPE, or else that of its value
    #[arg(long, num_args = 1.., value_name = "NAME=VALUE", requires = "rows")]
    set: Vec<String>,
    /// Remove this attribute from the index; or, if rows are chosen, make it null in those
    #[arg(long, num_args = 1.., value_name = "NAME")]
    drop: Vec<String>,
    /// Print how many rows would be updated, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    commit: CommitArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let Some(rows) = args.rows.choose(IdList::open)? else { return drop_attributes(args, session) };
    let update = Update::new().filter(rows.filter.clone());
    let update = args.drop.iter().fold(update, |update, name| update.set(name, Value::Null));
    let update = args.set.iter().try_fold(update, |update, pair| match pair.split_once('=') {
        Some((name, value)) => Ok(update.set_parsed(name, value)),
        None => Err(Failure::usage(format!("--set {pair:?} is not NAME=VALUE"))),
    })?;
    let mut writer = (!args.dry_run).then(|| args.commit.writer(&args.index, session)).transpose()?;
    let count = match &mut writer {
        Some(writer) => writer.update(&update)?,
        None => update.dry_run(&session.open(&args.index)?)?,
    };
    rows.check(count);
    summary::changed(writer, "updated", count, session)
}

fn drop_attributes(args: &Args, session: &Session) -> Outcome {
    if args.dry_run {
        let valued = args.drop.iter().map(|name| !Filter::is_null(name)).reduce(Filter::or);
        let index = session.open(&args.index)?;
        return summary::changed(None, "updated", valued.map_or(Ok(0), |filter| index.count(&filter))?, session);
    }
    let mut writer = args.commit.writer(&args.index, session)?;
    args.drop.iter().try_for_each(|name| writer.drop_attribute(name))?;
    summary::commit(writer, &format!("dropped {}", args.drop.join(", ")), json!({"dropped": args.drop}), session)
}
