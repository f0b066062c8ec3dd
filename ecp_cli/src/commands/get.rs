//! `ecp get`.

use std::path::PathBuf;

use ecp_core::Index;
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::render;
use crate::session::Session;

/// Rows that are held at once: enough to share round trips to a server, and little beside any memory cap.
const IDS_AT_ONCE: usize = 64;

/// Print stored rows by id, as JSON lines
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp get docs.ecp --id doc-17 doc-42")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    /// The ids to print
    #[arg(long, required = true, num_args = 1..)]
    id: Vec<String>,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let index = session.open(&args.index)?;
    args.id.chunks(IDS_AT_ONCE).try_for_each(|ids| print(args, &index, ids))
}

fn print(args: &Args, index: &Index, ids: &[String]) -> Outcome {
    let rows = index.get_many(&ids.iter().map(|id| id.as_str().into()).collect::<Vec<_>>())?;
    ids.iter().zip(rows).try_for_each(|(id, row)| {
        let missing =
            || Failure::usage(format!("{}: no row has the id {id:?}", ecp_core::redacted(&args.index).display()));
        let row = row.ok_or_else(missing)?;
        let attributes = row.attributes.iter().map(|(name, value)| format!("{}:{}", json!(name), value.to_json()));
        let attributes = attributes.collect::<Vec<_>>().join(",");
        // Serialised on its own, an f32 keeps its short form.
        let vector = serde_json::to_string(&row.vector).unwrap_or_default();
        let line = format!("{{\"id\":{},\"attributes\":{{{attributes}}},\"vector\":{vector}}}\n", json!(row.id));
        render::print(&ecp_core::printable_json(&line))
    })
}
