//! `ecp verify`.

use std::path::PathBuf;

use ecp_core::counted;

use crate::failure::Outcome;
use crate::render;
use crate::session::Session;

/// Check every checksum and invariant, and name what is damaged
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp verify emb.ecp")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let ecp_core::Verified { generation, rows, arrays, bytes, .. } =
        ecp_core::verify(&args.index, &session.resources())?;
    session.clear_progress();
    render::print(&format!(
        "ok: generation {generation}, {}, {}, {}\n",
        counted(rows, "row"),
        counted(arrays, "array"),
        ecp_core::format_size(bytes)
    ))
}
