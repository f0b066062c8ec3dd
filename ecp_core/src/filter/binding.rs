//! What a saved cursor remembers of its filter. The digests are stored, so their recipe must not change.

use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::expression::{Expression, Filter, Join};
use crate::error::{Result, invalid};
use crate::id::Id;

/// The most excluded ids whose hashes are saved. They take under 3 kB, however long the list is.
const SAVED_HASHES: usize = 256;

/// Tells one filter from another, in a bounded number of bytes that spell out none of its values.
#[derive(Serialize, Deserialize)]
pub(crate) struct Binding {
    /// Of everything but the ids that the whole filter excludes.
    digest: String,
    /// How many those are.
    excluded: usize,
    /// Their hashes, in order. Only the first are saved, which are a random sample of a long list.
    #[serde(serialize_with = "first_hashes")]
    hashes: Vec<u32>,
}

fn first_hashes<S: Serializer>(hashes: &[u32], serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq(hashes.iter().take(SAVED_HASHES))
}

impl Binding {
    pub(crate) fn of(filter: Option<&Filter>) -> Self {
        let (mut bound, mut excluded) = (Vec::new(), Vec::new());
        for part in filter.into_iter().flat_map(|filter| filter.chain(Join::All, Filter::unprepared)) {
            if let Expression::Not(inner) = part.expression()
                && let Expression::Only(ids) = inner.unprepared().expression()
            {
                excluded.extend(ids.iter().map(of_id));
            } else if let Expression::Not(inner) = part.expression()
                && let Expression::Listed(list) = inner.unprepared().expression()
            {
                excluded.append(&mut list.hashes(of_id));
            } else {
                bound.push(digest(part));
            }
        }
        let hashes: Vec<u32> =
            distinct(excluded).iter().map(|hash| (hash >> (u128::BITS - u32::BITS)) as u32).collect();
        Self { digest: format!("{:032x}", of_set("and", bound)), excluded: hashes.len(), hashes }
    }

    /// Refuses to carry on under the filter of `next`, unless that is this one with perhaps more ids excluded.
    pub(crate) fn require(&self, next: &Self) -> Result<()> {
        let none = Self::of(None).digest;
        let cause = if self.digest == next.digest {
            if next.excluded >= self.excluded && self.hashes.iter().all(|hash| next.hashes.binary_search(hash).is_ok())
            {
                return Ok(());
            }
            "the cursor was saved with ids excluded that now are not; exclude them again"
        } else if self.digest == none {
            "the cursor was made with no filter, and now there is one; leave the filter out"
        } else if next.digest == none {
            "the cursor was made under a filter, and now there is none; give the same conditions and `only` ids again"
        } else {
            "the cursor was made under another filter; give the same conditions and `only` ids again"
        };
        Err(invalid!("{cause}, or start a new cursor"))
    }
}

/// Depends on neither the order nor the grouping of lists and chains, nor on what was prepared.
fn digest(filter: &Filter) -> u128 {
    match filter.expression() {
        Expression::Condition(condition) => {
            let operands = condition.operands.iter().map(|operand| xxh3_128(operand.spelling().as_bytes()));
            of_set(&format!("{}:{}:{}", condition.operator(), condition.name.len(), condition.name), operands.collect())
        }
        Expression::Only(ids) => of_set("only", ids.iter().map(of_id).collect()),
        Expression::Listed(list) => of_set("only", list.hashes(of_id)),
        Expression::Join(join, _) => {
            let parts = filter.chain(*join, Filter::unprepared).map(digest).collect();
            of_set(if *join == Join::All { "and" } else { "or" }, parts)
        }
        Expression::Under(node) => of_set("under", vec![u128::from(*node)]),
        Expression::Not(inner) => of_set("not", vec![digest(inner)]),
        Expression::Prepared(inner, ..) => digest(inner),
        Expression::Predicate(_) | Expression::TooLarge => of_set("predicate", Vec::new()),
    }
}

/// A number and the text that spells it name the same row.
fn of_id(id: &Id) -> u128 {
    xxh3_128(id.to_string().as_bytes())
}

fn distinct(mut members: Vec<u128>) -> Vec<u128> {
    members.sort_unstable();
    members.dedup();
    members
}

fn of_set(label: &str, members: Vec<u128>) -> u128 {
    let mut hasher = Xxh3::new();
    hasher.update(label.as_bytes());
    distinct(members).iter().for_each(|member| hasher.update(&member.to_le_bytes()));
    hasher.digest128()
}
