//! Chooses the array that a name means, and says what a file holds when it means none.

use crate::dtype::MAX_DIM;
use crate::error::{EcpError, Result, invalid};
use crate::flags::{DATASET, Flag, IDS, TRUTH};
use crate::formats::{Choice, Container, Entry, ID_NAMES, Scalar, listing};
use crate::value::ValueKind;

/// What an array is wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Embeddings,
    /// Ids or attributes.
    Column,
    /// The true neighbours of queries.
    Truth,
}

impl Role {
    fn fits_shape(self, entry: &Entry) -> bool {
        match self {
            Self::Column => matches!(entry.shape[..], [_] | [_, 1]),
            Self::Embeddings | Self::Truth => entry.shape.len() == 2,
        }
    }

    fn fits_type(self, scalar: &Scalar) -> bool {
        match self {
            Self::Embeddings => scalar.embedding().is_some(),
            Self::Column => !matches!(scalar, Scalar::Other(_)),
            Self::Truth => scalar.kind() == Some(ValueKind::Int),
        }
    }

    fn fits(self, entry: &Entry) -> bool {
        self.fits_shape(entry) && self.fits_type(&entry.scalar)
    }

    /// Booleans are vectors only where they are named, or nothing else could be.
    fn fits_as_bits(self, entry: &Entry) -> bool {
        self == Self::Embeddings && self.fits_shape(entry) && entry.scalar == Scalar::Bool
    }

    fn needs(self) -> &'static str {
        match self {
            Self::Embeddings => "a 2-D array of f32, f16, bf16, f64, u8, i8 or bool, with a row for each vector",
            Self::Column => {
                "a 1-D array or column of integers, floats, booleans or text, or a table's lists of integers or text"
            }
            Self::Truth => "a 2-D array of integers, with a row for each query",
        }
    }

    /// The array meant when several fit and none is named.
    pub(super) fn is_default(self, name: &str) -> bool {
        let names: &[&str] = match self {
            Self::Embeddings => &[],
            Self::Column => &ID_NAMES,
            Self::Truth => &["neighbors"],
        };
        names.iter().any(|default| default.eq_ignore_ascii_case(name))
    }

    fn flag(self) -> Flag {
        match self {
            Self::Embeddings => DATASET,
            Self::Column => IDS,
            Self::Truth => TRUTH,
        }
    }

    /// Says why `entry` cannot serve, if it cannot.
    pub(super) fn check(self, file: &str, entry: Entry) -> Choice<Entry> {
        // `np.array([])` is how an empty shard is often saved.
        if self.fits(&entry) || self.fits_as_bits(&entry) || entry.shape == [0] {
            return Choice::Found(entry);
        }
        let fault = match entry.shape.len() {
            _ if !self.fits_type(&entry.scalar) => format!("has the dtype {}", entry.scalar),
            rank => format!("is {rank}-D"),
        };
        let message = format!("{file}: {entry} {fault}; save it as {}", self.needs());
        let unreadable = matches!(entry.scalar, Scalar::Other(_));
        Choice::Absent(if unreadable { EcpError::Unsupported(message) } else { EcpError::InvalidInput(message) })
    }
}

/// Finds the array called `name`, or with an empty name the only one that fits `role`.
///
/// `.` and `/` are the same in a name, unless that is ambiguous. A file's one unnamed array answers to any name.
pub(super) fn choose(container: &dyn Container, name: &str, role: Role) -> Result<Choice<Entry>> {
    let file = container.name();
    if let Some(entry) = (!name.is_empty()).then(|| container.find(name)).flatten() {
        return Ok(role.check(file, entry));
    }
    let mut entries = container.entries()?;
    entries.sort_by_key(|entry| !role.fits(entry));
    let matching = |test: &dyn Fn(&Entry) -> bool| entries.iter().filter(|entry| test(entry)).collect::<Vec<_>>();
    let dotted = |name: &str| name.trim_matches('/').replace('/', ".");
    let wanted = dotted(name);
    let (best, rest) = if wanted.is_empty() {
        (
            matching(&|entry| role.fits(entry) && role.is_default(&entry.name)),
            matching(&|entry| role.fits(entry) && !entry.alias),
        )
    } else {
        (matching(&|entry| entry.name == name), matching(&|entry| dotted(&entry.name) == wanted))
    };
    // Booleans beside a vector for each token are its mask.
    let has_tokens = entries.iter().any(|entry| entry.shape.len() > 2 && entry.scalar.embedding().is_some());
    let bits = matching(&|entry| wanted.is_empty() && !has_tokens && role.fits_as_bits(entry) && !entry.alias);
    let found = [best, rest, bits].into_iter().find(|found| !found.is_empty()).unwrap_or_default();
    match (&found[..], &entries[..]) {
        ([entry], _) => Ok(role.check(file, (*entry).clone())),
        ([], [only]) if wanted.is_empty() || only.name.is_empty() => Ok(role.check(file, only.clone())),
        ([], _) if wanted.is_empty() => {
            let (needs, holds) = (role.needs(), listing(&entries));
            Ok(Choice::Absent(invalid!("{file}: needs {needs}, but holds {holds}")))
        }
        ([], _) => {
            let inside = matching(&|entry| dotted(&entry.name).starts_with(&format!("{wanted}.")));
            Ok(Choice::Absent(EcpError::NotFound(if inside.is_empty() {
                format!("{file}: has no array named {name:?}; it holds {}", listing(&entries))
            } else {
                format!("{file}: {name:?} is a group, not an array; it holds {}", listing(&inside))
            })))
        }
        _ => Err(invalid!("{file}: several arrays could be meant; name one with {}: {}", role.flag(), listing(&found))),
    }
}

/// Fails unless rows of `dim` values can be indexed.
pub(super) fn check_dim(name: &str, dim: usize) -> Result<()> {
    match dim {
        0 => Err(invalid!("{name}: the rows are empty; a vector needs at least one dimension")),
        1..=MAX_DIM => Ok(()),
        _ => Err(EcpError::Unsupported(format!(
            "{name}: rows have {dim} dimensions, and the limit is {MAX_DIM}; if the vectors are its columns, transpose it"
        ))),
    }
}

/// How messages name an array that lies in so many `files`, given the first.
pub(super) fn label(file: &str, array: &str, files: usize) -> String {
    let first = if array.is_empty() { file.to_owned() } else { format!("{file} ({array})") };
    if files > 1 { format!("{first} and {} more files", files - 1) } else { first }
}
