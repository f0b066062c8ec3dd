//! The `ecp` command.

fn main() -> std::process::ExitCode {
    ecp_cli::run(std::env::args_os()).into()
}
