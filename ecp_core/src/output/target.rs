//! Chooses an output's format from its extension, and fits arrays to what that format can hold.

use std::collections::HashSet;
use std::path::Path;

use super::claim::Claim;
use super::layout::Layout;
use super::options::{WriteOptions, WriteSummary};
use crate::budget::format_size;
use crate::dtype::EmbeddingDtype;
use crate::error::{EcpError, Result, invalid};
use crate::flags::{META, STORE};
use crate::formats::batches::Job;
use crate::formats::item::{Item, Values};
use crate::formats::npy::write::NpyFiles;
use crate::formats::scalar::Scalar;
use crate::formats::{Format, disabled, extension};
use crate::progress::Stage;

pub(crate) type Pairs = [(String, String)];

/// A format that is written.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target(pub(crate) Format);

impl Target {
    pub(crate) fn of(output: &Path) -> Result<Self> {
        Ok(Self(match extension(output).as_str() {
            "npy" => Format::Npy,
            "npz" => Format::Npz,
            "safetensors" => Format::Safetensors,
            "gguf" => Format::Gguf,
            "zarr" => Format::Zarr,
            "h5" | "hdf5" => Format::Hdf5,
            "parquet" => Format::Parquet,
            _ => {
                let output = output.display();
                return Err(invalid!(
                    "{output}: the extension chooses the format; use .npy, .npz, .safetensors, .gguf, .zarr, .h5 or .parquet"
                ));
            }
        }))
    }

    /// `scalar`, or if the format lacks it, a type that holds its values exactly.
    fn nearest(self, scalar: Scalar, rank: usize) -> Scalar {
        match (self.0, scalar) {
            (Format::Gguf, Scalar::UInt(1)) if rank != 1 => Scalar::F16,
            (Format::Gguf | Format::Safetensors, Scalar::Time(_)) => Scalar::Text,
            (Format::Gguf | Format::Safetensors, scalar) => scalar,
            (_, Scalar::Bf16) => Scalar::F32,
            (_, scalar) => scalar,
        }
    }

    /// Writes `items`, with `metadata` and then the user's. An earlier output has the first `essential` of them.
    pub(crate) fn write(
        self,
        items: Vec<Item<'_>>,
        essential: usize,
        mut metadata: Vec<(String, String)>,
        output: &Path,
        options: &WriteOptions,
    ) -> Result<WriteSummary> {
        let (name, resources) = (output.to_string_lossy(), &options.resources);
        if matches!(self.0, Format::Npy | Format::Npz) && !options.metadata.is_empty() {
            return Err(invalid!("{name}: NumPy files have no place for metadata; drop {META}, or write .safetensors"));
        }
        metadata.retain(|(key, _)| options.metadata.iter().all(|(own, _)| own != key));
        metadata.extend(options.metadata.iter().cloned());
        check_names(&name, &items)?;
        let layout =
            Layout { format: self.0, arrays: items.iter().map(|item| item.entry.clone()).collect(), essential };
        let (claim, beside) = match self.0 {
            Format::Npy => NpyFiles::claim(&layout, output, options)?,
            _ => (layout.claim(output, options)?, NpyFiles::default()),
        };
        let matrices = items.iter().filter(|item| matches!(item.values, Values::Rows(_)));
        let total = matrices.fold(0, |total: u64, item| total.saturating_add(item.entry.rows() as u64));
        let job = Job { resources, budget: resources.budget(), meter: resources.begin(Stage::Copy, total) };
        let items = self.fit(&job, items, options.store)?;
        check_names(&name, &items)?;
        check_room(&claim, items.iter().fold(0, |bytes, item| item.len().saturating_add(bytes)))?;
        let mut files = vec![output.to_owned()];
        let bytes = match self.0 {
            Format::Npy => beside.write(&job, &items, &claim, &mut files)?,
            Format::Safetensors => crate::formats::safetensors::write::write(&job, &items, &metadata, &claim)?,
            Format::Gguf => crate::formats::gguf::write::write(&job, &items, &metadata, &claim)?,
            Format::Zarr => crate::formats::zarr::write::write(&job, &items, &metadata, &claim)?,
            #[cfg(feature = "zip")]
            Format::Npz => crate::formats::npy::write::write_archive(&job, &items, &claim)?,
            #[cfg(feature = "hdf5")]
            Format::Hdf5 => crate::formats::hdf5::write::write(&job, &items, &metadata, &claim)?,
            #[cfg(feature = "parquet")]
            Format::Parquet => crate::formats::parquet::write::write(&job, &items, &metadata, &claim)?,
            other => return Err(disabled(&name, if other == Format::Npz { "zip" } else { other.name() })),
        };
        let rows = items.iter().map(|item| item.entry.rows() as u64).max().unwrap_or(0);
        let arrays = items.into_iter().map(|item| item.entry.name).collect();
        Ok(WriteSummary { format: self.0.name().into(), files, arrays, rows, bytes })
    }

    /// Settles the type of each item, and gives columns with nulls their companions.
    fn fit<'a>(self, job: &Job<'_>, items: Vec<Item<'a>>, store: Option<EmbeddingDtype>) -> Result<Vec<Item<'a>>> {
        let mut fitted = Vec::new();
        for mut item in items {
            let entry = &mut item.entry;
            if let Some(dtype) = store.filter(|_| entry.shape.len() == 2 && entry.scalar.embedding().is_some()) {
                if dtype.size() == 1 && entry.scalar != dtype.into() {
                    return Err(invalid!(
                        "{entry} cannot be stored as {dtype}; use {}, f16 or bf16",
                        STORE.with("f32")
                    ));
                }
                entry.scalar = dtype.into();
            }
            let nearest = self.nearest(entry.scalar.clone(), entry.shape.len());
            if nearest != entry.scalar {
                if entry.shape.len() == 2 && store.is_some_and(|dtype| entry.scalar == dtype.into()) {
                    log::warn!("{} has no {}, so {entry} is written as {nearest}", self.0.name(), entry.scalar);
                }
                entry.scalar = nearest;
            }
            item.entry.scalar = item.exact_scalar(job)?;
            let validity = if self.0 == Format::Parquet { None } else { item.validity(job)? };
            fitted.extend([item].into_iter().chain(validity));
        }
        Ok(fitted)
    }
}

fn check_names(output: &str, items: &[Item<'_>]) -> Result<()> {
    let mut names = HashSet::new();
    match items.iter().find(|item| !names.insert(&item.entry.name)) {
        Some(item) => {
            Err(invalid!("{output}: two arrays would be named {:?}; rename one, or write .parquet", item.entry.name))
        }
        None if items.is_empty() => Err(invalid!("{output}: there is nothing to write")),
        None => Ok(()),
    }
}

/// Refuses at once an output that even an empty disk could not hold, as a sparse input can describe one.
fn check_room(claim: &Claim, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(claim.folder()).map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize));
    if disk == 0 || bytes <= disk {
        return Ok(());
    }
    let context =
        format!("{}: cannot write {} to a disk of {}", claim.path().display(), format_size(bytes), format_size(disk));
    Err(EcpError::Store { context, source: std::io::Error::from(std::io::ErrorKind::StorageFull).into() })
}

/// The groups that `items` lie in, outermost first, in a format whose names are paths.
pub(crate) fn groups<'i>(output: &Path, items: &'i [Item<'_>]) -> Result<Vec<&'i str>> {
    let (mut groups, names): (Vec<_>, HashSet<_>) =
        (Vec::new(), items.iter().map(|item| item.entry.name.as_str()).collect());
    for name in items.iter().map(|item| &item.entry.name) {
        let parents = || name.match_indices('/').map(|(at, _)| &name[..at]);
        let reserved = |part: &str| part.trim_matches('.').is_empty() || part == "zarr.json" || part.contains('\0');
        if name.split('/').any(reserved) || parents().any(|parent| names.contains(parent)) {
            return Err(invalid!(
                "{}: {name:?} cannot be the path of an array; rename it, or write .parquet",
                output.display()
            ));
        }
        groups.extend(parents());
    }
    groups.sort_unstable();
    groups.dedup();
    Ok(groups)
}
