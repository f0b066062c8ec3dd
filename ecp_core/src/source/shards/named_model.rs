//! The embedding model that a file's metadata names.

use serde_json::Value;

use crate::error::{Result, invalid};
use crate::formats::{Container, Entry};

pub(crate) const MODEL_KEY: &str = "model";
/// Where pandas keeps a frame's `attrs` in a Parquet file, as JSON.
const PANDAS_KEY: &str = "PANDAS_ATTRS";

/// What the `model` key of the array, or else of its file, says.
pub(super) fn named_model(container: &dyn Container, entry: &Entry) -> Option<Box<str>> {
    let name = |value: &Value| value.as_str().map(str::trim).filter(|name| !name.is_empty()).map(Box::from);
    [container.details(entry).metadata, container.metadata()].iter().find_map(|metadata| {
        let of_pandas =
            || name(serde_json::from_str::<Value>(metadata.get(PANDAS_KEY)?.as_str()?).ok()?.get(MODEL_KEY)?);
        metadata.get(MODEL_KEY).and_then(name).or_else(of_pandas)
    })
}

/// The one model that these files name, with the first that does.
pub(super) fn agreed_model<'a>(
    mut named: impl Iterator<Item = (&'a str, String)>,
) -> Result<Option<(&'a str, String)>> {
    let Some((model, first)) = named.next() else { return Ok(None) };
    match named.find(|(other, _)| *other != model) {
        None => Ok(Some((model, first))),
        Some((other, file)) => Err(invalid!(
            "{file}: names the model {other:?}, but {first} names {model:?}; give only files from one model"
        )),
    }
}
