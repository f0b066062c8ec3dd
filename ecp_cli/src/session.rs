//! What every command shares: logging, progress, interruption and the limits on threads and memory.

use std::cell::Cell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{ArgAction, Args};
use ecp_core::{Index, IndexWriter, OpenOptions, Resources, parse_size, printable, printable_json};
use log::LevelFilter;
use serde_json::Value;

use crate::failure::Outcome;
use crate::render;
use crate::reporter::Reporter;
use crate::signals::Interrupt;

#[derive(Args)]
#[command(next_help_heading = "Resources and logging")]
pub(crate) struct GlobalArgs {
    /// Threads to use [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// A hard cap on peak resident memory, such as 512MiB or 4G [default: half of what is available; searches map the index]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Where to spill what does not fit in memory [default: beside the output]
    #[arg(long, global = true, value_name = "DIR")]
    temp_dir: Option<PathBuf>,
    /// How long a command that writes an index waits for another writer to finish [default: fail at once]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = parse_seconds)]
    wait: Option<Duration>,
    /// How to reach s3:// and https:// URLs, such as region=eu-west-1. Repeat it for each [default: the AWS variables and profile]
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    storage_option: Vec<String>,
    /// A folder in which to keep what is read from an index at a URL. Processes may share it [default: none]
    #[arg(long, global = true, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// The most that the cache holds, such as 50GiB [default: 10GiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    cache_size: Option<u64>,
    /// Print no progress or summary; only warnings and errors
    #[arg(long, short, global = true)]
    quiet: bool,
    /// Log more (-vv for still more)
    #[arg(long, short, global = true, action = ArgAction::Count)]
    verbose: u8,
}

impl GlobalArgs {
    fn resources(&self, reporter: Arc<Reporter>, interrupt: Interrupt) -> Resources {
        let resources = Resources::new()
            .threads(self.threads.map_or(0, usize::from))
            .reserve_process()
            .timeout(self.wait.unwrap_or_default())
            .storage_options(self.storage_option.iter().map(|pair| pair.split_once('=').unwrap_or((pair, "true"))))
            .on_progress(move |progress| reporter.update(progress))
            .cancel_when(move || interrupt.has_come());
        let resources = self.memory.into_iter().fold(resources, Resources::memory);
        let resources = self.cache.iter().fold(resources, Resources::cache);
        let resources = self.cache_size.into_iter().fold(resources, Resources::cache_size);
        self.temp_dir.iter().fold(resources, Resources::temp_dir).shared()
    }
}

pub(crate) struct Session {
    args: GlobalArgs,
    reporter: Arc<Reporter>,
    interrupt: Interrupt,
    committed: Cell<bool>,
    /// All that the command does draws on their one cap.
    resources: Resources,
    started: Instant,
    /// The command's name, if it is to print its summary as JSON.
    json_for: Option<String>,
}

impl Session {
    pub(crate) fn start(args: GlobalArgs, json_for: Option<String>) -> Self {
        let reporter = Arc::new(Reporter::new(args.quiet));
        let (levels, bar) = ([LevelFilter::Info, LevelFilter::Debug, LevelFilter::Trace], reporter.bar.clone());
        let level =
            if args.quiet && args.verbose == 0 { LevelFilter::Warn } else { levels[usize::from(args.verbose).min(2)] };
        let _ = env_logger::Builder::new()
            .filter_module("ecp", level)
            .parse_default_env()
            .format(move |_, record| {
                let label = if record.level() <= log::Level::Warn { "warning: " } else { "" };
                bar.suspend(|| writeln!(std::io::stderr(), "{label}{}", printable(&record.args().to_string())))
            })
            .try_init();
        let (interrupt, committed) = (Interrupt::watch(), Cell::new(false));
        let resources = args.resources(reporter.clone(), interrupt.clone());
        Self { args, reporter, interrupt, committed, resources, started: Instant::now(), json_for }
    }

    pub(crate) fn resources(&self) -> Resources {
        self.resources.clone()
    }

    pub(crate) fn open(&self, path: &Path) -> Outcome<Index> {
        Ok(Index::open_with(path, &OpenOptions::new().within(&self.resources))?)
    }

    pub(crate) fn has_cache(&self) -> bool {
        self.args.cache.is_some()
    }

    pub(crate) fn writer(&self, path: &Path) -> Outcome<IndexWriter> {
        Ok(IndexWriter::open_with(path, self.resources())?)
    }

    /// Notes that the command has made a change which running it again would repeat.
    pub(crate) fn note_commit(&self) {
        self.committed.set(true);
    }

    /// Returns the exit code, or dies by the signal that came. A command that has committed never fails.
    pub(crate) fn end(self, code: u8) -> u8 {
        if self.committed.get() { code } else { self.interrupt.pass_on().unwrap_or(code) }
    }

    pub(crate) fn clear_progress(&self) {
        self.reporter.bar.finish_and_clear();
    }

    pub(crate) fn reports_json(&self) -> bool {
        self.json_for.is_some()
    }

    /// Ends a command that wrote something, with `text` for people and under `--format json` the object `facts`.
    pub(crate) fn report(&self, text: &str, facts: Value) -> Outcome {
        self.summary(text);
        self.print_json(facts)
    }

    /// Prints one line, under `--format json`. A command that has committed never fails.
    pub(crate) fn print_json(&self, mut facts: Value) -> Outcome {
        let Some(command) = &self.json_for else { return Ok(()) };
        facts["command"] = command.as_str().into();
        facts["seconds"] = (self.started.elapsed().as_millis() as f64 / 1e3).into();
        let printed = render::print(&format!("{}\n", printable_json(&facts.to_string())));
        if printed.is_err() && self.committed.get() {
            log::warn!("the change is committed, but its summary could not be written to stdout");
            return Ok(());
        }
        printed
    }

    /// Ends the progress display with a summary of what was done, and how long it took.
    pub(crate) fn summary(&self, text: &str) {
        self.clear_progress();
        if !self.args.quiet {
            let _ = writeln!(std::io::stderr(), "{} in {:.2} s", printable(text), self.started.elapsed().as_secs_f64());
        }
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| *seconds >= 0.0).ok_or("give a number of seconds, 0 or more")?;
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
