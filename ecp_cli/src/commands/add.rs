//! `ecp add`.

use std::path::PathBuf;

use ecp_core::counted;

use crate::args::{CommitArgs, InputArgs, MetaArgs};
use crate::failure::Outcome;
use crate::session::Session;
use crate::summary::{commit, duplicates};

/// Add rows to an index, in one atomic commit
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp add emb.ecp --input more.npy
  ecp add docs.ecp --input new.parquet --ids doc_id --attrs lang --replace --tag offset-1200")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// Replace rows whose ids exist, instead of failing
    #[arg(long)]
    replace: bool,
    /// Do not train a new tree when half of the rows are new to the old one
    #[arg(long)]
    no_retrain: bool,
    /// Do not merge small files
    #[arg(long)]
    no_merge: bool,
    #[command(flatten)]
    meta: MetaArgs,
    #[command(flatten)]
    commit: CommitArgs,
    #[command(flatten)]
    input: InputArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let mut writer =
        args.commit.writer(&args.index, session)?.auto_retrain(!args.no_retrain).auto_merge(!args.no_merge);
    args.meta.pairs()?.into_iter().try_for_each(|(key, value)| writer.set_meta(key, value))?;
    let source = args.input.open(&args.index, Some(writer.row_len()), session)?;
    let input = args.input.with_columns(&source, session)?;
    let summary = if args.replace { writer.upsert(input) } else { writer.add(input) }?;
    let ids = summary.first_id.map(|first| format!(", with ids from {first}")).unwrap_or_default();
    let replaced = if summary.replaced > 0 { format!(", replacing {}", summary.replaced) } else { String::new() };
    let done = format!("added {}{ids}{replaced}{}", counted(summary.added, "row"), duplicates(summary.duplicates));
    commit(writer, &done, &summary, session)
}
