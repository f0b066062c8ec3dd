//! Finds the record of each input file, by the surest sign first.
//!
//! A wrong pair would remove rows, so a file that has both moved and changed is paired only on evidence of the move. Its
//! name is not enough, since each night's folder may have a `part-0`.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::path::{Path, PathBuf};

use super::contents::Contents;
use super::notes::{Notes, key};
use crate::error::Result;
use crate::formats::Place;
use crate::store::StoredFile;

/// A file of the input, or the record of one.
pub(super) struct Known {
    pub(super) record: StoredFile,
    /// The absolute path at which it was last seen, and its stamp then.
    pub(super) seen: (String, Option<u64>),
    /// That path, with the links to its folder resolved.
    place: PathBuf,
    /// The hash of its first vector, and that of all it holds, if they were needed.
    head: Option<u64>,
    digest: Option<u64>,
    /// Its counterpart in the other list.
    pub(super) pair: Option<usize>,
    pub(super) unchanged: bool,
}

pub(super) struct Pairing {
    pub(super) offered: Vec<Known>,
    /// In the order of their rows.
    pub(super) held: Vec<Known>,
}

impl Pairing {
    /// `home` is where the index is now.
    pub(super) fn find(contents: &Contents<'_>, held: Vec<StoredFile>, notes: &Notes, home: &Path) -> Result<Self> {
        let mut folders = HashMap::new();
        let mut known = |record: StoredFile, noted: Option<&(String, u64)>| {
            let own = || (record.absolute.as_ref().unwrap_or(&record.file.path).clone(), record.stamp);
            let seen = noted.map_or_else(own, |(path, stamp)| (path.clone(), Some(*stamp)));
            let place = resolved(Path::new(&seen.0), &mut folders);
            Known { record, seen, place, head: None, digest: None, pair: None, unchanged: false }
        };
        let offered = contents.input.origins().into_iter().map(|record| known(record, None)).collect();
        let held = held.into_iter().map(|record| (notes.seen.get(&key(&record)), record));
        let mut pairing = Self { offered, held: held.map(|(noted, record)| known(record, noted)).collect() };

        pairing.pair_alike(true, |file| file.seen.1);
        pairing.compare(contents)?;
        pairing.pair_alike(true, |file| Some((file.digest?, file.place.clone())));
        pairing.pair_alike(true, |file| Some((file.digest?, file.place.file_name()?.to_owned())));
        pairing.pair_alike(true, |file| file.digest);
        pairing.pair_alike(false, |file| Some(file.place.clone()));

        // What is left may have moved along with the files that are paired, or with the index.
        let paired = pairing.offered.iter().filter_map(|file| Some((&*pairing.held[file.pair?].place, &*file.place)));
        let moves: HashMap<_, _> = [(&*notes.home, home)].into_iter().chain(paired).filter_map(moved_folder).collect();
        let moved = |file: &Known| {
            let to = |folder: &Path| Some(moves.get(folder)?.join(file.place.strip_prefix(folder).ok()?));
            file.place.ancestors().find_map(to)
        };
        pairing.pair_by(false, moved, |file| Some(file.place.clone()));

        // Or it is gone from its place, and either its path is spelled as before or it begins as before.
        let spelled = |file: &Known| Some(file.record.file.path.clone());
        let begins = |file: &Known| Some((file.head?, file.place.file_name()?.to_owned()));
        pairing.pair_by(false, |file| spelled(file).filter(|_| !Place(&file.place).exists()), spelled);
        pairing.pair_by(false, |file| begins(file).filter(|_| !Place(&file.place).exists()), begins);
        Ok(pairing)
    }

    /// Hashes the unpaired files and records that are alike in their lengths and their first vectors.
    fn compare(&mut self, contents: &Contents<'_>) -> Result<()> {
        let is_open = |file: &&mut Known| file.pair.is_none() && file.record.file.rows > 0;
        let mut offered: Vec<_> = self.offered.iter_mut().filter(is_open).collect();
        let mut held: Vec<_> = self.held.iter_mut().filter(is_open).collect();
        if offered.is_empty() || held.is_empty() {
            return Ok(());
        }
        for file in &mut offered {
            file.head = Some(contents.head(&file.record.file)?);
        }
        for file in &mut held {
            file.head = contents.head_of_stored(&file.record)?;
        }
        let outline = |file: &&mut Known| (file.record.file.rows, file.head);
        let [ours, theirs] = [&offered, &held].map(|files| files.iter().map(outline).collect::<HashSet<_>>());
        offered.retain(|file| theirs.contains(&outline(file)));
        let digests = contents.of_input(&offered.iter().map(|file| &file.record).collect::<Vec<_>>())?;
        offered.into_iter().zip(digests).for_each(|(file, digest)| file.digest = Some(digest));
        for file in held.into_iter().filter(|file| ours.contains(&outline(file))) {
            file.digest = contents.of_stored(&file.record)?;
        }
        Ok(())
    }

    fn pair_alike<K: Hash + Eq>(&mut self, unchanged: bool, sign: impl Fn(&Known) -> Option<K>) {
        self.pair_by(unchanged, &sign, &sign);
    }

    /// Pairs each file that is still alone with the newest such record that has the same sign.
    fn pair_by<K: Hash + Eq>(
        &mut self,
        unchanged: bool,
        of_held: impl Fn(&Known) -> Option<K>,
        of_offered: impl Fn(&Known) -> Option<K>,
    ) {
        let mut records = HashMap::<K, Vec<usize>>::new();
        for (at, held) in self.held.iter().enumerate().filter(|(_, held)| held.pair.is_none()) {
            of_held(held).into_iter().for_each(|sign| records.entry(sign).or_default().push(at));
        }
        for (at, file) in self.offered.iter_mut().enumerate().filter(|(_, file)| file.pair.is_none()) {
            if let Some(held) = of_offered(file).and_then(|sign| records.get_mut(&sign)?.pop()) {
                (file.pair, file.unchanged) = (Some(held), unchanged);
                (self.held[held].pair, self.held[held].unchanged) = (Some(at), unchanged);
            }
        }
    }
}

/// A link to the file itself is kept, as its name is what the user knows it by.
fn resolved(path: &Path, folders: &mut HashMap<PathBuf, PathBuf>) -> PathBuf {
    let path = Place(path).absolute().unwrap_or_else(|_| path.to_owned());
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return path };
    let real = || Place(folder).canonical().unwrap_or_else(|_| folder.to_owned());
    folders.entry(folder.to_owned()).or_insert_with(real).join(name)
}

/// The folder that a move from one path to the other left, and the one that took its place.
fn moved_folder((mut from, mut to): (&Path, &Path)) -> Option<(PathBuf, PathBuf)> {
    if from == to || from.file_name() != to.file_name() {
        return None;
    }
    while from.file_name().is_some() && from.file_name() == to.file_name() {
        (from, to) = (from.parent()?, to.parent()?);
    }
    Some((from.to_owned(), to.to_owned()))
}
