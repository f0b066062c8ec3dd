//! `ecp completions`.

use clap::CommandFactory;

use crate::failure::Outcome;
use crate::render;
use crate::session::Session;

/// Print a script that completes ecp's commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(ecp completions bash)
  ecp completions fish > ~/.config/fish/completions/ecp.fish")]
pub(crate) struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub(super) fn run(args: &Args, _: &Session) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "ecp", &mut script);
    render::print(&String::from_utf8_lossy(&script))
}
