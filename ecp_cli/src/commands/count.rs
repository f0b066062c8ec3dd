//! `ecp count`.

use std::path::PathBuf;

use crate::args::FilterArgs;
use crate::failure::Outcome;
use crate::render;
use crate::session::Session;

/// Print how many rows an index has, or how many pass a filter
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp count docs.ecp
  ecp count docs.ecp --where tenant=7 --where 'tags contains draft'")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    #[command(flatten)]
    filter: FilterArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let index = session.open(&args.index)?;
    let count = args.filter.open()?.map_or(Ok(index.len() as u64), |filter| index.count(&filter))?;
    render::print(&format!("{count}\n"))
}
