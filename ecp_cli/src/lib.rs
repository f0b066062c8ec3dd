//! The `ecp` command, as a function that the Python package can call too. Flags in, library call, text out.

mod args;
mod commands;
mod completions;
mod failure;
mod overview;
mod render;
mod reporter;
mod session;
mod signals;
mod summary;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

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

Exit codes: 0 success; 1 failure (I/O, damaged index, lock held); 2 wrong usage or bad input.
An interrupted command clears up and dies by the signal, which a shell shows as 130 (Ctrl-C) or 143 (SIGTERM)."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: session::GlobalArgs,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Work(commands::Command),
    Completions(completions::Args),
}

/// Runs a command line, whose first item is the program's name, and returns its exit code.
///
/// It installs a logger and signal handlers, and ends the process if it is interrupted, so it suits only a process that
/// does nothing else.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    ecp_core::OutputFile::fill_closed_streams();
    let command = || overview::with_overview(summary::with_format(Cli::command()));
    let parse = |matches| Ok((Cli::from_arg_matches(&matches)?, summary::asked_for(&matches)));
    let (cli, json_for) = match command().try_get_matches_from(args).and_then(parse) {
        Ok(parsed) => parsed,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let session = session::Session::start(cli.global, json_for);
    let result = match cli.command {
        Command::Work(command) => session.resources().opening(None, || command.run(&session)),
        Command::Completions(args) => completions::run(&args, command()),
    };
    session.clear_progress();
    let code = result.map_or_else(failure::Failure::report, |()| 0);
    session.end(code)
}
