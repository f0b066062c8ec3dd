//! The list of commands in `ecp --help`, grouped by job. clap can only put them all under one heading.

use clap::Command;

use crate::commands::JOBS;

/// Lists the commands of `cli` under their [`JOBS`], and any that has none at the end.
pub(crate) fn with_overview(cli: Command) -> Command {
    let (header, literal) = (cli.get_styles().get_header(), cli.get_styles().get_literal());
    let width = cli.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    let job_of = |name: &str| JOBS.iter().find(|(_, names)| names.contains(&name)).map_or("Other", |(job, _)| *job);
    let (mut template, mut heading) = ("{about-with-newline}\n{usage-heading} {usage}\n".to_owned(), "");
    for command in cli.get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().map(ToString::to_string).unwrap_or_default());
        if job_of(name) != heading {
            heading = job_of(name);
            template += &format!("\n{header}{heading}:{header:#}\n");
        }
        template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
    }
    template += &format!("\n{header}Flags of every command:{header:#}\n{{options}}{{after-help}}");
    cli.help_template(template)
}
