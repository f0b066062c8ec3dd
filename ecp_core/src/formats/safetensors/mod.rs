//! safetensors: a JSON header that places each tensor, and the index that spreads a model over several such files.

mod read;
mod write;

use self::read::{Safetensors, ShardedModel};
use super::spec::{Probe, Spec};

pub(super) const SAFETENSORS: Spec = Spec {
    name: "safetensors",
    extensions: &["safetensors"],
    recognise: |probe| has_header(&probe.head) || is_index(probe),
    open: Ok(|probe| match is_index(&probe) {
        true => Ok(Box::new(ShardedModel::parse(&probe.input, probe.path)?)),
        false => Ok(Box::new(Safetensors::parse(&probe.input)?)),
    }),
    writer: Some((&["safetensors"], Ok(&write::WRITER))),
};

/// The high half of a header's length is zero, where a `*bin` file has its dimension.
fn has_header(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, 0, 0, 0, 0, b'{', b'"' | b'}' | b' ' | b'\n', ..])
}

fn is_index(probe: &Probe<'_>) -> bool {
    let start = probe.opening_text();
    start.starts_with('{') && (start.contains("\"weight_map\"") || probe.input.name().ends_with(".index.json"))
}
