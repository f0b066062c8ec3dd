//! Memory caps: reading them from text, choosing a default, and refusing one that is too small.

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
