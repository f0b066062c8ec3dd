//! Scratch bytes that leave nothing behind, even if the process is killed.

use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memmap2::MmapMut;

use super::root::{Root, staging_name};
use crate::error::{EcpError, IoContext, Result};
use crate::flags::TEMP_DIR;
use crate::progress::Resources;

/// A file with no name.
pub(crate) struct Spill {
    folder: PathBuf,
    file: File,
}

impl Spill {
    /// For a job on the index at `root`.
    pub(crate) fn create(root: &Root, resources: &Resources) -> Result<Self> {
        Self::within(&root.scratch(resources)?)
    }

    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        Self::within(&Root::temporary(folder)?)
    }

    pub(crate) fn within(root: &Root) -> Result<Self> {
        let (file, folder) = (root.storage().spill(&staging_name()), root.name().to_owned());
        Ok(Self {
            file: file.doing(&format!("create a spill file (choose a folder with {TEMP_DIR})"), &folder)?,
            folder,
        })
    }

    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, offset).map_err(|error| {
            EcpError::io(&format!("write a spill file (choose a folder with {TEMP_DIR})"), &self.folder, error)
        })
    }

    pub(crate) fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, offset).doing("read a spill file", &self.folder)
    }
}

/// Zeroed memory that becomes resident only as it is written, and goes straight back to the system when dropped.
pub(crate) struct Arena(MmapMut);

impl Arena {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        let failed = |source: std::io::Error| EcpError::Store {
            context: format!("cannot allocate {bytes} bytes"),
            source: source.into(),
        };
        let map = MmapMut::map_anon(bytes).map_err(failed)?;
        // Huge pages make the first touch several times cheaper.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(map))
    }
}

impl Deref for Arena {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Arena {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
