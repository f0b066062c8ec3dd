//! One file a command.

mod add;
mod build;
mod compact;
mod convert;
mod copy;
mod count;
mod create;
mod dedup;
mod delete;
mod eval;
mod export;
mod get;
mod info;
mod list;
mod optimize;
mod relink;
mod search;
mod stage;
mod sync;
mod update;
mod verify;
mod warm;

use clap::Subcommand;

use crate::failure::Outcome;
use crate::session::Session;

/// Declares the enum of commands, each run by its module, and the job under which `ecp --help` lists it.
macro_rules! commands {
    ($($job:literal { $($module:ident => $variant:ident,)+ })+) => {
        #[derive(Subcommand)]
        pub(crate) enum Command {
            $($($variant(Box<$module::Args>),)+)+
        }

        /// Each job, with the names of its commands.
        pub(crate) const JOBS: &[(&str, &[&str])] = &[$(($job, &[$(stringify!($module),)+]),)+];

        impl Command {
            pub(crate) fn run(self, session: &Session) -> Outcome {
                match self {
                    $($(Self::$variant(args) => $module::run(&args, session),)+)+
                }
            }
        }
    };
}

commands! {
    "Build and search" {
        build => Build,
        search => Search,
    }
    "Inspect" {
        info => Info,
        get => Get,
        count => Count,
        list => List,
        dedup => Dedup,
        eval => Eval,
    }
    "Change" {
        create => Create,
        add => Add,
        sync => Sync,
        update => Update,
        delete => Delete,
    }
    "Maintain" {
        compact => Compact,
        optimize => Optimize,
        warm => Warm,
        verify => Verify,
        copy => Copy,
        relink => Relink,
    }
    "Write other formats" {
        export => Export,
        convert => Convert,
    }
    "Build on many machines" {
        stage => Stage,
    }
}
