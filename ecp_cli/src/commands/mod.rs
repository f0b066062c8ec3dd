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
mod search;
mod stage;
mod sync;
mod update;
mod verify;
mod warm;

use clap::Subcommand;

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
    create => Create,
    search => Search,
    eval => Eval,
    info => Info,
    get => Get,
    count => Count,
    list => List,
    dedup => Dedup,
    add => Add,
    sync => Sync,
    update => Update,
    delete => Delete,
    compact => Compact,
    copy => Copy,
    verify => Verify,
    warm => Warm,
    export => Export,
    convert => Convert,
    stage => Stage,
}
