//! `ecp delete`.

use std::path::PathBuf;

use ecp_core::IdList;

use crate::args::{CommitArgs, RowArgs};
use crate::failure::{Failure, Outcome};
use crate::session::Session;
use crate::summary;

/// Delete rows from an index, in one atomic commit
#[derive(clap::Args)]
#[command(group = RowArgs::group().required(true), after_help = "\
Examples:
  ecp delete emb.ecp --id 17 42
  ecp delete emb.ecp --ids-file gone.txt
  ecp delete docs.ecp --where tenant=7
  ecp delete docs.ecp --where 'lang!=en and (year<2020 or year is null)' --dry-run")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    #[command(flatten)]
    rows: RowArgs,
    /// Print how many rows would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    commit: CommitArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let rows = args.rows.choose(IdList::open_unwanted)?;
    let rows = rows.ok_or_else(|| Failure::usage("give --id, --ids-file or --where"))?;
    let mut writer = (!args.dry_run).then(|| args.commit.writer(&args.index, session)).transpose()?;
    let count = match &mut writer {
        Some(writer) => writer.delete_where(&rows.filter)?,
        None => session.open(&args.index)?.count(&rows.filter)?,
    };
    rows.check(count);
    summary::changed(writer, "deleted", count, session)
}
