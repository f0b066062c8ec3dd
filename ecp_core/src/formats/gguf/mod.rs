//! GGUF, versions 2 and 3: typed metadata, then a table of tensors, then their data.

mod ggml;
mod read;
mod write;

pub(crate) use self::read::ALIGNMENT_KEY;
use self::read::{Gguf, MAGIC};
use super::spec::Spec;

pub(super) const GGUF: Spec = Spec {
    name: "gguf",
    extensions: &["gguf"],
    recognise: |probe| probe.head.starts_with(&MAGIC) && !probe.is_text,
    open: Ok(|probe| Ok(Box::new(Gguf::parse(probe.input)?))),
    writer: Some((&["gguf"], Ok(&write::WRITER))),
};
