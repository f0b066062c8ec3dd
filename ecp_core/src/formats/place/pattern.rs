//! Guesses from the last reads what will be read next.

use std::ops::Range;

/// Fetching through a gap this short is cheaper than another request.
const SHORT_GAP: u64 = 64 << 10;
/// The lead, as a multiple of what a run has read. A short run wastes little, and a long one soon has its whole lead.
const GROWTH: u64 = 4;
/// Headers that are guessed at once. The error of a guess grows with its distance.
const GUESSES: u64 = 24;
/// Compressed blocks of like rows differ by less than one part in so many.
const STRIDE_TOLERANCE: u64 = 256;
/// What is fetched at a guessed place besides the margin of error: most headers are shorter.
const HEADER_BYTES: u64 = 1024;

/// Reads that follow one another, though several threads may make them a little out of order.
#[derive(Default)]
pub(crate) struct Run {
    read: Range<u64>,
    /// The end of what has been asked for ahead.
    asked: u64,
}

impl Run {
    /// Notes a read, and returns what to ask for now, to be at most `lead` ahead of it and stay below `limit`.
    pub(crate) fn follow(&mut self, read: Range<u64>, lead: u64, limit: u64, gap: u64) -> Range<u64> {
        let near = self.read.start.max(self.read.end.saturating_sub(lead))..=self.asked.max(self.read.end + gap);
        if near.contains(&read.start) {
            self.read.end = self.read.end.max(read.end);
        } else {
            *self = Self { asked: read.end, read };
        }
        let ahead = (GROWTH * (self.read.end - self.read.start)).min(lead);
        let wanted = self.asked.max(self.read.end)..self.read.end.saturating_add(ahead).min(limit);
        // Asking for each few bytes as they come within the lead would make a request of every small read.
        if wanted.is_empty() || wanted.end < limit && wanted.end - wanted.start < ahead / GROWTH {
            return 0..0;
        }
        self.asked = wanted.end;
        wanted
    }
}

/// The reads of one file: runs, and the even steps from one header of a page or a batch to the next.
#[derive(Default)]
pub(super) struct Pattern {
    run: Run,
    was_long: bool,
    /// The last read that jumped forward, and how far.
    jump: (u64, u64),
    /// The last distance that two jumps in a row had.
    stride: u64,
    /// What has been guessed up to.
    guessed: u64,
}

impl Pattern {
    /// Notes a read, which had to wait for a request of its own if it `missed`. Returns the ranges to fetch ahead.
    pub(super) fn follow(
        &mut self,
        read: Range<u64>,
        missed: bool,
        lead: u64,
        (limit, len): (u64, u64),
    ) -> Vec<Range<u64>> {
        let (at, is_short) = (read.start, read.end - read.start <= HEADER_BYTES);
        // A header at the start of a file, or after a block, does not show that all the rest is wanted.
        let was_long = std::mem::replace(&mut self.was_long, !is_short);
        if is_short && limit == len && (was_long || read.end <= HEADER_BYTES) {
            self.run = Run { asked: read.end, read };
            return Vec::new();
        }
        let mut wanted = vec![self.run.follow(read, lead, limit, SHORT_GAP)];
        if !is_short || self.run.read.start != at || at.abs_diff(self.jump.0) <= SHORT_GAP {
            return wanted;
        }
        // What a header's own run would fetch is the start of a block that is being skipped.
        wanted.clear();
        let is_like = |a: u64, b: u64| a > 0 && a.abs_diff(b) <= a / STRIDE_TOLERANCE;
        let (step, before) = (at.saturating_sub(self.jump.0), self.jump.1);
        self.jump = (at, step);
        if is_like(step, before) {
            self.stride = step;
        }
        if is_like(step, self.stride) && (missed || self.guessed < at + step * GUESSES / 2) {
            let first = if missed { 1 } else { self.guessed.saturating_sub(at) / step + 1 };
            for count in first..=GUESSES {
                let (guess, margin) = (at + count * step, step / STRIDE_TOLERANCE * count.isqrt());
                wanted.push(guess - margin..(guess + margin + HEADER_BYTES).min(limit));
            }
            self.guessed = at + GUESSES * step;
        }
        wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_small_reads_is_fetched_once_in_few_requests() {
        let (mut run, mut asked) = (Run::default(), Vec::new());
        for at in (0..1u64 << 24).step_by(4096) {
            asked.extend(Some(run.follow(at..at + 4096, 1 << 22, 1 << 24, 0)).filter(|range| !range.is_empty()));
        }
        assert!(asked.len() < 40 && asked.windows(2).all(|pair| pair[0].end == pair[1].start), "{asked:?}");
        assert_eq!((asked[0].start, asked[asked.len() - 1].end), (4096, 1 << 24));
    }

    #[test]
    fn headers_at_nearly_even_steps_are_foreseen() {
        let (mut pattern, mut random) = (Pattern::default(), fastrand::Rng::with_seed(1));
        let (mut at, mut misses, mut asked) = (0, 0, Vec::<Range<u64>>::new());
        for _ in 0..200 {
            let missed = !asked.iter().any(|range| range.start <= at && at + 256 <= range.end);
            asked.extend(pattern.follow(at..at + 256, missed, 1 << 22, (u64::MAX, u64::MAX)));
            (at, misses) = (at + 1_000_000 + random.u64(..400), misses + usize::from(missed));
        }
        let fetched: u64 = asked.iter().map(|range| range.end.saturating_sub(range.start)).sum();
        assert!(misses < 15 && fetched < at / 15, "{misses} misses, {fetched} bytes");
    }
}
