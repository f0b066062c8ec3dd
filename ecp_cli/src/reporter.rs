//! Shows progress: a bar in a terminal, and plain lines now and then in a log.

use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};

use ecp_core::{Progress, Stage, Time, counted};
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

pub(crate) struct Reporter {
    pub(crate) bar: ProgressBar,
    plain: bool,
    /// The current stage, when it began, and when a line was last written for it.
    stage: Mutex<Option<(Stage, Instant, Instant)>>,
    /// The stages shown so far. One that has nothing to do is not.
    steps: AtomicUsize,
}

impl Reporter {
    /// Seldom enough that the log of a long build stays short.
    const LINE_EVERY: Duration = Duration::from_secs(5);
    /// Often enough that a bar seems to move smoothly.
    const REDRAW_EVERY: Duration = Duration::from_millis(50);
    /// A search's results are its own progress, unless it takes this long.
    const QUICK_SEARCH: Duration = Duration::from_secs(1);

    pub(crate) fn new(quiet: bool) -> Self {
        let terminal = std::io::stderr().is_terminal();
        let bar = if terminal && !quiet { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let template = "{prefix:>9} [{wide_bar}] {percent:>3}% {msg}";
        bar.set_style(
            ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar())
                .progress_chars("=> "),
        );
        Self { bar, plain: !terminal && !quiet, stage: Mutex::default(), steps: AtomicUsize::new(0) }
    }

    pub(crate) fn update(&self, Progress { stage, done, total, .. }: Progress) {
        if !self.plain && self.bar.is_hidden() {
            return;
        }
        let (Ok(mut current), now) = (self.stage.lock(), Instant::now()) else { return };
        let (_, began, last_line) = match &mut *current {
            Some(current) if current.0 == stage && done > 0 => current,
            other => other.insert((stage, now, now)),
        };
        let (elapsed, finished) = (now - *began, done == total);
        let every = if self.plain { Self::LINE_EVERY } else { Self::REDRAW_EVERY };
        let quick_search = stage == Stage::Search && elapsed < Self::QUICK_SEARCH;
        if done == 0 || quick_search || (now - *last_line < every && !finished) {
            return;
        }
        self.steps.fetch_add(usize::from(*last_line == *began), Ordering::Relaxed);
        *last_line = now;
        let unit = match stage {
            Stage::Ids => "value",
            Stage::Train => "leaf",
            Stage::Merge => "code",
            Stage::Calibrate | Stage::Search => "query",
            Stage::Verify | Stage::Parse | Stage::Transfer => "byte",
            _ => "row",
        };
        let rate = done as f64 / elapsed.as_secs_f64().max(1e-6);
        let left = HumanDuration(Duration::from_secs_f64(((total - done) as f64 / rate).min(1e9)));
        let text = format!(
            "{} of {}, {} a second, {left:#} left",
            HumanCount(done),
            counted(HumanCount(total), unit),
            HumanCount(rate as u64)
        );
        if self.plain {
            let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let time = Time::from_unix_nanos(Duration::from_secs(seconds).as_nanos() as i128);
            let (time, step) =
                (time.map(|time| time.to_string()).unwrap_or_default(), self.steps.load(Ordering::Relaxed));
            let _ = writeln!(std::io::stderr(), "{time} step {step} {stage}: {text}");
        } else {
            self.bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
            self.bar.set_prefix(stage.name());
            self.bar.set_message(text);
        }
    }
}
