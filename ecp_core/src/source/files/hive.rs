//! The columns that the names of folders hold.

use std::path::Path;

use crate::formats::Format;

/// Whether files of this format have nulls of their own, and may lie in Hive's folders.
pub(in crate::source) fn is_table(format: Format) -> bool {
    matches!(format, Format::Parquet | Format::Arrow)
}

/// The keys and values that the folders above `path` are named for, as in Hive's `lang=en/part-0.parquet`.
pub(in crate::source) fn partitions(path: &Path) -> impl DoubleEndedIterator<Item = (String, String)> {
    let unescaped = |text: &str| {
        let mut pieces = text.split('%');
        let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
        for piece in pieces {
            match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
                Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
                None => bytes.extend(b"%".iter().chain(piece.as_bytes())),
            }
        }
        String::from_utf8(bytes).unwrap_or_else(|_| text.to_owned())
    };
    path.parent().into_iter().flatten().filter_map(move |folder| {
        let (key, value) = folder.to_str()?.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((unescaped(key), if value == "__HIVE_DEFAULT_PARTITION__" { String::new() } else { unescaped(value) }))
    })
}
