//! Renames the codecs of an array's metadata, those of numcodecs among them, to the ones that decode them here.

use serde_json::{Value as Json, json};

use super::decoder::Decoder;
use crate::formats::scalar::Scalar;

/// Rewrites a list of codecs, or v2's one compressor, as ones that zarrs can decode with. The rest are left to be refused.
pub(super) fn translate(codecs: &mut Json) {
    let Some(codecs) = codecs.as_array_mut() else { return translate_one(codecs) };
    // These round values on their way in, and leave nothing to undo.
    codecs.retain(|codec| !(["bitround", "quantize"].contains(&name_of(codec)) && keeps_type(codec)));
    codecs.iter_mut().for_each(translate_one);
}

fn name_of(codec: &Json) -> &str {
    codec["id"].as_str().or(codec["name"].as_str()).unwrap_or_default().trim_start_matches("numcodecs.")
}

fn keeps_type(codec: &Json) -> bool {
    let options = codec.get("configuration").unwrap_or(codec);
    options["astype"].is_null() || options["astype"] == options["dtype"]
}

fn translate_one(codec: &mut Json) {
    codec.pointer_mut("/configuration/codecs").into_iter().for_each(translate);
    let name = match (name_of(codec), Scalar::from_numpy(codec["dtype"].as_str().unwrap_or_default())) {
        // Bytes of any length are laid out as text is.
        ("vlen-bytes", _) => "vlen-utf8",
        ("delta", (Scalar::Int(size) | Scalar::UInt(size), false)) if keeps_type(codec) => {
            Decoder::Delta(size).register()
        }
        // The options of a compressor matter only to its writer.
        (name, _) => match name.parse() {
            Ok(compressor) => Decoder::Compressed(compressor).register(),
            Err(_) => return,
        },
    };
    *codec = if codec["id"].is_string() { json!({"id": name}) } else { json!({"name": name, "configuration": {}}) };
}
