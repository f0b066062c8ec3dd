//! The inner loops, and the choice of instruction set.
//!
//! Each kernel is written once over [`simd::Simd`], sixteen lanes wide. A backend supplies the lane operations and
//! the two integer loops. Floats are added in the same order, and never fused, on every backend, so all of them give
//! the same bits: an index does not depend on the CPU that built it.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod prefetch;
mod simd;

mod distance;
mod packed;
mod panels;
mod scan;
mod select;
#[cfg(test)]
mod tests;
mod transform;

use std::sync::OnceLock;

pub(crate) use packed::{PackedRow, Packing};
pub use panels::{Nearest, Panels, QuantRows, Rounding, Screen};
pub use prefetch::{STREAMS, Streams, prefetch, prefetch_value};
pub use scan::{BLOCK_ROWS, BlockLayout, Found, Lut, ScanParams};
pub use select::{sort_key, split_key};
pub use simd::{AlignedBytes, LANES};
pub use transform::{Centroid, CodeSums};

/// An instruction set that this CPU has. Holding one is the proof.
#[derive(Debug, Clone, Copy)]
pub struct Kernels(Backend);

#[derive(Debug, Clone, Copy)]
enum Backend {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl Kernels {
    /// Every backend that can run here, the fastest last.
    pub fn available() -> Vec<Self> {
        let backends = [
            Some(Backend::Portable),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Backend::Avx2),
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Backend::Avx512),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Backend::Neon),
        ];
        backends.into_iter().flatten().map(Self).collect()
    }

    /// The backend that `ECP_KERNELS` names, or else the fastest.
    pub fn best() -> Self {
        static BEST: OnceLock<Kernels> = OnceLock::new();
        *BEST.get_or_init(|| {
            let available = Self::available();
            let fastest = available[available.len() - 1];
            let Ok(wanted) = std::env::var("ECP_KERNELS") else { return fastest };
            available.into_iter().find(|kernels| kernels.name() == wanted).unwrap_or_else(|| {
                log::warn!("ECP_KERNELS={wanted:?} cannot run on this CPU; using {}", fastest.name());
                fastest
            })
        })
    }

    /// The value of `ECP_KERNELS` that selects this backend.
    pub fn name(self) -> &'static str {
        match self.0 {
            Backend::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Backend::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Backend::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Backend::Neon(_) => "neon",
        }
    }
}

impl Kernels {
    /// Runs `work`, compiled for this instruction set as far as it is inlined. It gives the same bits on any.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        dispatch!(self, _s => work())
    }
}

/// Evaluates `$body` with `$s` bound to the backend, compiled for that backend's instruction set.
macro_rules! dispatch {
    ($kernels:expr, $s:ident => $body:expr) => {
        match $kernels.0 {
            $crate::kernel::Backend::Portable => {
                let $s = $crate::kernel::portable::Portable;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Backend::Avx2($s) => $s.enable(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Backend::Avx512($s) => $s.enable(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            $crate::kernel::Backend::Neon($s) => $s.enable(
                #[inline(always)]
                || $body,
            ),
        }
    };
}
use dispatch;
