//! Finds the attributes that a caller names, to return them or to group by one.

use super::options::SearchOptions;
use crate::error::{Result, invalid};
use crate::stopping::Grouping;
use crate::store::Manifest;

/// Among the names of fields, every attribute that is not otherwise named.
pub(crate) const ALL_FIELDS: &str = "*";

/// The places of the attributes `names`, in that order.
pub(super) fn places_of(manifest: &Manifest, names: &[String]) -> Result<Vec<usize>> {
    let mut places = Vec::with_capacity(names.len());
    for name in names {
        if name == ALL_FIELDS {
            let is_named = |place: &usize| {
                let own = &manifest.attributes[*place].name;
                places.contains(place) || (own != ALL_FIELDS && names.contains(own))
            };
            let rest: Vec<usize> = (0..manifest.attributes.len()).filter(|place| !is_named(place)).collect();
            places.extend(rest);
        } else {
            places.push(manifest.attribute(name)?);
        }
    }
    Ok(places)
}

impl SearchOptions {
    /// The places of the attributes that hits come with, and how the hits are grouped.
    pub(crate) fn resolve(&self, manifest: &Manifest) -> Result<(Vec<usize>, Option<Grouping>)> {
        let mut places = places_of(manifest, &self.fields)?;
        let Some(name) = &self.group_by else { return Ok((places, None)) };
        let attribute = manifest.attribute(name)?;
        if let Some(kind) = manifest.attributes[attribute].kind.filter(|kind| kind.item().is_some()) {
            return Err(invalid!(
                "{name:?} is of type {kind}, so a row could be in several groups; group by an attribute with one value"
            ));
        }
        if !places.contains(&attribute) {
            places.push(attribute);
        }
        Ok((places, Some(Grouping { attribute, per_group: self.per_group.unwrap_or(1) })))
    }
}
