//! Lets a test see, and fail, each change under a folder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Op;

type Hook = Arc<dyn Fn(Op<'_>) -> io::Result<()> + Send + Sync>;

static HOOKS: Mutex<Vec<(PathBuf, Hook)>> = Mutex::new(Vec::new());

/// Ends an [`intercept`] when dropped.
#[derive(Debug)]
pub struct Interception(PathBuf);

/// Calls `hook` before each change under `folder`. If it returns an error, the change fails with it.
pub fn intercept(folder: &Path, hook: impl Fn(Op<'_>) -> io::Result<()> + Send + Sync + 'static) -> Interception {
    HOOKS.lock().push((folder.to_owned(), Arc::new(hook)));
    Interception(folder.to_owned())
}

impl Drop for Interception {
    fn drop(&mut self) {
        HOOKS.lock().retain(|(folder, _)| *folder != self.0);
    }
}

pub(super) fn consult(op: Op<'_>, path: &Path) -> io::Result<()> {
    let hook = HOOKS.lock().iter().find(|(folder, _)| path.starts_with(folder)).map(|(_, hook)| hook.clone());
    hook.map_or(Ok(()), |hook| hook(op))
}
