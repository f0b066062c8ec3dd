//! Judges from a file's first records which of its fields hold vectors, and chooses one.

use std::collections::BTreeMap;

use super::vector::{self, CUT_SHORT, Spelling};
use crate::error::{EcpError, Result, invalid};
use crate::flags::DATASET;
use crate::formats::choice::listing;

/// The records that show a file's layout: enough to outvote some bad ones, and few enough to cost nothing.
pub(super) const SAMPLE_RECORDS: usize = 64;
/// The values of embeddings lie in this range or are zero. Only a quarter of random bytes do, read as floats.
const USUAL_VALUES: std::ops::Range<f32> = 1e-12..1e6;
/// With fewer values than this, a hash can pass for base64 of a vector.
const SURE_BASE64_VALUES: usize = 4;

/// What a file is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose<'n> {
    /// The vectors of this name, or with an empty name the only ones.
    Vectors(&'n str),
    /// Ids and attributes.
    Columns,
    /// Only names, shapes and types.
    Listing,
}

/// How surely a field holds the vectors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// Only if it is named.
    Doubtful,
    /// Lists that differ in length.
    Uneven,
    /// They may as well be an attribute.
    Integers,
    Floats,
}

#[derive(Debug, Clone)]
pub(super) struct Candidate {
    pub(super) name: String,
    pub(super) dim: usize,
    pub(super) rank: Rank,
}

/// What the values of one field have shown.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// How many vectors have each length. Those that are broken count under zero.
    lengths: BTreeMap<usize, usize>,
    others: usize,
    fractions: bool,
}

impl Tally {
    pub(super) fn add(&mut self, text: &str) {
        let mut values = Vec::new();
        match vector::parse(text, &mut values) {
            Ok(Spelling::Base64) => {
                let is_usual = |value: &f32| *value == 0.0 || USUAL_VALUES.contains(&value.abs());
                if 8 * values.iter().filter(|value| !is_usual(value)).count() > values.len() {
                    return self.others += 1;
                }
                self.fractions |= values.len() >= SURE_BASE64_VALUES;
            }
            // Accountants put a negative number in round brackets.
            Ok(_) if text.starts_with('[') || values.len() > 1 => self.fractions |= text.contains('.'),
            Err(fault) if fault == CUT_SHORT && values.len() > 1 || vector::starts_like_one(text) => {
                self.fractions |= text.contains('.');
                values.clear();
            }
            Err(fault) if fault == vector::NO_VECTOR || text.trim() == "[]" => return,
            _ => return self.others += 1,
        }
        *self.lengths.entry(values.len()).or_default() += 1;
    }

    pub(super) fn candidate(&self, name: &str) -> Option<Candidate> {
        let whole = || self.lengths.iter().filter(|(len, _)| **len > 0);
        let (dim, count) = whole().max_by_key(|(_, count)| **count).map_or((0, 0), |(len, count)| (*len, *count));
        let all: usize = self.lengths.values().sum();
        let rank = match self.fractions {
            _ if all < self.others => Rank::Doubtful,
            _ if 2 * count < whole().map(|(_, count)| count).sum() => Rank::Uneven,
            true => Rank::Floats,
            false => Rank::Integers,
        };
        (all > 0).then(|| Candidate { name: name.into(), dim, rank })
    }
}

/// The positions of the candidates that could be meant if none is named.
pub(super) fn likeliest(candidates: &[Candidate]) -> Vec<usize> {
    let best = candidates.iter().map(|candidate| candidate.rank).max().filter(|rank| *rank > Rank::Doubtful);
    (0..candidates.len()).filter(|at| Some(candidates[*at].rank) == best).collect()
}

/// The position of the candidate that `purpose` means, if it means one and there is any.
pub(super) fn choose(file: &str, candidates: &[Candidate], purpose: Purpose<'_>) -> Result<Option<usize>> {
    let likeliest = likeliest(candidates);
    let names = || listing(&likeliest.iter().map(|at| format!("{:?}", candidates[*at].name)).collect::<Vec<_>>());
    let named = |is: &dyn Fn(&str) -> bool| candidates.iter().position(|candidate| is(&candidate.name));
    match (purpose, &likeliest[..]) {
        (Purpose::Columns, _) => Ok(None),
        (Purpose::Listing, _) | (Purpose::Vectors(""), [] | [_]) => Ok(likeliest.first().copied()),
        (Purpose::Vectors(""), _) => {
            Err(invalid!("{file}: several fields could hold the vectors; name one with {DATASET}: {}", names()))
        }
        (Purpose::Vectors(name), _) => {
            let found = named(&|own| own == name).or_else(|| named(&|own| own.eq_ignore_ascii_case(name)));
            match (found, &likeliest[..]) {
                (Some(_), _) | (None, []) => Ok(found),
                (None, [only]) if candidates[*only].name.is_empty() => Ok(Some(*only)),
                _ => Err(EcpError::NotFound(format!("{file}: has no vectors named {name:?}; it holds {}", names()))),
            }
        }
    }
}
