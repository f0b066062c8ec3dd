//! Refuses a folder or glob in which a file that could be a shard of the vectors would not be read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::names::{file_name, is_named, unnumbered, words};
use super::paths::inner_array_name;
use crate::error::{Result, invalid};
use crate::formats::{self, Entry, Format, InputFile, Place, Scalar, guard};
use crate::value::ValueKind;

/// Words by which a file's name says that it holds something other than vectors.
const COLUMN_WORDS: [&str; 8] = ["id", "ids", "label", "labels", "meta", "metadata", "neighbors", "groundtruth"];
/// Words by which a file's name says that its 1-D array is about the vectors, unless their own files have the word too.
pub(in crate::source) const STATISTIC_WORDS: [&str; 4] = ["mean", "std", "loss", "losses"];
/// How the names of the matrices in the checkpoint of a model or of its optimiser end.
const PARAMETER_ENDINGS: [&str; 5] = ["weight", "kernel", "kernel:0", "exp_avg", "momentum_buffer"];

/// The files that a search came upon, and that are not read.
#[derive(Default)]
pub(in crate::source) struct Strays {
    /// Sound files that hold no such array as was asked for.
    pub(super) passed: Vec<PathBuf>,
    /// Files of no known format.
    pub(super) unknown: Vec<PathBuf>,
    /// Files in the subfolders of a folder that has arrays of its own.
    pub(super) nested: Vec<PathBuf>,
}

/// What the shards that are read have in common.
struct Likeness<'a> {
    paths: HashSet<&'a Path>,
    /// The names of the files up to their first dot, those without their digits, and the files' extensions.
    stems: HashSet<String>,
    families: HashSet<String>,
    extensions: HashSet<String>,
    /// The lengths that a column could have.
    counts: HashSet<usize>,
    /// The array that shows the name and the width.
    model: &'a Entry,
    /// The name that was given, if it is what picked the shards.
    picked_by: Option<&'a str>,
}

impl Strays {
    /// `shards` are read, as the array `dataset`; `model` is one of them.
    pub(in crate::source) fn refuse<'a>(
        &self,
        shards: impl Iterator<Item = (&'a Path, usize)> + Clone,
        model: &'a Entry,
        dataset: &'a str,
    ) -> Result<()> {
        if self.passed.is_empty() && self.unknown.is_empty() && self.nested.is_empty() {
            return Ok(());
        }
        let (paths, rows) = (|| shards.clone().map(|(path, _)| path), || shards.clone().map(|(_, rows)| rows));
        let picks = !model.name.is_empty() || paths().any(|path| is_named(path, |name| name == dataset));
        let like = Likeness {
            paths: paths().collect(),
            stems: paths().map(stem).collect(),
            families: paths().map(|path| unnumbered(&stem(path))).collect(),
            extensions: paths().map(formats::extension).collect(),
            counts: rows().chain([rows().sum()]).collect(),
            model,
            picked_by: Some(dataset).filter(|dataset| !dataset.is_empty() && picks),
        };
        for (at, path) in self.passed.iter().enumerate() {
            formats::scout_headers(&self.passed, at);
            if let Some(entry) = like.array_in(path)? {
                return Err(invalid!(
                    "{}: could be a shard, but {entry} is not a matrix of f32, f16, bf16, f64, u8 or i8 like the \
                     others; save it as they are, {LEAVE_OUT}",
                    path.display()
                ));
            }
        }
        if let Some(path) = self.unknown.iter().find(|path| like.is_unreadable_shard(path)) {
            let cause = Format::of(path).err().map_or_else(|| path.display().to_string(), |error| error.to_string());
            return Err(invalid!("{cause}, {LEAVE_OUT}: it is named like a shard"));
        }
        for path in self.nested.iter().filter(|path| !like.paths.contains(path.as_path())) {
            let readable = formats::has_array_extension(path) || Format::of(path).is_ok_and(|found| !found.is_text());
            let could_be = if readable { like.array_in(path)?.is_some() } else { like.is_unreadable_shard(path) };
            if could_be {
                return Err(invalid!(
                    "{}: could be a shard, but lies in a subfolder of a folder that has arrays of its own; choose \
                     with a glob, in which `**` stands for all subfolders",
                    path.display()
                ));
            }
        }
        Ok(())
    }
}

const LEAVE_OUT: &str = "or leave it out with a glob";

fn stem(path: &Path) -> String {
    file_name(path).split('.').next().unwrap_or_default().to_owned()
}

fn names_a_column(name: &str) -> bool {
    words(name).any(|word| COLUMN_WORDS.iter().any(|known| known.eq_ignore_ascii_case(word)))
}

impl Likeness<'_> {
    /// An array of the file at `path` that could hold more of the vectors.
    fn array_in(&self, path: &Path) -> Result<Option<Entry>> {
        let entries = guard(&path.to_string_lossy(), || formats::open(path)?.1.entries())?;
        // A model's matrices are as wide as the vectors that it makes.
        let is_parameter = |entry: &Entry| PARAMETER_ENDINGS.iter().any(|end| entry.name.ends_with(end));
        let is_checkpoint = entries.iter().any(|entry| entry.shape.len() > 1 && is_parameter(entry));
        let mut entries = entries.into_iter().filter(|entry| !is_checkpoint || entry.name == self.model.name);
        Ok(entries.find(|entry| entry.rows() > 0 && self.could_hold_vectors(path, entry)))
    }

    fn could_hold_vectors(&self, path: &Path, entry: &Entry) -> bool {
        let (dim, named) = (self.model.width(), !entry.name.is_empty());
        if named && entry.name == self.model.name {
            return true;
        }
        let left_out = self.picked_by.is_some_and(|dataset| named || !is_named(path, |name| name == dataset));
        let is_float = entry.scalar.embedding().is_some_and(|dtype| dtype.size() > 1);
        let is_column = names_a_column(&entry.name) || names_a_column(&file_name(path));
        if left_out || is_column && !(is_float && entry.shape.len() > 1) {
            return false;
        }
        let is_other = matches!(entry.scalar, Scalar::Other(_));
        match entry.shape[..] {
            [] => false,
            // One vector, flattened rows, or an array of arrays.
            [len] => {
                let whole_rows = is_other || is_float && (len as usize).is_multiple_of(dim);
                !named && whole_rows && !self.counts.contains(&(len as usize)) && !self.names_a_statistic(path)
            }
            [.., last] => {
                let is_number = is_float || is_other || entry.scalar.kind() == Some(ValueKind::Int) && dim > 1;
                let is_truth = ["ivecs", "ibin"].contains(&formats::extension(path).as_str());
                is_number && !is_truth && (last as usize == dim || entry.width() == dim)
            }
        }
    }

    fn names_a_statistic(&self, path: &Path) -> bool {
        let has = |name: &str, word: &str| words(name).any(|found| found.eq_ignore_ascii_case(word));
        let of_shards = |word: &str| self.families.iter().any(|family| has(family, word));
        STATISTIC_WORDS.iter().any(|word| has(&file_name(path), word) && !of_shards(word))
    }

    /// Whether a file of no known format is named like a shard, and is neither a copy nor a companion of one.
    fn is_unreadable_shard(&self, path: &Path) -> bool {
        let in_series = self.families.contains(&unnumbered(&stem(path)));
        let suspect = match inner_array_name(path) {
            Some(inner) if Place(&inner).exists() => false,
            Some(inner)
                if self.extensions.contains(&formats::extension(&inner)) || !self.stems.contains(&stem(path)) =>
            {
                let unnamed = self.model.name.is_empty();
                let left_out =
                    self.picked_by.is_some_and(|dataset| unnamed && !is_named(&inner, |name| name == dataset));
                in_series || !left_out && !names_a_column(&file_name(path))
            }
            _ => in_series && !self.stems.contains(&stem(path)),
        };
        /// Checksums, logs and JSON are text. Binary data has a control character within so many bytes.
        const HEAD_BYTES: u64 = 256;
        let is_text = |head: Vec<u8>| head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        suspect && !InputFile::open(path).and_then(|file| file.head(HEAD_BYTES)).is_ok_and(is_text)
    }
}
