//! Finds out what is at a URL, with as few requests as a survey's memory allows.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::client::Version;
use super::pieces::State;
use super::survey::{SCOUTS, Survey, in_bucket};
use crate::error::invalid;

/// What the first request for a file fetches, and the least that any does: most headers are shorter.
pub(super) const HEAD_BYTES: u64 = 4096;
/// A web server lists nothing, so its only folders are zarr stores and indexes, which these files mark.
const MARKS: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];

fn name_of(path: &Path) -> String {
    path.to_string_lossy().trim_end_matches('/').to_owned()
}

pub(super) fn key_of(path: &Path) -> u128 {
    xxhash_rust::xxh3::xxh3_128(name_of(path).as_bytes())
}

impl Survey {
    pub(super) fn tag_of(&self, file: Version) -> u64 {
        file.tag.unwrap_or(self.0.nonce)
    }

    /// The file at `path`. It is asked for by a read, since a signed URL allows nothing else.
    pub(super) fn file(&self, path: &Path) -> io::Result<Version> {
        let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.iter().count() <= 2;
        let known = if is_folder && in_bucket(path) { Some(None) } else { self.0.tree.lock().file(&name_of(path)) };
        if let Some(known) = known {
            return known.ok_or(ErrorKind::NotFound.into());
        }
        let or_empty = |cause: io::Error| {
            if cause.kind() == ErrorKind::UnexpectedEof { self.link(path)?.empty() } else { Err(cause) }
        };
        let reply = match self.fetch(path, 0..HEAD_BYTES, None).or_else(or_empty) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(self.unanswered("open", path, cause)),
            reply => reply.ok(),
        };
        let file = self.0.tree.lock().note_file(name_of(path), reply.as_ref().map(|reply| reply.version));
        if let Some(reply) = reply.filter(|reply| Some(reply.version) == file) {
            let (len, reply) = (reply.bytes.len() as u64, std::cell::Cell::new(Some(reply)));
            let whole = |range| reply.take().filter(|_| range == (0..len)).map_or(State::Failed, State::Here);
            self.0.pieces.lock().cover(key_of(path), 0..len, Some(0), &whole);
        }
        file.ok_or(ErrorKind::NotFound.into())
    }

    pub(super) fn is_folder(&self, path: &Path) -> io::Result<bool> {
        let known = || self.0.tree.lock().is_folder(&name_of(path));
        if !in_bucket(path) {
            // A server may answer for a folder with a page that lists it, and for any name under a file with that file.
            let is_page = |_| self.fetch(path, 0..1, None).is_ok_and(|reply| reply.bytes == b"<");
            let is_named = path.extension().is_some_and(|extension| extension == "zarr" || extension == "ecp");
            let has_mark = || MARKS.iter().any(|mark| self.probe(&path.join(mark)));
            let could_be =
                || is_named || !self.probe(path) || path.extension().is_none() && self.file(path).is_ok_and(is_page);
            return Ok(could_be() && has_mark());
        }
        known().map_or_else(|| self.list(path, false).map(|()| known().unwrap_or(false)), Ok)
    }

    fn probe(&self, path: &Path) -> bool {
        self.file(path).is_ok()
    }

    /// The file at `path`, or `None` for a folder.
    pub(super) fn node(&self, path: &Path) -> io::Result<Option<Version>> {
        if !in_bucket(path) {
            return if self.is_folder(path)? { Ok(None) } else { self.file(path).map(Some) };
        }
        let file = self.file(path);
        if file.as_ref().is_ok_and(|file| file.len > 0) {
            return file.map(Some);
        }
        match (self.is_folder(path), file) {
            (Ok(true), _) => Ok(None),
            (Err(cause), Err(absent)) if absent.kind() == ErrorKind::NotFound => Err(cause),
            (_, file) => file.map(Some),
        }
    }

    fn list(&self, folder: &Path, deep: bool) -> io::Result<()> {
        let name = name_of(folder);
        if !in_bucket(folder) {
            let fix = "name its files, or the array of a zarr store";
            return Err(io::Error::other(invalid!("{name}: a folder on a web server cannot be listed; {fix}")));
        } else if if deep { self.0.tree.lock().is_walked(&name) } else { self.0.tree.lock().is_listed(&name) } {
            return Ok(());
        }
        let (files, folders) = self.link(folder)?.list(deep).map_err(|cause| self.unanswered("list", folder, cause))?;
        self.0.tree.lock().note_listing(&name, deep, files, folders);
        Ok(())
    }

    /// The names in `folder`, and whether each is a file.
    pub(super) fn children(&self, folder: &Path) -> io::Result<BTreeMap<String, bool>> {
        self.list(folder, false).map(|()| self.0.tree.lock().children(&name_of(folder)))
    }

    pub(super) fn each_file(&self, folder: &Path, visit: &mut dyn FnMut(&Path, Version)) -> io::Result<()> {
        if !in_bucket(folder) {
            let mark = MARKS.iter().map(|mark| folder.join(mark)).find(|mark| self.probe(mark));
            return mark.map_or(Ok(()), |mark| self.file(&mark).map(|file| visit(&mark, file)));
        }
        self.list(folder, true)?;
        let files = self.0.tree.lock().files_below(&name_of(folder));
        files.into_iter().for_each(|(name, file)| visit(&folder.join(name), file));
        Ok(())
    }

    /// A new survey in which to look at `paths` again.
    pub(crate) fn again(&self, paths: &[&Path]) -> Self {
        let fresh = self.afresh();
        // Where this one could list a folder, one listing answers for a thousand files.
        let folders = paths.iter().filter_map(|path| path.parent()).filter(|_| paths.len() > SCOUTS);
        let folders: HashSet<&Path> = folders.filter(|folder| self.0.tree.lock().is_listed(&name_of(folder))).collect();
        folders.into_iter().for_each(|folder| drop(fresh.list(folder, false)));
        fresh
    }
}
