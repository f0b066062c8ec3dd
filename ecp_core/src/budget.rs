//! Memory caps: reading them from text, choosing a default, and refusing one that is too small.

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
    let wrong = || invalid!("{text:?} is not a size; write it like 512MiB or 4G");
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let (prefix, suffix) = unit.split_at(usize::from(unit.starts_with(['k', 'm', 'g', 't'])));
    let power = ["", "k", "m", "g", "t"].iter().position(|p| *p == prefix).ok_or_else(wrong)?;
    let base: f64 = match suffix {
        "b" => 1000.0,
        "" | "i" | "ib" => 1024.0,
        _ => return Err(wrong()),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| wrong())? * base.powi(power as i32);
    if (0.0..u64::MAX as f64).contains(&bytes) { Ok(bytes as u64) } else { Err(wrong()) }
}

/// Writes a size for people: `912 B`, `1.5 GiB`.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), bytes as f64 / (1u64 << (10 * power)) as f64)
}

/// The memory that one job may use.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget {
    cap: usize,
    /// The share of the cap that the process used before the job began.
    reserved: usize,
}

impl Budget {
    /// With no `cap`, half of the memory that is available now.
    pub(crate) fn new(cap: Option<u64>, reserved: u64) -> Self {
        let clamp = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        Self { cap: clamp(cap.unwrap_or_else(|| available_memory() / 2)), reserved: clamp(reserved) }
    }

    pub(crate) fn bytes(self) -> usize {
        self.cap.saturating_sub(self.reserved)
    }

    /// Refuses a job that needs more than the budget, naming a cap that works. Returns the bytes to spare.
    pub(crate) fn require(self, needed: usize, job: &str) -> Result<usize> {
        self.bytes().checked_sub(needed).ok_or_else(|| self.refusal(needed, job))
    }

    fn refusal(self, needed: usize, job: &str) -> EcpError {
        invalid!(
            "a memory cap of {} is too small to {job}; use {} or more",
            format_size(self.cap as u64),
            MEMORY.with(format!("{}MiB", needed.saturating_add(self.reserved).div_ceil(MIB)))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_that_are_not_sizes_are_refused() {
        for text in ["", "G", "-1G", "1e99", "4 gigs", "nan", "1é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
