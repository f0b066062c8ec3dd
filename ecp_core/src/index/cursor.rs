//! Pages through the results of one query.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::handle::Index;
use super::options::SearchOptions;
use crate::budget::{MIB, Reservation};
use crate::error::{EcpError, Result, invalid};
use crate::filter::{Binding, Selection};
use crate::flags::GROUP_BY;
use crate::id::Id;
use crate::search::{Hits, Pager};

/// Gives a query's results a page at a time, carrying on from the work that earlier pages did.
///
/// It never repeats an id, and in the end returns every eligible row. Each page is in order of distance; as with any
/// approximate search, a row that one page missed can come in a later one. It keeps the commit that it was made on.
pub struct Cursor {
    index: Index,
    /// Without the filter, which is in `selection`.
    options: SearchOptions,
    selection: Option<Arc<Selection>>,
    pager: Pager,
    saved: Saved,
    done: bool,
    /// Under a cap, the memory of the ids in `saved`, and the number of them that it covers.
    memory: Option<(Reservation, usize)>,
}

/// What a spent id takes besides its text: its place in lists that grow by doubling, and its lookup.
const BYTES_PER_ID: usize = 128;
/// The text of saved ids is read, parsed, looked up, and saved again in a buffer that grows by doubling.
const SAVED_COPIES: usize = 5;
/// Any cap leaves this much for spent ids, so that a server's short cursors never refuse one another.
const SHORT_CURSOR_BYTES: usize = MIB;

/// The memory that resuming from `saved`, and saving again, takes from a cap. A comma follows each id.
fn bytes_to_resume(mut saved: impl BufRead) -> io::Result<usize> {
    let mut bytes = 0;
    while let piece @ [_, ..] = saved.fill_buf()? {
        let len = piece.len();
        bytes += SAVED_COPIES * len + BYTES_PER_ID * piece.iter().filter(|byte| **byte == b',').count();
        saved.consume(len);
    }
    Ok(bytes.saturating_sub(SHORT_CURSOR_BYTES))
}

/// The version of [`Saved`]. Version 1 has no `filter`, and takes that of the call which resumes it.
const VERSION: u32 = 2;

/// What outlives the process. It holds ids, not row numbers, so that it holds on any later commit.
#[derive(Serialize, Deserialize)]
struct Saved {
    ecp_cursor: u32,
    query: Vec<f32>,
    /// Ids that were returned or excluded.
    spent: Vec<Id>,
    filter: Option<Binding>,
}

impl Index {
    /// A cursor over the rows nearest to `query`. The options' `k` is not used: each page has its own size.
    pub fn cursor(&self, query: &[f32], options: &SearchOptions) -> Result<Cursor> {
        if options.group_by.is_some() {
            return Err(invalid!(
                "a cursor pages through rows, not groups; with {GROUP_BY}, search for a larger k instead"
            ));
        }
        let _hashes = self.pool().zip(options.filter.as_ref()).map(|(pool, filter)| pool.hold(filter.binding_bytes()));
        let selection = self.request(options, 1)?.selection;
        let mut pager = Pager::default();
        pager.start(self.snapshot(), query)?;
        let filter = Some(Binding::of(options.filter.as_ref()));
        Ok(Cursor {
            index: self.clone(),
            options: SearchOptions { filter: None, ..options.clone() },
            selection,
            pager,
            saved: Saved { ecp_cursor: VERSION, query: query.to_vec(), spent: Vec::new(), filter },
            done: false,
            memory: self.pool().map(|pool| (pool.hold(0), 0)),
        })
    }

    /// A cursor over the rows nearest to the stored row `id`, itself left out.
    pub fn cursor_by_id(&self, id: impl Into<Id>, options: &SearchOptions) -> Result<Cursor> {
        let id = id.into();
        let mut cursor = self.cursor(&self.snapshot().vector(self.row_of(&id)?)?, options)?;
        cursor.exclude([id])?;
        Ok(cursor)
    }

    /// Carries on, in this commit, from the bytes of [`Cursor::save`].
    ///
    /// The bytes hold the query and the ids spent, but no options: pass the filter again, so that bytes which come back
    /// from a client cannot widen it. Other conditions, another [`only`](crate::Filter::only) list, or an exclusion
    /// that lacks earlier ids are refused. A [`predicate`](crate::Filter::predicate) must be there again, but cannot be
    /// compared.
    pub fn resume(&self, saved: &[u8], options: &SearchOptions) -> Result<Cursor> {
        self.resume_from(io::Cursor::new(saved), options)
    }

    /// As [`resume`](Self::resume), from a whole file. One that is too long for the memory cap is refused unloaded.
    pub fn resume_from(&self, mut file: impl Read + Seek, options: &SearchOptions) -> Result<Cursor> {
        let failed =
            |error: io::Error| EcpError::Store { context: "cannot read the cursor".into(), source: error.into() };
        let bytes = bytes_to_resume(BufReader::new(&mut file)).map_err(failed)?;
        let memory = self.pool().map(|pool| pool.hold(bytes));
        if self.pool().is_some_and(|pool| pool.free() == 0) {
            // A search's refusal names a cap that covers the page too.
            self.request(options, 1)?;
        }
        let mut text = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut text)).map_err(failed)?;
        let known = |saved: &Saved| matches!((saved.ecp_cursor, &saved.filter), (1, None) | (VERSION, Some(_)));
        let saved = serde_json::from_slice::<Saved>(&text).ok().filter(known);
        drop(text);
        let saved = saved.ok_or_else(|| invalid!("this is not a saved cursor, or it is damaged; start a new one"))?;
        let mut cursor = self.cursor(&saved.query, options)?;
        if let (Some(earlier), Some(now)) = (&saved.filter, &cursor.saved.filter) {
            earlier.require(now)?;
        }
        cursor.exclude(saved.spent)?;
        cursor.memory = memory.map(|memory| (memory, cursor.saved.spent.len()));
        Ok(cursor)
    }
}

impl Cursor {
    /// The next `size` rows. A shorter page is the last.
    pub fn next_page(&mut self, size: usize) -> Result<Hits> {
        self.count_spent()?;
        let mut request = self.index.request(&self.options, 1)?;
        request.selection.clone_from(&self.selection);
        request.base.k = size;
        let page = self.pager.next(&request, &self.saved.query)?;
        self.saved.spent.extend_from_slice(page.ids());
        self.done |= page.len() < size;
        Ok(page)
    }

    /// Takes the memory of earlier pages' ids from the cap. It comes before a page, so that a refusal loses no row.
    fn count_spent(&mut self) -> Result<()> {
        let (Some((memory, counted)), spent) = (&mut self.memory, &self.saved.spent) else { return Ok(()) };
        let bytes = spent[*counted..].iter().map(|id| BYTES_PER_ID + id.as_str().map_or(0, str::len)).sum();
        if bytes > SHORT_CURSOR_BYTES {
            memory.grow(bytes, format_args!("keep the {} ids that this cursor has returned", spent.len()))?;
            *counted = spent.len();
        }
        Ok(())
    }

    /// Keeps these ids out of all later pages.
    pub fn exclude(&mut self, ids: impl IntoIterator<Item = impl Into<Id>>) -> Result<()> {
        let ids: Vec<Id> = ids.into_iter().map(Into::into).collect();
        self.pager.exclude(self.index.snapshot().rows_of(&ids)?);
        self.saved.spent.extend(ids);
        Ok(())
    }

    /// Whether a page has come up short, so that no rows remain.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// The query.
    pub fn query(&self) -> &[f32] {
        &self.saved.query
    }

    /// Bytes from which [`Index::resume`] carries on, in any process. They are UTF-8, and grow with the ids returned.
    pub fn save(&self) -> Vec<u8> {
        serde_json::to_vec(&self.saved).unwrap_or_default()
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor")
            .field("index", &self.index)
            .field("spent", &self.saved.spent.len())
            .finish_non_exhaustive()
    }
}
