//! The `ecp` command, as a function that the Python package can call too. Flags in, library call, text out.

mod args;
mod commands;
mod completions;
mod failure;
mod render;
mod reporter;
mod session;
mod write_args;

use std::ffi::OsString;

use clap::Parser;

/// Build and search on-disk indexes of embeddings.
#[derive(Parser)]
#[command(
    name = "ecp",
    version,
    after_help = "\
Examples:
  ecp build --input emb.h5 --dataset vecs
  ecp search emb.ecp --queries q.npy
  ecp help build

Exit codes: 0 success; 1 failure (I/O, damaged index, lock held); 2 wrong usage or bad input; 130 interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    global: session::GlobalArgs,
}

/// Runs a command line, whose first item is the program's name, and returns its exit code.
///
/// It installs a logger and a handler for Ctrl-C, so it suits only a process that does nothing else.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    ecp_core::OutputFile::fill_closed_streams();
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let session = session::Session::start(cli.global);
    let result = cli.command.run(&session);
    session.clear_progress();
    result.map_or_else(failure::Failure::report, |()| 0)
}
