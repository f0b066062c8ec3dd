//! How a command that wrote something ends: with a line for people, and under `--format json` one for programs.

use std::path::Path;

use clap::{Arg, ArgMatches, Command};
use ecp_core::{BuildSummary, IndexInfo, IndexWriter, Metric, WriteSummary, counted, format_size};
use serde::Serialize;
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::render;
use crate::session::Session;

/// The commands whose only output is their summary. One that prints a table takes `TableArgs` instead.
const WRITERS: &[&str] = &[
    "build", "create", "add", "sync", "update", "delete", "compact", "optimize", "copy", "relink", "export", "convert",
    "stage",
];

/// Gives the [`WRITERS`] their `--format`.
pub(crate) fn with_format(mut cli: Command) -> Command {
    let format = Arg::new("format").long("format").value_name("FORMAT").value_parser(["text", "json"]).global(true);
    let format = format.help("With json, print the summary on stdout for a program to read").help_heading("Summary");
    for name in WRITERS {
        cli.find_subcommand_mut(name).into_iter().for_each(|command| *command = command.clone().arg(&format));
    }
    cli
}

/// The command's name, if it was given `--format json`.
pub(crate) fn asked_for(matches: &ArgMatches) -> Option<String> {
    let (name, own) = matches.subcommand()?;
    let is_json = own.try_get_raw("format").ok()??.any(|format| format == "json");
    is_json.then(|| own.subcommand_name().map_or(name.to_owned(), |stage| format!("{name} {stage}")))
}

/// The members of `facts`, with those of `more`.
pub(crate) fn joined(facts: impl Serialize, more: Value) -> Value {
    let members = |value: Value| if let Value::Object(members) = value { members } else { Default::default() };
    let facts = members(serde_json::to_value(facts).unwrap_or_default());
    facts.into_iter().chain(members(more)).collect()
}

/// Lists the counts that are not zero, as in ", 2 skipped".
pub(crate) fn extras(counts: &[(u64, &str)]) -> String {
    counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect()
}

/// As in ", 2 duplicates dropped", or nothing if there were none.
pub(crate) fn duplicates(count: u64) -> String {
    if count > 0 { format!(", {} dropped", counted(count, "duplicate")) } else { String::new() }
}

/// Commits, and says what was `done`.
pub(crate) fn commit(mut writer: IndexWriter, done: &str, facts: impl Serialize, session: &Session) -> Outcome {
    let (generation, rows) = (writer.commit()?, writer.len());
    session.note_commit();
    let facts = joined(facts, json!({"generation": generation, "rows": rows}));
    session.report(&format!("{done}; committed generation {generation}, of {},", counted(rows, "row")), facts)
}

/// Commits a change that has `changed` so many rows. A dry run has no `writer`, and only prints their number.
pub(crate) fn changed(writer: Option<IndexWriter>, changed: &str, count: u64, session: &Session) -> Outcome {
    match writer {
        Some(writer) => {
            commit(writer, &format!("{changed} {}", counted(count, "row")), json!({changed: count}), session)
        }
        None if session.reports_json() => session.print_json(json!({changed: count, "dry_run": true})),
        None => render::print(&format!("{count}\n")),
    }
}

pub(crate) fn built(path: &Path, summary: &BuildSummary, session: &Session) -> Outcome {
    session.note_commit();
    let extras = duplicates(summary.duplicates) + &extras(&[(summary.resumed, "resumed")]);
    let facts = joined(summary, json!({"index": path.to_string_lossy()}));
    // The index is committed, so the command has succeeded even if it cannot be opened from here.
    let Ok(info) = session.open(path).and_then(|index| Ok(index.info()?)) else {
        return session.report(&format!("built {}: {}{extras}", path.display(), counted(summary.rows, "row")), facts);
    };
    let sizes = &info.leaf_size;
    let values = match info.metric {
        Metric::Hamming => counted(info.dim, "bit"),
        _ => counted(info.dim, &format!("{} value", info.store)) + &ceiling(&info),
    };
    let text = format!(
        "built {}: {} of {values}{extras}, {}, {} of {} to {} (median {}), {}",
        path.display(),
        counted(info.rows, "row"),
        info.metric,
        counted(info.leaves, "leaf"),
        sizes.min,
        counted(sizes.max, "row"),
        sizes.median,
        format_size(info.bytes),
    );
    let shape = json!({"dim": info.dim, "dtype": info.dtype, "metric": info.metric, "leaves": info.leaves, "bytes": info.bytes});
    let recall =
        json!({"store": info.store, "recall_ceiling": info.recall_ceiling, "default_recall": info.default_recall});
    session.report(&text, joined(joined(facts, shape), recall))
}

/// What follows the name of a store that rounds.
pub(crate) fn ceiling(info: &IndexInfo) -> String {
    let shown = |ceiling: f64| format!(" (recall ceiling {ceiling}, default target {})", info.default_recall);
    info.recall_ceiling.map(shown).unwrap_or_default()
}

pub(crate) fn wrote(output: &Path, summary: &WriteSummary, session: &Session) -> Outcome {
    let WriteSummary { format, files, arrays, rows, bytes, .. } = summary;
    // A path that is not UTF-8 has no JSON of its own.
    let files: Vec<_> = files.iter().map(|path| path.to_string_lossy()).collect();
    let facts = json!({"format": format, "files": files, "arrays": arrays, "rows": rows, "bytes": bytes});
    session.report(&format!("wrote {}: {}, {}", output.display(), counted(rows, "row"), format_size(*bytes)), facts)
}

/// Ends a command that wrote a table of `rows` rows to a file.
pub(crate) fn wrote_table(output: &Path, rows: u64, more: Value, session: &Session) -> Outcome {
    let facts = joined(json!({"files": [output.to_string_lossy()], "rows": rows}), more);
    session.report(&format!("wrote {} to {}", counted(rows, "row"), output.display()), facts)
}
