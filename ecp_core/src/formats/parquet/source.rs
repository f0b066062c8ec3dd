//! Gives the parquet crate a file to read, and takes from it only pages whose claims are sound.

use std::io::BufReader;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::claims::{MAX_DELTA_VALUES, can_expand, holds_its_values, is_delta_text};
use super::header::page_sizes;
use super::inflate::{inflate, is_inflated_here};
use crate::error::{EcpError, Result};
use crate::formats::file::{InputFile, InputStream, past_limit, read_error};

/// Only headers of pages are read as a stream, and most are this short.
const HEADER_BUFFER: usize = 256;

/// A Parquet file's bytes.
#[derive(Clone)]
pub(super) struct PageSource {
    pub(super) input: InputFile,
}

/// An [`InputFile`] as the crate's page reader sees it.
struct CrateInput {
    input: InputFile,
    /// Where the crate last began to read a header, which is how the offsets of pages are learned.
    last_header: AtomicU64,
}

impl Length for CrateInput {
    fn len(&self) -> u64 {
        self.input.len()
    }
}

impl ChunkReader for CrateInput {
    type T = BufReader<InputStream>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.last_header.store(start, Ordering::Relaxed);
        Ok(BufReader::with_capacity(HEADER_BUFFER, self.input.stream(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.input.vec_at(start, length as u64).map(Bytes::from).map_err(external)
    }
}

fn external(error: EcpError) -> ParquetError {
    ParquetError::External(error.into())
}

impl PageSource {
    pub(super) fn failure(&self, cause: ParquetError) -> EcpError {
        match cause {
            ParquetError::NYI(what) => {
                EcpError::Unsupported(format!("{}: {what}; save it with pyarrow's defaults", self.input.name()))
            }
            ParquetError::External(cause) => {
                match cause.downcast::<EcpError>().map_err(|cause| cause.downcast::<std::io::Error>()) {
                    Ok(error) => *error,
                    Err(Ok(cause)) => read_error(self.input.name(), *cause),
                    Err(Err(cause)) => self.input.damaged(cause),
                }
            }
            other => self.input.damaged(other),
        }
    }

    pub(super) fn bad_page(&self, column: &ColumnDescriptor) -> EcpError {
        self.input.damaged(format_args!("a page of the column {} does not decode", column.path()))
    }

    /// Starts to fetch the first headers of `chunk`, or all of it if it has at most `bytes`.
    pub(super) fn expect(&self, chunk: &ColumnChunkMetaData, bytes: u64) {
        let (first, data) = (chunk.dictionary_page_offset(), chunk.data_page_offset() as u64);
        let (start, len) = (first.map_or(data, |first| first as u64), chunk.compressed_size() as u64);
        let end = start.saturating_add(len);
        for (at, len) in
            if len <= bytes { [(start, len); 2] } else { [start, data].map(|at| (at, HEADER_BUFFER as u64)) }
        {
            self.input.expect(at..at.saturating_add(len).min(end));
        }
    }

    pub(super) fn pages(&self, chunk: &ColumnChunkMetaData) -> Result<Pages> {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        self.input.require(start as u64, chunk.compressed_size() as u64)?;
        // Offsets stay those of the file, and nothing is fetched ahead from another column.
        let input = self.input.window(0, start as u64 + chunk.compressed_size() as u64)?;
        let watched = Arc::new(CrateInput { input, last_header: AtomicU64::new(0) });
        let left_to_crate = Some(chunk.compression()).filter(|compression| !is_inflated_here(*compression));
        let shown = chunk.clone().into_builder().set_compression(left_to_crate.unwrap_or(Compression::UNCOMPRESSED));
        let reader = shown.build().and_then(|shown| SerializedPageReader::new(watched.clone(), &shown, 0, None));
        let reader = reader.map_err(|cause| self.failure(cause))?;
        Ok(Pages {
            source: self.clone(),
            watched,
            reader,
            column: chunk.column_descr_ptr(),
            compression: chunk.compression(),
            chunk_bytes: chunk.uncompressed_size().max(0) as usize,
        })
    }
}

/// The pages of one column in one row group.
pub(super) struct Pages {
    source: PageSource,
    watched: Arc<CrateInput>,
    reader: SerializedPageReader<CrateInput>,
    column: ColumnDescPtr,
    compression: Compression,
    /// The size of all the pages decompressed, as the footer has it.
    chunk_bytes: usize,
}

impl Pages {
    /// Where the page that was last peeked at begins, and its [`page_sizes`]. It fails unless they could be true.
    pub(super) fn peeked(&self) -> Result<(u64, [usize; 2])> {
        let (input, at) = (&self.watched.input, self.watched.last_header.load(Ordering::Relaxed));
        let sizes = page_sizes(BufReader::with_capacity(HEADER_BUFFER, input.stream(at)));
        let sizes = sizes.filter(|sizes| can_expand(self.compression, *sizes, self.chunk_bytes));
        Ok((at, sizes.ok_or_else(|| self.source.bad_page(&self.column))?))
    }

    fn next_sound(&mut self) -> Result<Option<Page>> {
        if self.reader.peek_next_page().map_err(|cause| self.source.failure(cause))?.is_none() {
            return Ok(None);
        }
        let (_, [plain, _]) = self.peeked()?;
        let mut page = self.reader.get_next_page().map_err(|cause| self.source.failure(cause))?;
        if let Some(stored) = page.take_if(|_| is_inflated_here(self.compression)) {
            page = Some(inflate(stored, self.compression, plain).ok_or_else(|| self.source.bad_page(&self.column))?);
        }
        match page {
            Some(page) if !holds_its_values(&page, &self.column) => Err(self.source.bad_page(&self.column)),
            Some(page) if is_delta_text(&page) && page.num_values() > MAX_DELTA_VALUES => {
                let (name, count) = (self.source.input.name(), page.num_values());
                Err(past_limit(name, format_args!("a page holds {count} delta-coded texts"), MAX_DELTA_VALUES))
            }
            page => Ok(page),
        }
    }
}

impl Iterator for Pages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        self.next_sound().map_err(external)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        self.reader.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.reader.skip_next_page()
    }
}
