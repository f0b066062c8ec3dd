//! The manual is true.

use std::path::Path;

use crate::rows::*;
use crate::shell::Shell;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn page(name: &str) -> Outcome<String> {
    Ok(std::fs::read_to_string(Path::new(ROOT).join("docs").join(name))?)
}

#[test]
fn the_commands_in_the_manual_run() -> Outcome {
    for name in ["backups.md", "cli.md", "optimize.md", "small-indexes.md", "updating.md"] {
        let (shell, text) = (Shell::new(), page(name)?);
        std::os::unix::fs::symlink(Path::new(ROOT).join("samples"), shell.path("samples"))?;
        let blocks: Vec<&str> = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!blocks.is_empty());
        blocks.into_iter().for_each(|block| _ = shell.script(block).ok());
    }
    Ok(())
}

#[test]
fn the_first_commands_of_the_readme_print_what_it_shows() -> Outcome {
    let (shell, text) = (Shell::new(), page("../README.md")?);
    std::os::unix::fs::symlink(Path::new(ROOT).join("samples"), shell.path("samples"))?;
    let block = |start: &str| text.split(start).nth(1).and_then(|rest| rest.split("```").next()).ok_or("no such block");
    assert_eq!(shell.script(&block("```sh\n")?.replace("cargo run --release --", "ecp")).ok().out, block("```text\n")?);
    Ok(())
}

#[test]
fn the_help_lists_every_command_once_by_job_and_starts_with_build_and_search() {
    let shell = Shell::new();
    let (jobs, mut listed) = (shell.jobs(), shell.commands());
    assert_eq!(jobs[0], ("Build and search".to_owned(), vec!["build".to_owned(), "search".to_owned()]));
    assert!(jobs.iter().all(|(_, names)| names.len() <= 6), "{jobs:?}");

    // The completion script comes from the grammar itself.
    let script = shell.run("completions bash").ok().out;
    let names = script.lines().filter_map(|line| line.trim().strip_prefix("ecp,")?.strip_suffix(')'));
    let mut known: Vec<&str> = names.filter(|name| *name != "help").collect();
    known.sort_unstable();
    listed.sort_unstable();
    assert_eq!(listed, known);
    assert_mentions(shell.run("-h").ok().out, &["Build and search:", "--memory <SIZE>", "Exit codes:"]);
}

#[test]
fn every_command_has_examples_in_its_help_and_every_flag_is_in_the_manual() -> Outcome {
    let (shell, manual) = (Shell::new(), page("cli.md")?);
    for command in shell.commands() {
        let help = shell.run(&format!("{command} --help")).ok().out;
        assert_mentions(&help, &["Examples:"]);
        let words = help.split(|c: char| !c.is_ascii_lowercase() && c != '-');
        for piece in words.filter(|word| word.starts_with("--")).chain([&*format!("ecp {command}")]) {
            assert!(manual.contains(piece), "docs/cli.md lacks {piece}");
        }
    }
    Ok(())
}
