//! The one type through which rows enter the library.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ndarray::{Array2, ArrayView2, CowArray, Ix2};
use parking_lot::Mutex;

use super::choose::check_dim;
use super::files::SourceFile;
use super::memory::{Buffer, Element, ElementType, StridedLayout};
use super::shards::{Absent, Carried, Matrix, Shards};
use super::tables::Tables;
use crate::budget::MIB;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::{Array, BadRow, Entry, Format, ReadCost, Scalar, Survey, Tiles, split, zeroed};
use crate::metric::Metric;
use crate::parallel;
use crate::progress::Resources;

/// What one thread of `read_vecs` reads at once: enough to spread the cost of a read, yet small beside the result.
const BATCH_BYTES: usize = 2 * MIB;

/// A matrix of embeddings, one to a row, in files or in memory. Rows are read only when they are asked for.
///
/// ```
/// use ecp_core::{EmbeddingDtype, EmbeddingsSource};
///
/// let source = EmbeddingsSource::from_slice(&[1u8, 2, 3, 4, 5, 6], 2)?;
/// assert_eq!((source.shape()?, source.native_dtype()?), ((3, 2), EmbeddingDtype::UInt8));
/// assert_eq!(source.read_vecs(1, 3)?, ecp_core::ndarray::array![[3.0, 4.0], [5.0, 6.0]]);
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum EmbeddingsSource<'a> {
    /// A dataset of an HDF5 file.
    Hdf5(OpenMatrix<'static>),
    /// An array of a zarr store, v2 or v3.
    Zarr(OpenMatrix<'static>),
    /// A tensor saved by `torch.save`.
    Torch(OpenMatrix<'static>),
    /// A tensor of a safetensors file, or of a model that is sharded over several.
    Safetensors(OpenMatrix<'static>),
    /// A tensor of a GGUF file.
    Gguf(OpenMatrix<'static>),
    /// A NumPy `.npy` file.
    Npy(OpenMatrix<'static>),
    /// An array of a NumPy `.npz` archive.
    Npz(OpenMatrix<'static>),
    /// A list column of a Parquet file.
    Parquet(OpenMatrix<'static>),
    /// An fvecs, bvecs, fbin, u8bin or i8bin file.
    Raw(OpenMatrix<'static>),
    /// A column of any other kind of table, such as an Arrow file, Arrow record batches or an index.
    Table(OpenMatrix<'static>),
    /// Several files, stacked.
    Shards(OpenMatrix<'static>),
    /// Rows in memory, owned or borrowed.
    Memory(OpenMatrix<'a>),
}

/// The contents of an [`EmbeddingsSource`].
pub struct OpenMatrix<'a>(Shards<'a>);

impl fmt::Debug for OpenMatrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} x {} {}", self.0.name, self.0.rows(), self.0.dim, self.0.dtype)
    }
}

impl<'a> EmbeddingsSource<'a> {
    /// As [`open_for`](Self::open_for), for paths that are not those of indexes.
    pub(crate) fn open_files(paths: &[&Path], dataset: &str, dim: Option<usize>) -> Result<Self> {
        let (shards, format) = Shards::open(paths, dataset, dim)?;
        let variant = match format {
            Some(Format::Hdf5) => Self::Hdf5,
            Some(Format::Zarr) => Self::Zarr,
            Some(Format::Torch) => Self::Torch,
            Some(Format::Safetensors) => Self::Safetensors,
            Some(Format::Gguf) => Self::Gguf,
            Some(Format::Npy) => Self::Npy,
            Some(Format::Npz) => Self::Npz,
            Some(Format::Parquet) => Self::Parquet,
            Some(Format::Raw(_)) => Self::Raw,
            Some(_) => Self::Table,
            None => Self::Shards,
        };
        Ok(variant(OpenMatrix(shards)))
    }

    pub(crate) fn of_tables(tables: Tables, dataset: &str) -> Result<Self> {
        Ok(Self::Table(OpenMatrix(Shards::of_tables(tables, dataset)?)))
    }

    /// Opens the array at `path` in any zarrs store. An empty `path` means the root.
    #[cfg(feature = "zarr")]
    pub fn from_zarr<S>(store: std::sync::Arc<S>, path: &str) -> Result<Self>
    where
        S: zarrs::storage::ReadableStorageTraits + ?Sized + 'static,
    {
        use super::choose::{Role, choose};

        let container = crate::formats::Zarr::foreign(std::sync::Arc::new(store));
        crate::formats::guard("the zarr store", || {
            let matrix = Matrix::open(&container, choose(&container, path, Role::Embeddings)?.required()?)?;
            Ok(Self::Zarr(OpenMatrix(Shards::of_matrix(matrix, Some(&container)))))
        })
    }

    /// Borrows `values` as rows of `dim` values each.
    pub fn from_slice<T: Element>(values: &'a [T], dim: usize) -> Result<Self> {
        check_dim(IN_MEMORY, dim)?;
        if !values.len().is_multiple_of(dim) {
            return Err(invalid!("{} values do not make whole rows of {dim} dimensions", values.len()));
        }
        let strides = [dim * size_of::<T>(), size_of::<T>()].map(|stride| stride as isize);
        let layout = StridedLayout::new(T::TYPE, [values.len() / dim, dim], strides);
        Self::from_strided_bytes(bytemuck::cast_slice(values), layout)
    }

    /// Borrows a matrix that lies in `bytes` at any strides, alignment and byte order.
    pub fn from_strided_bytes(bytes: &'a [u8], layout: StridedLayout) -> Result<Self> {
        let source = Self::in_memory(Buffer::new(bytes, layout)?, layout.shape, layout.element);
        source.shape().map(|_| source)
    }

    fn in_memory(array: impl Array + 'a, shape: [usize; 2], element: ElementType) -> Self {
        let entry = Entry::new("", shape.map(|axis| axis as u64).to_vec(), element.scalar(), 0);
        Self::Memory(OpenMatrix(Shards::of_matrix(Matrix::of_array(IN_MEMORY, entry, array), None)))
    }

    fn shards(&self) -> &Shards<'a> {
        use EmbeddingsSource::*;
        match self {
            Hdf5(open) | Zarr(open) | Torch(open) | Safetensors(open) | Gguf(open) | Npy(open) | Npz(open)
            | Parquet(open) | Raw(open) | Table(open) | Shards(open) => &open.0,
            Memory(open) => &open.0,
        }
    }

    /// Rows and dimensions. Fails if an array from memory has no dimensions, or more than [`MAX_DIM`](crate::MAX_DIM).
    pub fn shape(&self) -> Result<(usize, usize)> {
        check_dim(self.name(), self.dim())?;
        if self.rows().checked_mul(self.dim()).is_none_or(|values| values >= 1 << 60) {
            return Err(invalid!("{}: {} rows are more than can be addressed", self.name(), self.rows()));
        }
        Ok((self.rows(), self.dim()))
    }

    /// The type in which the rows are read. It is the stored type, except that f64 and quantised types give f32.
    pub fn native_dtype(&self) -> Result<EmbeddingDtype> {
        Ok(self.dtype())
    }

    /// Rows in one stored chunk (the largest, if they differ), or `fallback` if there are no chunks.
    pub fn natural_chunk_vecs(&self, fallback: usize) -> usize {
        self.shards().chunk_rows().unwrap_or(fallback)
    }

    /// `rows` rounded up to whole chunks, so that reading in such batches decodes no chunk twice.
    pub fn chunk_aligned_batch_vecs(&self, rows: usize, fallback: usize) -> usize {
        let chunk = self.natural_chunk_vecs(fallback).max(1);
        rows.max(1).div_ceil(chunk).saturating_mul(chunk)
    }

    /// The metric that the file's `distance` or `metric` attribute names, as ann-benchmarks files do. It is `None` if
    /// several files disagree.
    pub fn metric_hint(&self) -> Option<Metric> {
        self.named_metric().ok().flatten()
    }

    /// The metric that the files name. It is an error if they disagree, or name one that ecp does not have.
    pub(crate) fn named_metric(&self) -> Result<Option<Metric>> {
        self.shards().named_metric()
    }

    /// The embedding model that the files name, with the first that does. It is an error if they disagree.
    pub(crate) fn named_model(&self) -> Result<Option<(&str, String)>> {
        self.shards().named_model()
    }

    /// For each of the [`files`](Self::files), a hash of its state when it was opened.
    pub(crate) fn states(&self) -> impl Iterator<Item = u64> {
        self.shards().states()
    }

    /// Reads rows `start..end` as f32, decoding on every core. A range outside the matrix is an error, as is a Parquet
    /// row that is null or of another length.
    pub fn read_vecs(&self, start: usize, end: usize) -> Result<Array2<f32>> {
        let (_, dim) = self.shape()?;
        self.check_range(start, end)?;
        let (dtype, mut values) = (self.dtype(), zeroed::<f32>((end - start) * dim, self.name())?);
        let mut rest = values.as_mut_slice();
        let batches: Vec<_> = split(start..end, |start| self.batch_end(start, BATCH_BYTES / (dim * dtype.size())))
            .map(|rows| (rest.split_off_mut(..rows.len() * dim).map(Mutex::new), rows))
            .collect();
        let threads = if batches.len() == 1 || self.access().sequential { 1 } else { Resources::new().thread_count() };
        parallel::map_with(threads, batches.len(), Vec::new, |native: &mut Vec<u8>, batch| {
            let (Some(out), rows) = &batches[batch] else { return Ok(()) };
            let (out, mut bad) = (&mut **out.lock(), Vec::new());
            if dtype == EmbeddingDtype::F32 {
                self.read_native(rows.start, rows.end, bytemuck::cast_slice_mut(out), &mut bad)?;
            } else {
                native.resize(out.len() * dtype.size(), 0);
                self.read_native(rows.start, rows.end, native, &mut bad)?;
                dtype.widen(native, out);
            }
            crate::formats::refuse_bad_rows(self.name(), &bad)
        })?;
        drop(batches);
        self.shards().verify(start..end)?;
        Array2::from_shape_vec((end - start, dim), values).map_err(|cause| invalid!("{}: {cause}", self.name()))
    }

    fn check_range(&self, start: usize, end: usize) -> Result<()> {
        if start <= end && end <= self.rows() {
            return Ok(());
        }
        Err(invalid!("{}: rows {start}..{end} were asked for, but there are {}", self.name(), self.rows()))
    }

    pub(crate) fn rows(&self) -> usize {
        self.shards().rows()
    }

    /// Unchecked for an ndarray: [`shape`](Self::shape) is what refuses 0 or too many.
    pub(crate) fn dim(&self) -> usize {
        self.shards().dim
    }

    pub(crate) fn dtype(&self) -> EmbeddingDtype {
        self.shards().dtype
    }

    /// The path and the dataset, for messages.
    pub(crate) fn name(&self) -> &str {
        &self.shards().name
    }

    /// The name of the array that was chosen, which is empty if it has none.
    pub(crate) fn dataset(&self) -> &str {
        &self.shards().dataset
    }

    /// The tables that the rows are in, unless they are in files or in a plain array.
    pub(crate) fn tables(&self) -> Option<&Tables> {
        self.shards().tables.as_ref()
    }

    /// Where its files were found, if any is at a URL. Columns of the same files are looked for there too.
    pub(crate) fn survey(&self) -> Option<&Survey> {
        self.shards().survey()
    }

    /// One of its files that can be opened only with a query, or a password, that its path leaves out.
    pub(crate) fn signed_path(&self) -> Option<&Path> {
        self.paths().find(|path| self.survey().is_some_and(|survey| survey.is_signed(path)))
    }

    pub(crate) fn holds_booleans(&self) -> bool {
        self.shards().holds_booleans()
    }

    pub(super) fn carried(&self) -> Carried {
        self.shards().carried
    }

    pub(crate) fn given_paths(&self) -> &[PathBuf] {
        &self.shards().given
    }

    /// As [`Container::own_ids`](crate::formats::Container::own_ids), of the first file or table.
    pub(super) fn own_ids_name(&self) -> Option<&str> {
        self.shards().own_ids.as_deref()
    }

    /// Fills `out`, at any alignment, with rows `start..end` in [`dtype`](Self::dtype), on the calling thread.
    pub(crate) fn read_native(&self, start: usize, end: usize, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        self.read_rows(start..end, out, Absent::Filled, bad)
    }

    /// As [`read_native`](Self::read_native), but a row that was never written is bad too.
    pub(crate) fn read_written(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        self.read_rows(rows, out, Absent::Invalid, bad)
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut [u8], absent: Absent, bad: &mut Vec<BadRow>) -> Result<()> {
        let (_, dim) = self.shape()?;
        self.check_range(rows.start, rows.end)?;
        assert_eq!(out.len(), rows.len() * dim * self.dtype().size(), "the buffer does not fit the rows");
        self.shards().read(rows, out, absent, bad)
    }

    pub(crate) fn access(&self) -> ReadCost {
        self.shards().access()
    }

    /// The end of a batch that begins at `start` and splits no compressed chunk. The batch has at most `rows` rows,
    /// unless its one chunk has more.
    pub(crate) fn batch_end(&self, start: usize, rows: usize) -> usize {
        self.shards().batch_end(start, rows)
    }

    pub(crate) fn files(&self) -> Vec<SourceFile> {
        self.shards().files()
    }

    /// The paths of the [`files`](Self::files), which need not be UTF-8.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.shards().paths()
    }

    /// Every file and folder that holds rows.
    pub(crate) fn data_paths(&self) -> impl Iterator<Item = &Path> {
        self.shards().data_paths()
    }

    /// For each file that has rows: its path, the type of its values, and where they lie.
    pub(crate) fn tiles(&self) -> impl Iterator<Item = (&Path, &Scalar, Result<Vec<Tiles>>)> {
        self.shards().tiles()
    }

    /// Fails if a file that holds any of `rows` has changed since it was opened.
    pub(crate) fn check_unchanged(&self, rows: Range<usize>) -> Result<()> {
        self.shards().check_unchanged(rows)
    }

    /// A hash that changes when the files do. `None` for rows that are not in files.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> Option<u64> {
        self.shards().fingerprint()
    }
}

const IN_MEMORY: &str = "the array in memory";

impl<'a, T: Element> From<ArrayView2<'a, T>> for EmbeddingsSource<'a> {
    fn from(view: ArrayView2<'a, T>) -> Self {
        Self::in_memory(CowArray::from(view), view.dim().into(), T::TYPE)
    }
}

impl<'a, T: Element> From<Array2<T>> for EmbeddingsSource<'a> {
    fn from(array: Array2<T>) -> Self {
        let shape = array.dim().into();
        Self::in_memory(CowArray::<'a, T, Ix2>::from(array), shape, T::TYPE)
    }
}
