//! Checks the numbers in the names of shards: that a counted series is whole, and that two series pair up.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use super::names::{file_name, words};
use super::paths::FoundFile;
use crate::error::{Result, invalid};

/// A name such as `train-00001-of-00003.parquet`, in its parts.
struct Counted {
    before: String,
    digits: usize,
    number: u32,
    after: String,
    count: u32,
}

impl Counted {
    fn parse(path: &Path) -> Option<Self> {
        let name = file_name(path);
        ["-of-", "_of_", "of"].iter().flat_map(|link| name.rmatch_indices(link)).find_map(|(at, link)| {
            let (before, rest) = (name[..at].trim_end_matches(|c: char| c.is_ascii_digit()), &name[at + link.len()..]);
            let count = rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
            let number = name[before.len()..at].parse().ok().filter(|number| *number <= count)?;
            Some(Self { before: before.into(), digits: at - before.len(), number, after: name[at..].into(), count })
        })
    }

    fn name_of(&self, number: u32) -> String {
        format!("{}{number:0digits$}{}", self.before, self.after, digits = self.digits)
    }
}

/// Refuses an `-of-N` series that a folder or glob holds only part of. Only series with a file in `read` count.
pub(super) fn refuse_gaps(candidates: &[FoundFile], read: &HashSet<&Path>) -> Result<()> {
    let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in candidates {
        if let Some(name) = Counted::parse(&file.path) {
            all.entry((name.before.clone(), name.count, file.path.extension())).or_default().push((file, name));
        }
    }
    for files in all.into_values() {
        // One series may be spread over several folders. If numbers repeat, each folder has its own.
        let spread = files.iter().map(|(_, name)| name.number).collect::<HashSet<_>>().len() == files.len();
        let mut series: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (file, name) in &files {
            series.entry(file.path.parent().filter(|_| !spread)).or_default().push((*file, name));
        }
        series.values().try_for_each(|series| refuse_gap(series, read))?;
    }
    Ok(())
}

fn refuse_gap(series: &[(&FoundFile, &Counted)], read: &HashSet<&Path>) -> Result<()> {
    /// No real series is longer, and a name cannot make the search for a gap take long.
    const LONGEST: usize = 1 << 20;
    let searched = series.iter().find(|(file, _)| file.found_by.is_some() && read.contains(file.path.as_path()));
    let Some((file, name)) = searched else { return Ok(()) };
    let numbers: BTreeSet<u32> = series.iter().map(|(_, name)| name.number).collect();
    let is_missing = |number: &u32| {
        !numbers.contains(number) && file.pattern.as_ref().is_none_or(|glob| glob.matches(&name.name_of(*number)))
    };
    let from_zero = (!numbers.contains(&name.count)).then(|| (0..name.count).take(LONGEST).find(is_missing));
    let from_one = (!numbers.contains(&0)).then(|| (1..=name.count).take(LONGEST).find(is_missing));
    let gap = match (from_zero, from_one) {
        (Some(None), _) | (_, Some(None)) => None,
        (Some(gap), _) | (None, Some(gap)) => gap,
        (None, None) => (0..name.count).take(LONGEST).find(is_missing),
    };
    match gap {
        None => Ok(()),
        Some(number) => Err(invalid!(
            "{}: is missing from a series of {}; fetch it, or name the files that are meant one by one",
            file.path.with_file_name(name.name_of(number)).display(),
            name.count
        )),
    }
}

/// Refuses two lists of as many files, which are paired in order, if their names show that they do not belong so.
pub(crate) fn check_pairing(shards: &[&str], beside: &[&str]) -> Result<()> {
    let mispaired = |at: usize, cause: &str, fix: &str| {
        Err(invalid!("{}: would be paired with {}, but {cause}; {fix}", beside[at], shards[at]))
    };
    let [ours, theirs] =
        [shards, beside].map(|paths| differences(paths, |path| words(path).map(str::to_lowercase).collect()));
    if let Some(at) = reordered(&ours, &theirs) {
        return mispaired(at, "the files are in different orders", "give both in the same order");
    }
    if let Some(at) = displaced(&ours, &theirs) {
        return mispaired(
            at,
            "the names of the two lists do not line up",
            "restore the missing files, or name both alike",
        );
    }
    let numbers = |path: &str| path.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u64>).collect();
    let [ours, theirs] = [shards, beside].map(|paths| differences(paths, numbers));
    if let Some(at) = reordered(&ours, &theirs) {
        return mispaired(at, "the files are in different orders", "give both in the same order");
    }
    // What follows a serial number, such as a hash or a time, need not agree.
    let (ours, theirs) = serial_numbers(&ours).zip(serial_numbers(&theirs)).unwrap_or((ours, theirs));
    // Names that differ in unequal counts of numbers, as hashes do, are not numbered alike.
    if ours.iter().chain(&theirs).any(|numbers| numbers.len() != ours[0].len()) {
        return Ok(());
    }
    let steps = |series: &[Vec<u64>], at: usize| -> Vec<u64> {
        series[at].iter().zip(&series[0]).map(|(number, first)| number.wrapping_sub(*first)).collect()
    };
    match (0..ours.len()).find(|at| steps(&ours, *at) != steps(&theirs, *at)) {
        Some(at) => {
            mispaired(at, "the two series have different gaps", "restore the missing files, or number both alike")
        }
        None => Ok(()),
    }
}

/// The parts of each path, less those that all begin or end with.
fn differences<'p, T: PartialEq + Clone>(paths: &[&'p str], parts: impl Fn(&'p str) -> Vec<T>) -> Vec<Vec<T>> {
    let all: Vec<_> = paths.iter().map(|path| parts(path)).collect();
    let shortest = all.iter().map(Vec::len).min().unwrap_or(0);
    let head = (0..shortest).take_while(|at| all.iter().all(|parts| parts[*at] == all[0][*at])).count();
    let ends_alike = |back: &usize| all.iter().all(|parts| parts[parts.len() - back] == all[0][all[0].len() - back]);
    let tail = (1..=shortest - head).take_while(ends_alike).count();
    all.iter().map(|parts| parts[head..parts.len() - tail].to_vec()).collect()
}

/// The first number of each name, if those rise, and somewhere by one.
fn serial_numbers(names: &[Vec<u64>]) -> Option<Vec<Vec<u64>>> {
    let firsts: Vec<u64> = names.iter().map(|numbers| numbers.first().copied()).collect::<Option<_>>()?;
    let counts = firsts.is_sorted_by(|a, b| a < b) && firsts.windows(2).any(|pair| pair[1] - pair[0] == 1);
    counts.then(|| firsts.iter().map(|number| vec![*number]).collect())
}

/// The first place at which `theirs` has a name that `ours` has elsewhere. At least half of the names must be shared,
/// since the letters of two hashes can agree by chance.
fn displaced(ours: &[Vec<String>], theirs: &[Vec<String>]) -> Option<usize> {
    let known: HashSet<_> = ours.iter().filter(|name| !name.is_empty()).collect();
    let shared = || (0..theirs.len()).filter(|at| known.contains(&theirs[*at]));
    shared().find(|at| ours[*at] != theirs[*at]).filter(|_| 2 * shared().count() >= theirs.len())
}

/// The first place at which two lists differ, if they have the same items.
fn reordered<T: Ord>(ours: &[T], theirs: &[T]) -> Option<usize> {
    let [a, b] = [ours, theirs].map(|items| items.iter().collect::<BTreeSet<_>>());
    (0..ours.len()).find(|at| ours[*at] != theirs[*at]).filter(|_| a == b)
}
