//! The line with which a command that wrote something ends.

use std::path::Path;

use ecp_core::{BuildSummary, IndexWriter, WriteSummary, format_size};

use crate::failure::Outcome;
use crate::session::Session;

/// Lists the counts that are not zero, as in ", 2 skipped".
pub(crate) fn extras(counts: &[(u64, &str)]) -> String {
    counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect()
}

/// Commits, and says what was `done`.
pub(crate) fn commit(mut writer: IndexWriter, tag: Option<&str>, done: &str, session: &Session) -> Outcome {
    tag.into_iter().for_each(|tag| writer.set_tag(tag));
    let generation = writer.commit()?;
    session.note_commit();
    session.summary(&format!("{done}; committed generation {generation}, of {} rows,", writer.len()));
    Ok(())
}

pub(crate) fn built(path: &Path, summary: &BuildSummary, session: &Session) -> Outcome {
    session.note_commit();
    let extras = extras(&[(summary.duplicates, "duplicates dropped"), (summary.resumed, "resumed")]);
    // The index is committed, so the command has succeeded even if it cannot be opened from here.
    let Ok(info) = session.open(path).and_then(|index| Ok(index.info()?)) else {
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

pub(crate) fn wrote(output: &Path, summary: &WriteSummary, session: &Session) {
    session.summary(&format!("wrote {}: {} rows, {}", output.display(), summary.rows, format_size(summary.bytes)));
}
