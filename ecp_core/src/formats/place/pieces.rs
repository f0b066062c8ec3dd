//! The ranges of remote files that have been fetched, or are on their way, within a fixed amount of memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::client::{Reply, Request};
use crate::budget::MIB;

/// With half of it on its way, 30 ms a round trip allows 130 MiB a second.
pub(super) const LEAST_WINDOW: usize = 8 * MIB;
/// Sixteen requests of the largest useful size, twice over.
pub(super) const MOST_WINDOW: usize = 64 * MIB;
/// The window is cut into so many requests, since one connection to a store carries only a share of a network's speed.
const PIECES_PER_WINDOW: usize = 16;
/// What the maps and a request take for a piece, however short it is.
const PIECE_OVERHEAD: usize = 1024;
/// Pieces up to this size are mostly headers and footers, which are read again and again.
const LONGEST_HEADER: usize = 32 << 10;

pub(super) enum State {
    Asked(Request),
    Here(Reply),
    /// It has to be asked for again.
    Failed,
}

pub(super) struct Piece {
    pub(super) range: Range<u64>,
    pub(super) state: Mutex<State>,
}

/// A file, by the hash of its name, and an offset in it.
type Key = (u128, u64);

struct Slot {
    piece: Arc<Piece>,
    /// Its place in the order of arrival, and the bytes that readers had taken by then.
    number: u64,
    born: u64,
}

/// Long pieces that have been read make room first, and then the oldest. A reader keeps those that it is waiting for.
pub(super) struct Pieces {
    pub(super) window: usize,
    /// The pieces of one file never overlap.
    all: BTreeMap<Key, Slot>,
    /// By their numbers.
    unspent: BTreeMap<u64, Key>,
    spent: BTreeMap<u64, Key>,
    bytes: usize,
    count: u64,
    taken: u64,
}

fn cost(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize + PIECE_OVERHEAD
}

impl Pieces {
    pub(super) fn new() -> Self {
        let (all, unspent, spent) = Default::default();
        Self { window: LEAST_WINDOW, all, unspent, spent, bytes: 0, count: 0, taken: 0 }
    }

    /// The pieces that cover `range`, and whether any is new. A new one is made by `ask`.
    ///
    /// A reader gives the `reach` that a new piece may go on to. Without one they are fetched ahead, while there is room.
    pub(super) fn cover(
        &mut self,
        file: u128,
        range: Range<u64>,
        reach: Option<u64>,
        ask: &dyn Fn(Range<u64>) -> State,
    ) -> (Vec<Arc<Piece>>, bool) {
        let (mut pieces, mut missed, mut at) = (Vec::new(), false, range.start);
        while at < range.end {
            let before = self.all.range((file, 0)..=(file, at)).next_back().map(|(_, slot)| slot);
            let (piece, number) = match before.filter(|slot| slot.piece.range.end > at) {
                Some(slot) => (slot.piece.clone(), slot.number),
                None => {
                    let next = self.all.range((file, at)..=(file, u64::MAX)).next().map_or(u64::MAX, |(key, _)| key.1);
                    let longest = (self.window / PIECES_PER_WINDOW) as u64;
                    let range = at..reach.unwrap_or(0).max(range.end).min(next).min(at + longest);
                    if !self.make_room(cost(&range), reach.is_some()) {
                        break;
                    }
                    (missed, self.bytes, self.count) = (true, self.bytes + cost(&range), self.count + 1);
                    let piece = Arc::new(Piece { state: Mutex::new(ask(range.clone())), range });
                    self.all.insert((file, at), Slot { piece: piece.clone(), number: self.count, born: self.taken });
                    self.unspent.insert(self.count, (file, at));
                    (piece, self.count)
                }
            };
            if reach.is_some() {
                self.taken += piece.range.end.min(range.end) - at;
                if piece.range.end <= range.end && cost(&piece.range) > LONGEST_HEADER {
                    self.spent.extend(self.unspent.remove_entry(&number));
                }
            }
            at = piece.range.end;
            pieces.push(piece);
        }
        (pieces, missed)
    }

    /// Unless it is `needed` now, a piece does not push out a long one that is still awaited.
    fn make_room(&mut self, bytes: usize, needed: bool) -> bool {
        while self.bytes + bytes > self.window {
            let is_awaited =
                |slot: &Slot| self.taken - slot.born < self.window as u64 && cost(&slot.piece.range) > LONGEST_HEADER;
            let oldest = self.unspent.first_key_value().and_then(|(_, key)| self.all.get(key));
            if !needed && self.spent.is_empty() && oldest.is_some_and(is_awaited) {
                return false;
            }
            let Some((_, key)) = self.spent.pop_first().or_else(|| self.unspent.pop_first()) else { break };
            self.bytes -= self.all.remove(&key).map_or(0, |slot| cost(&slot.piece.range));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn what_is_fetched_too_far_ahead_costs_no_byte_twice() {
        let (mut pieces, fetched, step) = (Pieces::new(), Cell::new(0), MIB as u64);
        let ask = |range: Range<u64>| {
            fetched.set(fetched.get() + range.end - range.start);
            State::Failed
        };
        for at in (0..100).map(|count| count * step) {
            pieces.cover(1, at..at + step, Some(0), &ask);
            pieces.cover(1, at + step..(at + 20 * step).min(100 * step), None, &ask);
            assert!(pieces.bytes <= LEAST_WINDOW);
        }
        assert_eq!(fetched.get(), 100 * step);
    }
}
