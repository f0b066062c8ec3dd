//! Streams the ids of a file's queries, beside the search for them.

use std::fmt;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use super::handle::Index;
use crate::budget::{MIB, Reservation};
use crate::error::{EcpError, Result, invalid};
use crate::id::{Id, IdKind};
use crate::plural::counted;
use crate::source::{Column, EmbeddingsSource};
use crate::value::{Cell, ValueKind};

/// Ids are handed over once they take this much: seldom enough to cost nothing, and little beside any memory cap.
const CHUNK_BYTES: usize = 64 << 10;
/// The allowance for a column's reader, such as a Parquet page with its dictionary.
const READER_BYTES: usize = 8 * MIB;

/// The ids of queries, in order, so that their hits can be joined with the table that they came from.
///
/// Take one for each call of the sink of [`Index::search_source`]. Ids may repeat.
pub struct QueryIds {
    kind: IdKind,
    name: String,
    paths: Vec<String>,
    chunk: std::vec::IntoIter<Id>,
    /// A column pushes its values, so a thread reads it, and waits until each chunk is wanted.
    reader: Option<(Chunks, JoinHandle<()>)>,
    _memory: Option<Reservation>,
}

type Chunks = Receiver<Result<Vec<Id>>>;

impl QueryIds {
    /// The values of `column`, which must have one for each row of `queries`. Text stays text, whatever it spells.
    ///
    /// Reading them counts against the memory cap of `index`.
    pub fn new(column: Column, queries: &EmbeddingsSource<'_>, index: &Index) -> Result<Self> {
        let rows = queries.shape()?.0;
        let column = column.fitted(&queries.files(), rows)?;
        let name = column.name().to_owned();
        if column.len() != rows {
            let (ids, queries) = (counted(column.len(), "id"), counted(rows, "query"));
            return Err(invalid!("{name}: holds {ids} for {queries}; give one id for each query"));
        }
        let kind = if column.kind() == Some(ValueKind::Text) { IdKind::Text } else { IdKind::U64 };
        let memory =
            index.pool().map(|pool| pool.hold(READER_BYTES + column.resident_bytes() + column.reading_bytes()));
        let paths = column.files().into_iter().map(|file| file.path).collect();
        let (sender, receiver) = sync_channel(0);
        let read = move || {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            let streamed = column.each_id(kind, &mut |cell| {
                let id = match cell {
                    Cell::Text(text) => Id::from(text),
                    Cell::Int(number) => Id::U64(number as u64),
                    _ => return Ok(()),
                };
                bytes += size_of::<Id>() + id.as_str().map_or(0, str::len);
                chunk.push(id);
                if bytes >= CHUNK_BYTES {
                    bytes = 0;
                    sender.send(Ok(std::mem::take(&mut chunk))).map_err(|_| EcpError::Cancelled)?;
                }
                Ok(())
            });
            let _ = sender.send(streamed.map(|()| chunk));
        };
        let thread = std::thread::Builder::new().name("ecp".into()).spawn(read).map_err(|source| EcpError::Store {
            context: format!("{name}: cannot start a thread to read it"),
            source: source.into(),
        })?;
        Ok(Self { kind, name, paths, chunk: Vec::new().into_iter(), reader: Some((receiver, thread)), _memory: memory })
    }

    /// Their kind, for [`HitsWriter::to_file`](crate::HitsWriter::to_file).
    pub fn kind(&self) -> IdKind {
        self.kind
    }

    /// The files that they are read from, which an output must not [replace](crate::WriteOptions::input).
    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    /// The id of the next query.
    pub fn next_id(&mut self) -> Result<Id> {
        loop {
            if let Some(id) = self.chunk.next() {
                return Ok(id);
            }
            let chunk = self.reader.as_ref().and_then(|(chunks, _)| chunks.recv().ok());
            self.chunk = chunk.ok_or_else(|| invalid!("{}: has no more ids", self.name))??.into_iter();
        }
    }
}

impl Drop for QueryIds {
    fn drop(&mut self) {
        if let Some((chunks, thread)) = self.reader.take() {
            drop(chunks);
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for QueryIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryIds").field("name", &self.name).field("kind", &self.kind).finish_non_exhaustive()
    }
}
