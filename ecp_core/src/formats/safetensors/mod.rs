//! safetensors: a JSON header that places each tensor, and the index that spreads a model over several such files.

mod read;
mod write;

use self::read::{Safetensors, ShardedModel};
use super::spec::{Candidate, Spec};

pub(super) const SAFETENSORS: Spec = Spec {
    name: "safetensors",
    extensions: &["safetensors"],
    recognise: |file| has_header(&file.head) || is_index(file),
    open: Ok(|file| match is_index(&file) {
        true => Ok(Box::new(ShardedModel::parse(&file.input, file.path)?)),
        false => Ok(Box::new(Safetensors::parse(&file.input)?)),
    }),
    writer: Some((&["safetensors"], Ok(&write::WRITER))),
};

/// The high half of a header's length is zero, where a `*bin` file has its dimension.
fn has_header(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, 0, 0, 0, 0, b'{', b'"' | b'}' | b' ' | b'\n', ..])
}

fn is_index(file: &Candidate<'_>) -> bool {
    let start = file.opening_text();
    start.starts_with('{') && (start.contains("\"weight_map\"") || file.input.name().ends_with(".index.json"))
}
