//! `ecp get`.

use std::path::PathBuf;

use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::render;
use crate::session::Session;

/// Print stored rows by id, as JSON lines
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp get docs.ecp --id doc-17 doc-42")]
pub(crate) struct Args {
    /// The index's folder
    index: PathBuf,
    /// The ids to print
    #[arg(long, required = true, num_args = 1..)]
    id: Vec<String>,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let index = session.open(&args.index)?;
    args.id.iter().try_for_each(|id| {
        let missing = || Failure::usage(format!("{}: no row has the id {id:?}", args.index.display()));
        let row = index.get(id.as_str())?.ok_or_else(missing)?;
        let attributes = row.attributes.iter().map(|(name, value)| format!("{}:{}", json!(name), value.to_json()));
        let attributes = attributes.collect::<Vec<_>>().join(",");
        // Serialised on its own, an f32 keeps its short form.
        let vector = serde_json::to_string(&row.vector).unwrap_or_default();
        let line = format!("{{\"id\":{},\"attributes\":{{{attributes}}},\"vector\":{vector}}}\n", json!(row.id));
        render::print(&ecp_core::printable_json(&line))
    })
}
