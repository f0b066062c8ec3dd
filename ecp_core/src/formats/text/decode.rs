//! Turns the bytes of a text file into UTF-8.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// `bytes` in the encoding that their byte-order mark names, or else as they are.
pub(crate) fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Whether [`decoded`] converts a file that starts with `head`, and so writes U+FFFD for what does not decode.
pub(crate) fn is_converted(head: &[u8]) -> bool {
    Encoding::for_bom(head).is_some_and(|(encoding, _)| encoding != UTF_8)
}

/// Whether `head`, the start of a file, is text.
/// In a file that is `named_as_text`, a value may hold any control character but zero.
pub(crate) fn looks_like_text(head: &[u8], named_as_text: bool) -> bool {
    let is_binary =
        |byte: &u8| *byte == 0 || (!named_as_text && *byte < 0x20 && !matches!(byte, 0x09..=0x0d | 0x1a | 0x1b));
    let mut text = Vec::new();
    decoded(head).read_to_end(&mut text).is_ok() && !text.iter().any(is_binary)
}
