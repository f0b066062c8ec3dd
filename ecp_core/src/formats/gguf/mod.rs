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
    recognise: |file| file.head.starts_with(&MAGIC) && !file.is_text,
    open: Ok(|file| Ok(Box::new(Gguf::parse(file.input)?))),
    writer: Some((&["gguf"], Ok(&write::WRITER))),
};
