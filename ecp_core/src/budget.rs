//! Memory caps: reading them from text, and sharing one among the buffers of a job.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytesize::ByteSize;

use crate::error::{EcpError, Result, invalid};
use crate::flags::MEMORY;
use crate::host::available_memory;

pub(crate) const MIB: usize = 1 << 20;

/// Reads a size such as `512MiB`, `4G`, `1.5GB` or `1048576`.
///
/// `KB`, `MB`, `GB` and `TB` are powers of 1,000. `K`, `M`, `G`, `T` and `KiB` to `TiB` are powers of 1,024.
///
/// ```
/// assert_eq!(ecp_core::parse_size("1.5 GiB")?, 3 << 29);
/// assert_eq!(ecp_core::parse_size("2mb")?, 2_000_000);
/// assert!(ecp_core::parse_size("lots").is_err());
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
pub fn parse_size(text: &str) -> Result<u64> {
    // A lone K, M, G or T is binary, as it is to Slurm and Docker, but `bytesize` takes it for decimal.
    let lone = text.trim().to_ascii_lowercase().ends_with(['k', 'm', 'g', 't']);
    match format!("{}{}", text.trim(), if lone { "iB" } else { "" }).parse() {
        // What overflows is read as the largest size.
        Ok(ByteSize(bytes)) if bytes < u64::MAX => Ok(bytes),
        _ => Err(invalid!("{text:?} is not a size; write it like 512MiB or 4G")),
    }
}

/// Writes a size for people: `912 B`, `1.5 GiB`.
pub fn format_size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// The memory that one job may use. Each of its buffers holds a [`Reservation`] from here, so none counts on the same bytes.
///
/// Clones are the same pool. It takes no lock, since in a forked child the thread that held one is gone.
#[derive(Debug, Clone)]
pub(crate) struct Pool(Arc<Ledger>);

#[derive(Debug, Default)]
struct Ledger {
    cap: usize,
    held: AtomicUsize,
    /// The part of `held` that was taken only because it was free, and the number of reservations that took it.
    optional: AtomicUsize,
    widened: AtomicUsize,
    /// What was held before the first of those.
    before_widening: AtomicUsize,
    /// Whether the job fetches from a remote index, and so needs more under a larger cap.
    fetches: AtomicBool,
}

/// Under a cap above this, fetching takes a sixteenth of the excess, which a job may count up to three times.
const FETCHING_GROWS_FROM: usize = 128 * MIB;
/// One part in this many more leaves room for that.
const FETCHING_HEADROOM: usize = 4;

/// More than any machine has. Larger sizes count as this, so that sums of them cannot overflow.
const BOUNDLESS: usize = usize::MAX >> 12;

impl Pool {
    /// With no `cap`, half of the memory that is available now. `reserved` bytes of it are the caller's.
    pub(crate) fn new(cap: Option<u64>, reserved: u64) -> Self {
        let clamp = |bytes: u64| bytes.min(BOUNDLESS as u64) as usize;
        let cap = clamp(cap.unwrap_or_else(|| available_memory() / 2));
        Self(Arc::new(Ledger { cap, held: clamp(reserved).into(), ..Ledger::default() }))
    }

    /// Makes each refusal allow for what fetching will take of the cap that it names.
    pub(crate) fn allow_for_fetching(&self) {
        self.0.fetches.store(true, Relaxed);
    }

    pub(crate) fn free(&self) -> usize {
        self.0.cap.saturating_sub(self.0.held.load(Relaxed))
    }

    /// Counts memory that is taken already, even past the cap. The next reservation is then refused, and the cap that it
    /// names covers both.
    pub(crate) fn hold(&self, bytes: usize) -> Reservation {
        let mut reservation = Reservation { pool: self.clone(), needed: 0, optional: None };
        reservation.resize(bytes);
        reservation
    }

    /// Takes `bytes`, or refuses to do `job` and names a cap that works.
    pub(crate) fn reserve(&self, bytes: usize, job: impl Display) -> Result<Reservation> {
        let mut reservation = self.hold(0);
        reservation.grow(bytes, job).map(|()| reservation)
    }

    /// Takes `least` bytes, and more as [`Reservation::widen`] does.
    pub(crate) fn reserve_up_to(&self, least: usize, most: usize, job: impl Display) -> Result<Reservation> {
        Ok(self.reserve(least, job)?.widen(most))
    }

    /// Refuses as [`reserve`](Self::reserve) does, but takes nothing. Returns the bytes that would be left.
    pub(crate) fn require(&self, bytes: usize, job: impl Display) -> Result<usize> {
        let total = self.0.held.load(Relaxed).saturating_add(bytes);
        self.0.cap.checked_sub(total).ok_or_else(|| self.refusal(bytes, job))
    }

    fn refusal(&self, bytes: usize, job: impl Display) -> EcpError {
        self.balance().refusal(bytes, job)
    }

    pub(crate) fn balance(&self) -> Balance {
        let Ledger { cap, held, optional, widened, before_widening, fetches } = &*self.0;
        let needed = held.load(Relaxed).saturating_sub(optional.load(Relaxed));
        let factor = 2usize.saturating_pow(widened.load(Relaxed) as u32);
        let first = before_widening.load(Relaxed).min(needed);
        Balance { cap: *cap, needed, first, factor, fetches: fetches.load(Relaxed) }
    }
}

/// What a [`Pool`] held at one moment, from which to tell the cap that would have left room for more.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Balance {
    cap: usize,
    needed: usize,
    /// Under a larger cap, each widened reservation will again take half of what it finds. So all but the `first` bytes
    /// cost `factor` times their size.
    first: usize,
    factor: usize,
    fetches: bool,
}

impl Balance {
    /// The error for a job that needs `bytes` more.
    pub(crate) fn refusal(self, bytes: usize, job: impl Display) -> EcpError {
        let Self { cap, needed, first, factor, fetches } = self;
        let enough = (needed - first).saturating_add(bytes).saturating_mul(factor).saturating_add(first).max(cap + 1);
        let growth = if fetches { enough.saturating_sub(FETCHING_GROWS_FROM) / FETCHING_HEADROOM } else { 0 };
        let enough = enough.saturating_add(growth);
        invalid!(
            "a memory cap of {} is too small to {job}; use {} or more",
            format_size(cap as u64),
            MEMORY.with(format!("{}MiB", enough.div_ceil(MIB)))
        )
    }
}

/// Bytes of a [`Pool`], which go back to it when this is dropped.
#[derive(Debug)]
#[must_use]
pub(crate) struct Reservation {
    pool: Pool,
    needed: usize,
    optional: Option<usize>,
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.needed + self.optional.unwrap_or(0)
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Takes `more` bytes, or refuses to do `job`.
    pub(crate) fn grow(&mut self, more: usize, job: impl Display) -> Result<()> {
        let Ledger { cap, held, .. } = &*self.pool.0;
        let fits = |held: usize| held.checked_add(more).filter(|total| total <= cap);
        if held.fetch_update(Relaxed, Relaxed, fits).is_err() {
            return Err(self.pool.refusal(more, job));
        }
        self.needed += more;
        Ok(())
    }

    /// Counts `bytes` in place of what it needed before, as [`Pool::hold`] does.
    pub(crate) fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.needed, bytes.min(BOUNDLESS));
        self.pool.0.held.fetch_add(self.needed.wrapping_sub(before), Relaxed);
    }

    /// Grows towards `most` bytes, by at most half of what is free, so that some is left for whatever comes next.
    pub(crate) fn widen(mut self, most: usize) -> Self {
        let Ledger { cap, held, optional, widened, before_widening, .. } = &*self.pool.0;
        if most > self.needed && self.optional.is_none() {
            let share = |held: usize| (cap.saturating_sub(held) / 2).min(most - self.needed);
            let (Ok(before) | Err(before)) = held.fetch_update(Relaxed, Relaxed, |held| Some(held + share(held)));
            if widened.fetch_add(1, Relaxed) == 0 {
                before_widening.store(before, Relaxed);
            }
            optional.fetch_add(share(before), Relaxed);
            self.optional = Some(share(before));
        }
        self
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Ledger { held, optional, widened, .. } = &*self.pool.0;
        held.fetch_sub(self.bytes(), Relaxed);
        if let Some(bytes) = self.optional {
            optional.fetch_sub(bytes, Relaxed);
            widened.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_share_the_cap_until_they_drop() -> Result<()> {
        let pool = Pool::new(Some(100), 10);
        let mut first = pool.reserve(40, "begin")?;
        let second = pool.reserve_up_to(10, 1000, "go on")?;
        assert_eq!((second.bytes(), pool.free()), (30, 20));
        assert!(first.grow(21, "end").is_err() && first.grow(20, "end").is_ok());
        drop((first, second));
        assert_eq!(pool.free(), 90);
        Ok(())
    }

    #[test]
    fn the_cap_that_a_refusal_names_is_enough_even_after_greedy_reservations() {
        let job = |mib: u64| {
            let pool = Pool::new(Some(mib << 20), 5 << 20);
            let _held = [pool.hold(7 * MIB).widen(usize::MAX), pool.hold(3 * MIB).widen(usize::MAX), pool.hold(MIB)];
            pool.reserve(9 * MIB, "work").map(drop).map_err(|error| error.to_string())
        };
        for cap in [1, 13, 30, 55] {
            let refusal = job(cap).unwrap_err();
            let named = refusal.split_once("--memory ").and_then(|(_, rest)| rest.split_once("MiB")).unwrap().0;
            assert_eq!(job(named.parse().unwrap()), Ok(()), "{refusal}");
        }
    }

    #[test]
    fn only_a_unit_such_as_gb_is_decimal() {
        let sizes = ["4G", "4 g", "4Gi", "4GiB", "4GB", "4gb", "4000000000.0"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [4 << 30, 4 << 30, 4 << 30, 4 << 30, 4_000_000_000, 4_000_000_000, 4_000_000_000]);
    }

    #[test]
    fn sizes_that_are_not_sizes_are_refused() {
        for text in ["", "G", "-1G", "1e99", "99999999T", "4 gigs", "nan", "1é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
