//! `ecp completions`.

use crate::failure::Outcome;
use crate::render;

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

pub(crate) fn run(args: &Args, mut grammar: clap::Command) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut grammar, "ecp", &mut script);
    render::print(&String::from_utf8_lossy(&script))
}
