//! What an output needs to take the place of an earlier one: that one's access, and a name that lasts.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use super::claim::Claim;
use crate::formats::hidden_file;

/// What is to replace a file is private until it takes that file's mode.
pub(super) fn draft(claim: &Claim, mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = hidden_file();
    builder.permissions(Permissions::from_mode(if claim.target().exists() { mode & 0o700 } else { mode }));
    builder
}

/// Gives `new` the mode of `old`, if there is one, and its group and owner as far as this user may.
pub(super) fn inherit_access(new: &Path, old: &Path) -> io::Result<()> {
    let own = new.metadata()?;
    let Some(old) = old.metadata().ok().filter(|old| old.file_type() == own.file_type()) else { return Ok(()) };
    // What the old group could do is not handed to another.
    let same_group = own.gid() == old.gid() || chown(new, None, Some(old.gid())).is_ok();
    let mode = if same_group { old.mode() } else { old.mode() & (!0o070 | old.mode() << 3) };
    if mode != own.mode() {
        fs::set_permissions(new, Permissions::from_mode(mode))?;
    }
    if own.uid() != old.uid() {
        let _ = chown(new, Some(old.uid()), None);
    }
    Ok(())
}

/// Makes a rename durable. The output is in place by now, so the call has succeeded whatever happens here.
pub(super) fn sync_name(claim: &Claim) {
    if let Err(cause) = File::open(claim.folder()).and_then(|folder| folder.sync_all()) {
        log::warn!("{}: is written, but may not outlast a power cut: {cause}", claim.path().display());
    }
}
