//! Asks the CPU to load bytes before they are read.
//!
//! A CPU fetches ahead by itself along each run of lines that it sees being loaded. So one core gets far more from memory
//! by loading several pieces side by side than one after another: about 1.4 times as much on Zen 3.

/// One cache line.
pub(super) type Line = [u8; 64];

const LINE: usize = size_of::<Line>();
/// The pieces that are loaded side by side. More gain nothing, and cost time when the bytes are in the cache.
pub const STREAMS: usize = 4;

/// What is loaded in the place of a piece that is empty.
static IDLE: u8 = 0;

/// Starts loading the line in which a small value begins.
#[inline(always)]
pub fn prefetch_value<T>(value: &T) {
    prefetch_line(std::ptr::from_ref(value).addr());
}

/// Starts loading all of `bytes`.
#[inline(always)]
pub fn prefetch(bytes: &[u8]) {
    let (fours, rest) = bytes.as_chunks::<{ 4 * LINE }>();
    fours.iter().for_each(|lines| lines.iter().step_by(LINE).for_each(prefetch_value));
    // Bytes that do not start on a line reach into one more.
    rest.iter().step_by(LINE).chain(bytes.last()).for_each(prefetch_value);
}

/// The next few pieces that will be read, each loaded up to some point. It holds addresses, and never reads them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Streams {
    /// For each piece, oldest first: the next line to load, and its last byte, which is 0 if it is empty.
    next: [usize; STREAMS],
    last: [usize; STREAMS],
    /// And the turn after the one in which it is read, for [`keep_ahead`](Self::keep_ahead).
    after: [usize; STREAMS],
}

impl Streams {
    /// Adds a piece, in the place of the oldest.
    #[inline(always)]
    fn push(&mut self, piece: &[u8]) {
        self.next = shifted(self.next, piece.as_ptr().addr() / LINE * LINE);
        self.last = shifted(self.last, piece.last().map_or(0, |byte| std::ptr::from_ref(byte).addr()));
    }

    /// Gives the stream of each piece that was read before `turn` to a later one. Given the first turn that has no stream
    /// yet, `later` returns a piece from then on, and the turn after that piece's.
    #[inline(always)]
    pub fn keep_ahead<'a>(&mut self, turn: usize, mut later: impl FnMut(usize) -> (&'a [u8], usize)) {
        while self.after[0] <= turn {
            let (piece, after) = later(self.after[STREAMS - 1].max(turn));
            self.after = shifted(self.after, after);
            self.push(piece);
        }
    }

    /// Adds a piece of at most `bytes`, and loads a share of each. After [`STREAMS`] such calls, all of it is asked for.
    #[inline(always)]
    pub fn load(&mut self, piece: &[u8], bytes: usize) {
        self.push(piece);
        let is_aligned = bytes.is_multiple_of(LINE);
        let lines = (bytes.div_ceil(LINE) + usize::from(!is_aligned)).div_ceil(STREAMS);
        for _ in 0..lines {
            for (next, last) in self.next.iter_mut().zip(self.last) {
                prefetch_line(if last == 0 { (&raw const IDLE).addr() } else { last.min(*next) });
                *next += LINE;
            }
        }
    }

    /// Moves each piece on by as many lines as `cached` has, and returns where they begin, for a kernel to load as it
    /// works. So that it need not branch, a piece that has ended gives its last lines again, and an empty one gives `cached`.
    #[inline(always)]
    pub(super) fn advance(&mut self, cached: &[Line]) -> [Run; STREAMS] {
        std::array::from_fn(|stream| {
            let (next, last, bytes) = (self.next[stream], self.last[stream], size_of_val(cached));
            self.next[stream] = next + bytes;
            Run(if last == 0 { cached.as_ptr().addr() } else { next.min((last + 1).saturating_sub(bytes)) })
        })
    }
}

/// `old` without its first value, and with `new` at its end.
#[inline(always)]
fn shifted(old: [usize; STREAMS], new: usize) -> [usize; STREAMS] {
    std::array::from_fn(|place| *old.get(place + 1).unwrap_or(&new))
}

/// The address of some lines to load.
#[derive(Clone, Copy)]
pub(super) struct Run(usize);

/// Starts loading one line of each run.
#[inline(always)]
pub(super) fn prefetch_runs(runs: &[Run], line: usize) {
    runs.iter().for_each(|run| prefetch_line(run.0 + LINE * line));
}

#[inline(always)]
fn prefetch_line(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch of any address neither faults nor changes memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: PRFM is part of AArch64, and at any address neither faults nor changes memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_covers_its_piece_and_never_leaves_it() {
        let (piece, cached, mut streams) = (vec![0u8; 40 * LINE], [[0; LINE]; 3], Streams::default());
        let (start, end) = (piece.as_ptr().addr(), piece.as_ptr_range().end.addr());
        streams.push(&piece);
        streams.push(&[]);
        let mut covered = start;
        for _ in 0..20 {
            let [.., Run(run), Run(idle)] = streams.advance(&cached);
            assert!(run + LINE > start && run <= covered && run + size_of_val(&cached) <= end);
            assert_eq!(idle, cached.as_ptr().addr());
            covered = run + size_of_val(&cached);
        }
        assert_eq!(covered, end);
    }

    #[test]
    fn each_turn_from_the_current_one_is_asked_for_once() {
        let (mut streams, mut asked) = (Streams::default(), Vec::new());
        for turn in [0, 1, 1, 20] {
            streams.keep_ahead(turn, |from| {
                asked.push(from);
                (&[][..], from + 1)
            });
        }
        assert_eq!(asked, Vec::from_iter((0..=STREAMS).chain(20..20 + STREAMS)));
    }
}
