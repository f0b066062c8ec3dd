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
    for name in ["cli.md", "durability.md"] {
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
fn every_command_has_examples_in_its_help_and_every_flag_is_in_the_manual() -> Outcome {
    let (shell, manual) = (Shell::new(), page("cli.md")?);
    let overview = shell.run("--help").ok().out;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    // A summary that wraps goes on with a deeper indent.
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<&str> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(commands.len() >= 14, "{overview}");
    for command in commands {
        let help = shell.run(&format!("{command} --help")).ok().out;
        assert_mentions(&help, &["Examples:"]);
        let words = help.split(|c: char| !c.is_ascii_lowercase() && c != '-');
        for piece in words.filter(|word| word.starts_with("--")).chain([&*format!("ecp {command}")]) {
            assert!(manual.contains(piece), "docs/cli.md lacks {piece}");
        }
    }
    Ok(())
}
