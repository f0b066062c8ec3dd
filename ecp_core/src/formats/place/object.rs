//! One version of a file at a URL, read by ranged requests that run ahead of the reader.

use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::client::{Link, Version};
use super::failure::changed;
use super::lookup::{HEAD_BYTES, key_of};
use super::pattern::Pattern;
use super::pieces::{Piece, State};
use super::survey::Survey;
use crate::budget::MIB;
use crate::error::{EcpError, IoContext, Result};
use crate::flags::TEMP_DIR;
use crate::formats::opening::hidden_file;

/// The pieces that one read waits for at once. It holds them even if the window has moved on.
const HELD_BYTES: u64 = MIB as u64;

pub(in crate::formats) struct RemoteFile {
    survey: Survey,
    path: PathBuf,
    link: Link,
    key: u128,
    version: Version,
    pattern: Mutex<Pattern>,
}

impl RemoteFile {
    /// What a read holds besides the survey's window: its pieces, and the two that they end in.
    pub(in crate::formats) const SCRATCH: usize = 2 * HELD_BYTES as usize;

    pub(in crate::formats) fn open(survey: Survey, path: &Path) -> Result<Self> {
        let found = survey.file(path).and_then(|version| Ok((version, survey.link(path)?)));
        let (version, link) = found.map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => EcpError::NotFound(format!("{}: no such file or folder", path.display())),
            _ => EcpError::io("open", path, cause),
        })?;
        Ok(Self { survey, path: path.to_owned(), link, key: key_of(path), version, pattern: Mutex::default() })
    }

    pub(in crate::formats) fn len(&self) -> u64 {
        self.version.len
    }

    /// Starts to fetch `range`, or as much of it as may be on its way.
    pub(in crate::formats) fn fetch_ahead(&self, range: Range<u64>) {
        let range = range.start..range.end.min(self.len()).min(range.start.saturating_add(self.survey.lead()));
        self.survey.cover((&self.link, self.key), range, None);
    }

    /// Fills `out` from `at`. Nothing from `limit` on is fetched ahead.
    pub(in crate::formats) fn read(&self, mut at: u64, out: &mut [u8], limit: u64) -> io::Result<()> {
        self.survey.0.failures.so_far()?;
        for out in out.chunks_mut(HELD_BYTES as usize) {
            let range = at..at + out.len() as u64;
            let (pieces, missed) =
                self.survey.cover((&self.link, self.key), range.clone(), Some(limit.min(at + HEAD_BYTES)));
            let ahead = self.pattern.lock().follow(range.clone(), missed, self.survey.lead(), (limit, self.len()));
            ahead.into_iter().for_each(|range| self.fetch_ahead(range));
            for piece in pieces {
                let (start, end) = (piece.range.start.max(at), piece.range.end.min(range.end));
                self.copy(&piece, start, &mut out[(start - at) as usize..(end - at) as usize])?;
            }
            at = range.end;
        }
        Ok(())
    }

    fn copy(&self, piece: &Piece, at: u64, out: &mut [u8]) -> io::Result<()> {
        let mut state = piece.state.lock();
        let reply = match std::mem::replace(&mut *state, State::Failed) {
            State::Here(reply) => Ok(reply),
            State::Asked(request) => self.survey.fetch(&self.path, piece.range.clone(), Some(request)),
            State::Failed => self.survey.fetch(&self.path, piece.range.clone(), None),
        };
        let len = piece.range.end - piece.range.start;
        let reply = match reply {
            Ok(reply) if reply.version == self.version && reply.bytes.len() as u64 == len => reply,
            // A file that has gone, or has become too short for the range, has changed too.
            Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
                return Err(self.survey.fail("read", &self.path, cause));
            }
            _ => return Err(self.survey.0.failures.note(changed(&self.path))),
        };
        out.copy_from_slice(&reply.bytes[(at - piece.range.start) as usize..][..out.len()]);
        *state = State::Here(reply);
        Ok(())
    }

    /// The path of a copy in the spill folder, which lasts as long as the survey.
    pub(super) fn kept_copy(&self) -> Result<PathBuf> {
        self.survey.copy_of(&self.path, |folder| {
            let action = format!("keep a copy of {} (choose a folder with {TEMP_DIR})", self.path.display());
            let mut copy = hidden_file().tempfile_in(folder).doing(&action, folder)?;
            let mut buffer = vec![0; self.len().min(HELD_BYTES) as usize];
            for at in (0..self.len()).step_by(HELD_BYTES as usize) {
                let bytes = &mut buffer[..(self.len() - at).min(HELD_BYTES) as usize];
                self.read(at, bytes, self.len()).doing("read", &self.path)?;
                copy.write_all(bytes).doing(&action, folder)?;
            }
            Ok(copy.into_temp_path())
        })
    }
}
