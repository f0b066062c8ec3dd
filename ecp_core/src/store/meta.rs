//! The caller's own keys and values, among which `model` keeps one model's rows from meeting another's.

use std::fmt::Display;

use super::manifest::Manifest;
use crate::error::{Result, invalid};
use crate::flags::{META, METRIC};
use crate::source::MODEL_KEY;

impl Manifest {
    /// Stores a value that `from` gives. Any key but the model's can be given a new one.
    pub(crate) fn set_meta(&mut self, key: &str, value: &str, from: impl Display) -> Result<()> {
        let value = if key == MODEL_KEY { value.trim() } else { value };
        match key {
            "" => return Err(invalid!("{META} has an empty key; name each value")),
            // An export names the index's metric under this key.
            "metric" => return Err(invalid!("{META} cannot set the metric; use {METRIC}, or another key")),
            MODEL_KEY if value.is_empty() => return Err(invalid!("{META} gives the model no name; give one")),
            MODEL_KEY => self.require_model(value, from)?,
            _ => {}
        }
        self.meta.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    pub(super) fn require_model(&self, model: &str, from: impl Display) -> Result<()> {
        match self.meta.get(MODEL_KEY).filter(|own| *own != model) {
            None => Ok(()),
            Some(own) => Err(invalid!(
                "{from}: names the model {model:?}, but the index is of {own:?}; embed with the index's model, or build another index"
            )),
        }
    }
}
