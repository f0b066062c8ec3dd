//! `ecp build`.

use std::path::Path;

use ecp_core::{BuildSummary, format_size};

use crate::args::{IndexArgs, InputArgs};
use crate::failure::Outcome;
use crate::session::Session;

/// Build an index from files of embeddings
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp build --input emb.h5 --dataset vecs
  ecp build --input 'shards/*.npy' --metric cosine --memory 2GiB --output docs.ecp
  ecp build --input docs.parquet --dataset emb --ids doc_id --attrs lang,year")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) input: InputArgs,
    #[command(flatten)]
    pub(super) index: IndexArgs,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let (source, output) = (args.input.open()?, args.index.output(&args.input.input[0]));
    let summary = args.index.builder(session)?.write(args.input.with_columns(&source)?, &output)?;
    report(&output, &summary, session)
}

pub(super) fn report(path: &Path, summary: &BuildSummary, session: &Session) -> Outcome {
    let extras = super::extras(&[(summary.duplicates, "duplicates dropped"), (summary.resumed, "resumed")]);
    if summary.skipped > 0 {
        log::warn!("skipped {} invalid rows", summary.skipped);
    }
    // The index is committed, so the command has succeeded even if it cannot be opened from here.
    let Ok(info) = session.open(path, 0).and_then(|index| Ok(index.info()?)) else {
        session.summary(&format!("built {}: {} rows{extras}", path.display(), summary.rows));
        return Ok(());
    };
    let sizes = &info.leaf_size;
    session.summary(&format!(
        "built {}: {} rows of {} {} values{extras}, {}, {} leaves of {} to {} rows (median {}), {}",
        path.display(),
        info.rows,
        info.dim,
        info.dtype,
        info.metric,
        info.leaves,
        sizes.min,
        sizes.max,
        sizes.median,
        format_size(info.bytes),
    ));
    Ok(())
}
