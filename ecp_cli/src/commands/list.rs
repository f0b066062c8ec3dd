//! `ecp list`.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use ecp_core::{HitsFormat, ScanOptions, WriteOptions};

use crate::args::{FilterArgs, TableArgs};
use crate::failure::Outcome;
use crate::session::Session;
use crate::summary;

/// List the ids and attributes of rows, in the order of insertion
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp list docs.ecp --where doc=handbook --fields '*'
  ecp list docs.ecp --where 'year<2020' --output old.csv")]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    #[command(flatten)]
    filter: FilterArgs,
    /// Attributes to show with each id; '*' is all of them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    fields: Vec<String>,
    /// The most rows to list
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    table: TableArgs,
    /// Write a file instead: .parquet, .csv or .jsonl
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Let --output replace a file that is not an earlier listing, or that has other fields
    #[arg(long)]
    force: bool,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let format = args.table.format(args.output.as_deref())?;
    let _upload = session.resources().hold_upload(&[args.output.as_deref()]);
    let index = session.open(&args.index)?;
    let options = args.limit.into_iter().fold(ScanOptions::new().fields(&args.fields), ScanOptions::limit);
    let scan = index.scan(&args.filter.open()?.into_iter().fold(options, ScanOptions::filter))?;
    match &args.output {
        Some(path) => {
            let write = args.filter.protect(WriteOptions::new().force(args.force).resources(session.resources()));
            let rows = scan.write_file(path, format, &write)?;
            summary::wrote_table(path, rows, serde_json::Value::Null, session)?;
        }
        None => {
            let format = format.unwrap_or(HitsFormat::Table);
            scan.write_stream(stdout(), stdout().is_terminal(), format, &session.resources())?;
        }
    }
    Ok(())
}
