//! Decompresses gzip, brotli and old LZ4 pages. The crate would decode all of one before it compared the size with the
//! header's.

use std::io::Read;

use brotli_decompressor::Decompressor;
use flate2::bufread::MultiGzDecoder;
use lz4_flex::frame::FrameDecoder;
use parquet::basic::Compression;
use parquet::column::page::Page;

/// Brotli's decoder copies its input, this many bytes at a time.
const BROTLI_BUFFER: usize = 1 << 16;

/// Whether pages are to be taken from the crate as they are stored, and given to [`inflate`].
pub(super) fn is_inflated_here(compression: Compression) -> bool {
    matches!(compression, Compression::GZIP(_) | Compression::BROTLI(_) | Compression::LZ4)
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
            Compression::LZ4 => fill_from_lz4(stored, values)?,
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

/// Writers have stored three things under this codec: Hadoop's blocks, an LZ4 frame, and one bare block.
fn fill_from_lz4(stored: &[u8], out: &mut [u8]) -> Option<()> {
    fill_from_hadoop(stored, out)
        .or_else(|| fill(FrameDecoder::new(stored), out))
        .or_else(|| fill_from_block(stored, out))
}

/// Each block follows its plain and its stored size, which are big-endian.
fn fill_from_hadoop(mut stored: &[u8], mut out: &mut [u8]) -> Option<()> {
    while !stored.is_empty() {
        let mut size = || Some(u32::from_be_bytes(stored.split_off(..4)?.try_into().ok()?) as usize);
        let (plain_bytes, stored_bytes) = (size()?, size()?);
        fill_from_block(stored.split_off(..stored_bytes)?, out.split_off_mut(..plain_bytes)?)?;
    }
    out.is_empty().then_some(())
}

fn fill_from_block(block: &[u8], out: &mut [u8]) -> Option<()> {
    (lz4_flex::block::decompress_into(block, out).ok()? == out.len()).then_some(())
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

    #[test]
    fn each_form_of_lz4_fills_a_page_of_its_size_and_no_other() {
        let plain: Vec<u8> = (0..1000).map(|at| (at % 37) as u8).collect();
        let mut hadoop = Vec::new();
        for part in plain.chunks(300) {
            let block = lz4_flex::block::compress(part);
            hadoop.extend([part.len(), block.len()].iter().flat_map(|size| (*size as u32).to_be_bytes()));
            hadoop.extend(block);
        }
        let mut frame = lz4_flex::frame::FrameEncoder::new(Vec::new());
        std::io::Write::write_all(&mut frame, &plain).unwrap();

        for stored in [hadoop, frame.finish().unwrap(), lz4_flex::block::compress(&plain)] {
            let mut page = vec![0; plain.len()];
            assert_eq!((fill_from_lz4(&stored, &mut page), &page), (Some(()), &plain));
            assert_eq!(fill_from_lz4(&stored[..stored.len() / 2], &mut page), None);
            for size in [1, 900, 999, 1001] {
                assert_eq!(fill_from_lz4(&stored, &mut vec![0; size]), None);
            }
        }
    }
}
