//! Decompresses gzip and brotli pages. The crate would decode all of one before it compared the size with the header's.

use std::io::Read;

use brotli_decompressor::Decompressor;
use flate2::bufread::MultiGzDecoder;
use parquet::basic::Compression;
use parquet::column::page::Page;

/// Brotli's decoder copies its input, this many bytes at a time.
const BROTLI_BUFFER: usize = 1 << 16;

/// Whether pages are to be taken from the crate as they are stored, and given to [`inflate`].
pub(super) fn is_inflated_here(compression: Compression) -> bool {
    matches!(compression, Compression::GZIP(_) | Compression::BROTLI(_))
}

/// Decompresses a stored page, or returns `None` as soon as it is seen not to have `plain` bytes.
pub(super) fn inflate(mut page: Page, compression: Compression, plain: usize) -> Option<Page> {
    let (buffer, level_bytes) = match &mut page {
        Page::DataPageV2 { is_compressed: false, .. } => return Some(page),
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
        }
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
    };
    let (levels, stored) = buffer.split_at_checked(level_bytes)?;
    let mut bytes = vec![0; plain];
    let (level_room, values) = bytes.split_at_mut_checked(level_bytes)?;
    level_room.copy_from_slice(levels);
    // A page of nulls need not hold a stream.
    if !values.is_empty() {
        match compression {
            Compression::BROTLI(_) => fill(Decompressor::new(stored, BROTLI_BUFFER), values)?,
            _ => fill(MultiGzDecoder::new(stored), values)?,
        }
    }
    *buffer = bytes.into();
    Some(page)
}

/// Fails unless the stream has just as many bytes as `out`.
fn fill(mut stream: impl Read, out: &mut [u8]) -> Option<()> {
    stream.read_exact(out).ok()?;
    (stream.read(&mut [0]).ok()? == 0).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_must_end_with_its_page_and_is_not_read_on() {
        let mut page = [0; 3];
        assert_eq!((fill(&b"abc"[..], &mut page), &page), (Some(()), b"abc"));
        assert_eq!(fill(&b"ab"[..], &mut page), None);
        assert_eq!(fill(std::io::repeat(7), &mut page), None);
    }
}
