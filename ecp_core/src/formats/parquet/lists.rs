//! Reads a Parquet list column as a matrix, page by page, so that threads share a row group of any size.
//!
//! Page headers count values, not rows. Where a row group has just the values that its rows should, each page's first
//! row is worked out from those counts, and checked when the page is decoded. Any other group is decoded once to count.
//! A row's number is therefore sure only once the earlier pages of its group have been checked too, which
//! [`Array::verify`] sees to for a reader of only some rows.
//!
//! The pages are decoded here too, rather than by the crate's column reader: `page.rs` has the figures.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parquet::basic::Encoding::{BYTE_STREAM_SPLIT, DELTA_BINARY_PACKED, DELTA_BYTE_ARRAY};
use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::file::Parquet;
use super::page::{DataPage, PageValues, Segment, stored_size};
use super::source::PageSource;
use crate::error::{EcpError, Result, invalid};
use crate::formats::array::lists::SAMPLED_LISTS;
use crate::formats::array::{Array, BadRow, Chunking, Entry, PIECE, ReadCost};
use crate::formats::file::past_limit;
use crate::formats::votes::commonest;

/// The most values in a page.
const MAX_LEVELS: usize = 1 << 28;

/// Where a page lies, header and all.
#[derive(Clone, Copy)]
struct PageExtent {
    at: u64,
    len: u64,
    compression: Compression,
}

struct PageInfo {
    extent: PageExtent,
    dictionary: Option<PageExtent>,
    levels: usize,
    /// The rows that begin in the page.
    rows: Range<usize>,
    /// Whether the page begins with a row, rather than with the rest of one.
    starts_row: bool,
    /// The position of the first page of its row group.
    group_start: usize,
    /// Whether `rows` has as many rows as decoding found.
    is_counted: AtomicBool,
}

pub(super) struct Lists {
    source: PageSource,
    column: ColumnDescPtr,
    pages: Vec<PageInfo>,
    ends: Arc<[usize]>,
    dim: usize,
    size: usize,
    scratch: usize,
}

/// What has been read of one row.
#[derive(Default)]
struct RowSoFar {
    levels: usize,
    /// The lowest definition level, if it is not the full one.
    missing: Option<u32>,
}

impl Lists {
    fn empty(file: &Parquet, column: usize, dim: usize, size: usize) -> Self {
        let column = file.footer.file_metadata().schema_descr().column(column);
        Self { source: file.source.clone(), column, pages: Vec::new(), ends: Arc::new([]), dim, size, scratch: 0 }
    }

    /// The length of a column's lists: the one that the footer's counts show, or else the commonest among the first.
    pub(super) fn usual_length(file: &Parquet, column: usize) -> usize {
        let mut lengths = file
            .chunks(column)
            .map(|(chunk, rows)| (chunk.num_values() as usize / rows, chunk.num_values() as usize % rows));
        if let Some((length @ 2.., 0)) = lengths.next()
            && lengths.all(|other| other == (length, 0))
        {
            return length;
        }
        let (mut lists, mut lengths) = (Self::empty(file, column, 1, 1), Vec::new());
        let holds_items = lists.column.repeated_ancestor_def_level() as u32;
        // A page that does not decode is reported when it is read.
        for (chunk, _) in file.chunks(column) {
            for page in lists.locate_pages(chunk).unwrap_or_default() {
                let Ok(page) = lists.data_page(&page) else { return 1 };
                page.segments(&lists.column, |Segment { starts_row, levels, definition, .. }| {
                    match lengths.last_mut() {
                        Some(length) if !starts_row => *length += levels,
                        _ => lengths.extend((definition >= holds_items).then_some(levels)),
                    }
                    Some(lengths.len() < SAMPLED_LISTS)
                });
                if lengths.len() >= SAMPLED_LISTS {
                    return commonest(lengths).unwrap_or(1);
                }
            }
        }
        commonest(lengths).unwrap_or(1)
    }

    pub(super) fn open(file: &Parquet, entry: &Entry) -> Result<Self> {
        let (mut lists, mut row) = (Self::empty(file, entry.key, entry.width().max(1), entry.scalar.size()), 0);
        for (chunk, rows) in file.chunks_ahead(entry.key, 0) {
            let (mut pages, first, mut level) = (lists.locate_pages(chunk)?, row, 0);
            let regular = Some(pages.iter().map(|page| page.levels).sum()) == rows.checked_mul(lists.dim);
            for page in &mut pages {
                let (begun, starts_row) = match regular {
                    true => (first + (level + page.levels).div_ceil(lists.dim) - row, level % lists.dim == 0),
                    false => lists.data_page(page)?.count_rows().ok_or_else(|| lists.bad_page())?,
                };
                (page.rows, page.starts_row, page.is_counted) = (row..row + begun, starts_row, (!regular).into());
                (row, level) = (row + begun, level + page.levels);
            }
            if row - first != rows || !pages[0].starts_row {
                return Err(file
                    .source
                    .input
                    .damaged(format_args!("a row group should have {rows} rows, but has {}", row - first)));
            }
            lists.pages.extend(pages);
        }
        // A batch that ends after the last row to begin in a page decodes the next page too only if that row spills over.
        lists.ends = lists.pages.iter().filter(|page| !page.rows.is_empty()).map(|page| page.rows.end).collect();
        Ok(lists)
    }

    /// Finds the data pages of one row group from their headers, and allows for their size in `scratch`.
    fn locate_pages(&mut self, chunk: &ColumnChunkMetaData) -> Result<Vec<PageInfo>> {
        let (source, mut pages, mut dictionary) = (&self.source, Vec::new(), None);
        let (mut reader, mut dictionary_bytes) = (source.pages(chunk)?, 0);
        let (start, len) = chunk.byte_range();
        let simple = chunk.column_type() != Physical::BOOLEAN
            && chunk
                .encodings()
                .all(|encoding| !matches!(encoding, BYTE_STREAM_SPLIT | DELTA_BINARY_PACKED | DELTA_BYTE_ARRAY));
        while let Some(page) = reader.peek_next_page().map_err(|cause| source.failure(cause))? {
            let (at, [plain, stored]) = reader.peeked()?;
            reader.skip_next_page().map_err(|cause| source.failure(cause))?;
            let extent = PageExtent { at, len: (start + len).saturating_sub(at), compression: chunk.compression() };
            let all = chunk.uncompressed_size().max(0) as usize;
            let levels = page.num_levels.unwrap_or(0);
            if plain > all || stored as u64 > extent.len {
                return Err(self.bad_page());
            } else if levels > MAX_LEVELS {
                return Err(past_limit(source.input.name(), format_args!("a page holds {levels} values"), MAX_LEVELS));
            } else if page.is_dict {
                (dictionary, dictionary_bytes) = (Some(extent), stored + 2 * plain);
            } else if levels > 0 {
                let simplified = if simple { 0 } else { 2 * levels * stored_size(&self.column) };
                self.scratch = self.scratch.max(dictionary_bytes + stored + plain + simplified + PIECE);
                let (group_start, is_counted) = (self.pages.len(), false.into());
                pages.push(PageInfo {
                    extent,
                    dictionary,
                    levels,
                    rows: 0..0,
                    starts_row: true,
                    group_start,
                    is_counted,
                });
            }
        }
        Ok(pages)
    }

    fn fetch(&self, PageExtent { at, len, compression }: PageExtent) -> Result<Page> {
        let chunk = ColumnChunkMetaData::builder(self.column.clone()).set_compression(compression);
        // Its size was compared with the footer's when the page was located.
        let chunk = chunk.set_total_uncompressed_size(i64::MAX);
        let chunk = chunk.set_data_page_offset(at as i64).set_total_compressed_size(len as i64).build();
        let failed = |cause| self.source.failure(cause);
        self.source.pages(&chunk.map_err(failed)?)?.get_next_page().map_err(failed)?.ok_or_else(|| self.bad_page())
    }

    fn data_page(&self, info: &PageInfo) -> Result<DataPage> {
        DataPage::new(&self.fetch(info.extent)?, &self.column)
            .filter(|page| page.levels == info.levels)
            .ok_or_else(|| self.bad_page())
    }

    /// The page, unless its rows are not those that the counts of values implied.
    fn counted_page(&self, info: &PageInfo) -> Result<DataPage> {
        let page = self.data_page(info)?;
        if page.count_rows().ok_or_else(|| self.bad_page())? != (info.rows.len(), info.starts_row) {
            return Err(self.misplaced(info, &page));
        }
        info.is_counted.store(true, Ordering::Relaxed);
        Ok(page)
    }

    fn dictionary(&self, extent: Option<PageExtent>) -> Result<Vec<u8>> {
        let page = self.fetch(extent.ok_or_else(|| self.bad_page())?)?;
        let stored = stored_size(&self.column);
        let mut table = vec![0; (page.num_values() as usize).min(page.buffer().len() / stored) * self.size];
        PageValues::Plain(page.buffer(), stored).copy(self.size, &mut table).ok_or_else(|| self.bad_page())?;
        Ok(table)
    }

    fn bad_page(&self) -> EcpError {
        self.source.bad_page(&self.column)
    }

    /// Why `row` holds no vector, if it does not.
    fn fault(&self, row: &RowSoFar) -> Option<String> {
        let holds_items = self.column.repeated_ancestor_def_level() as u32;
        match row.missing {
            Some(level) if level >= holds_items => Some("holds a null value".into()),
            Some(level) if level + 1 == holds_items => Some("is an empty list".into()),
            Some(_) => Some("is null".into()),
            None => (row.levels != self.dim).then(|| format!("has length {}, not {}", row.levels, self.dim)),
        }
    }

    /// The error for a page whose rows are not those that the counts of values implied.
    fn misplaced(&self, info: &PageInfo, page: &DataPage) -> EcpError {
        let mut row = info.rows.start;
        page.segments(&self.column, |segment| {
            row += usize::from(segment.starts_row && segment.levels == self.dim);
            Some(!segment.starts_row || segment.levels == self.dim)
        });
        let (name, dim) = (self.source.input.name(), self.dim);
        invalid!(
            "{name}: from about row {row}, lists have lengths on both sides of {dim}, and cannot be skipped; fix or remove them"
        )
    }
}

impl Array for Lists {
    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        let (row_bytes, full) = (self.dim * self.size, self.column.max_def_level() as u32);
        let (mut dictionary, mut dictionary_at, mut open) = (Vec::new(), None, None::<(usize, RowSoFar)>);
        let mut close = |open: Option<(usize, RowSoFar)>, out: &mut [u8]| {
            if let Some((row, reason)) = open.and_then(|(number, row)| Some((number, self.fault(&row)?))) {
                out[(row - rows.start) * row_bytes..][..row_bytes].fill(0);
                bad.push(BadRow { row, reason });
            }
        };
        let first = self.pages.partition_point(|page| page.rows.end <= rows.start);
        for info in
            self.pages[first..].iter().take_while(|page| page.rows.start < rows.end + usize::from(!page.starts_row))
        {
            let mut page = self.counted_page(info)?;
            page.simplify(&self.column).map_err(|cause| self.source.failure(cause))?;
            if page.uses_dictionary()
                && (dictionary_at.is_none() || dictionary_at != info.dictionary.map(|extent| extent.at))
            {
                (dictionary, dictionary_at) =
                    (self.dictionary(info.dictionary)?, info.dictionary.map(|extent| extent.at));
            }
            let (mut values, mut next) =
                (page.values(&self.column, &dictionary).ok_or_else(|| self.bad_page())?, info.rows.start);
            let decoded = page.segments(&self.column, |segment| {
                if segment.starts_row {
                    close(std::mem::replace(&mut open, rows.contains(&next).then(|| (next, RowSoFar::default()))), out);
                    next += 1;
                }
                let Some((number, row)) = &mut open else {
                    return values.skip(segment.present).map(|()| next <= rows.end);
                };
                let at = (*number - rows.start) * row_bytes + row.levels * self.size;
                row.levels += segment.levels;
                row.missing = row.missing.or((segment.definition < full).then_some(segment.definition));
                match row.missing {
                    None if row.levels <= self.dim => {
                        values.copy(self.size, &mut out[at..at + segment.levels * self.size])
                    }
                    _ => values.skip(segment.present),
                }
                .map(|()| true)
            });
            decoded.ok_or_else(|| self.bad_page())?;
        }
        close(open, out);
        Ok(())
    }

    fn verify(&self, row: usize) -> Result<()> {
        let at = self.pages.partition_point(|page| page.rows.end <= row);
        let earlier = self.pages.get(at).map_or(&[][..], |page| &self.pages[page.group_start..at]);
        let mut unseen = earlier.iter().filter(|page| !page.is_counted.load(Ordering::Relaxed));
        unseen.try_for_each(|page| self.counted_page(page).map(drop))
    }

    fn expect(&self, rows: Range<usize>) {
        let pages = &self.pages[self.pages.partition_point(|page| page.rows.end <= rows.start)..];
        let mut wanted: Vec<Range<u64>> = Vec::new();
        for (at, page) in pages.iter().enumerate().take_while(|(_, page)| page.rows.start < rows.end) {
            // An extent reaches to the end of its row group's column, so a page ends where the next one there starts.
            let (PageExtent { at: start, len, .. }, next) = (page.extent, pages.get(at + 1).map(|next| next.extent.at));
            let end = next.filter(|next| *next > start).unwrap_or(u64::MAX).min(start + len);
            let is_first = |_: &PageExtent| {
                self.pages
                    .get((self.pages.len() - pages.len() + at).wrapping_sub(1))
                    .is_none_or(|before| before.extent.at + before.extent.len <= start)
            };
            let start = page.dictionary.filter(is_first).map_or(start, |dictionary| dictionary.at);
            match wanted.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => wanted.push(start..end),
            }
        }
        wanted.into_iter().for_each(|range| self.source.input.expect(range));
    }

    fn access(&self) -> ReadCost {
        ReadCost {
            sequential: false,
            resident: self.pages.capacity() * (size_of::<PageInfo>() + 8),
            scratch: self.scratch,
        }
    }

    fn chunking(&self) -> Chunking {
        Chunking::Pages(self.ends.clone())
    }
}
