//! Tells a call that a file system lacks from one that failed.

use std::io;

use rustix::io::Errno;

pub(super) fn is_unsupported(error: &io::Error) -> bool {
    Errno::from_io_error(error)
        .is_some_and(|code| [Errno::INVAL, Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOSYS].contains(&code))
}
