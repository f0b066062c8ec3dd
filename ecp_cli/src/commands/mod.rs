//! One file a command.

mod add;
mod build;
mod compact;
mod convert;
mod delete;
mod eval;
mod export;
mod get;
mod info;
mod search;
mod stage;
mod verify;
mod warm;

use clap::Subcommand;

use crate::completions;
use crate::failure::Outcome;
use crate::session::Session;

/// Declares the enum of commands, each run by its module.
macro_rules! commands {
    ($($module:ident => $variant:ident,)+) => {
        #[derive(Subcommand)]
        pub(crate) enum Command {
            $($variant(Box<$module::Args>),)+
        }

        impl Command {
            pub(crate) fn run(self, session: &Session) -> Outcome {
                match self {
                    $(Self::$variant(args) => $module::run(&args, session),)+
                }
            }
        }
    };
}

commands! {
    build => Build,
    search => Search,
    eval => Eval,
    info => Info,
    get => Get,
    add => Add,
    delete => Delete,
    compact => Compact,
    verify => Verify,
    warm => Warm,
    export => Export,
    convert => Convert,
    stage => Stage,
    completions => Completions,
}

/// Lists the counts that are not zero, as in ", 2 skipped".
fn extras(counts: &[(u64, &str)]) -> String {
    counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect()
}

/// Commits, and says what was `done`.
fn commit(mut writer: ecp_core::IndexWriter, tag: Option<&str>, done: &str, session: &Session) -> Outcome {
    tag.into_iter().for_each(|tag| writer.set_tag(tag));
    let generation = writer.commit()?;
    session.summary(&format!("{done}; committed generation {generation}, of {} rows,", writer.len()));
    Ok(())
}
