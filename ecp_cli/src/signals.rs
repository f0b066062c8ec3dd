//! Lets a command clear up after Ctrl-C or SIGTERM, and then die by that signal.
//!
//! A shell stops its script only if the command was killed. An exit code, even 130, says that it dealt with the signal.

use std::ffi::c_int;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{flag, low_level};

/// The signal that has asked the command to stop, or 0.
#[derive(Clone)]
pub(crate) struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// Notes the first signal. A second ends the process at once, which an index survives too.
    pub(crate) fn watch() -> Self {
        let (noted, second) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        for signal in [SIGINT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal)) {
            let _ = match can_kill_itself() {
                true => flag::register_conditional_default(signal, second.clone()),
                false => flag::register_conditional_shutdown(signal, shell_code(signal).into(), second.clone()),
            };
            let _ = flag::register(signal, second.clone());
            let _ = flag::register_usize(signal, noted.clone(), signal as usize);
        }
        // With a handler, a write past the limit on file sizes is an error that names the file, instead of a kill.
        let _ = flag::register(SIGXFSZ, Arc::default());
        Self(noted)
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Dies by the signal, if one has come. A process that cannot gets the code to exit with.
    pub(crate) fn pass_on(self) -> Option<u8> {
        let signal = self.has_come().then(|| self.0.load(Ordering::Relaxed) as c_int)?;
        if can_kill_itself() {
            let _ = std::io::stdout().flush();
            let _ = low_level::emulate_default_handler(signal);
        }
        Some(shell_code(signal))
    }
}

/// What a shell shows for a command that `signal` killed.
fn shell_code(signal: c_int) -> u8 {
    128 + signal as u8
}

/// The kernel drops a signal that the first process of a container has no handler for.
fn can_kill_itself() -> bool {
    std::process::id() != 1
}

/// Whether the parent chose to ignore `signal`, as a script does for its background jobs. Only Linux tells safe code.
fn is_ignored(signal: c_int) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| (mask >> (signal - 1)) & 1 == 1)
}
