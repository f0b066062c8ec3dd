//! The flag that says in what form to write a table.

use std::path::Path;

use clap::Args;
use ecp_core::HitsFormat;

use crate::failure::{Failure, Outcome};

/// The `--format` of a command that prints a table, or with `--output` writes it.
#[derive(Args)]
pub(crate) struct TableArgs {
    /// The form of the text [default: table]. With --output, json prints a summary on stdout for a program to read
    #[arg(long, value_parser = ["table", "jsonl", "csv", "json"])]
    format: Option<String>,
}

impl TableArgs {
    pub(crate) fn format(&self, output: Option<&Path>) -> Outcome<Option<HitsFormat>> {
        match (self.format.as_deref(), output) {
            (Some("json"), Some(_)) => Ok(None),
            (Some("json"), None) => {
                Err(Failure::usage("--format json summarises what --output wrote; for the rows themselves, use jsonl"))
            }
            (format, _) => Ok(format.map(str::parse).transpose()?),
        }
    }
}
