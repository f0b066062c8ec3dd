//! An open index: the half of `ecp.Index` that only reads.

use std::path::PathBuf;
use std::sync::Mutex;

use ecp_core::{
    DedupOptions, EvalOptions, Id, Index, OpenOptions, Row, ScanOptions, SearchOptions, Warm, WriteOptions,
};
use numpy::{PyArray1, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::array::BorrowedArray;
use crate::cursor::Cursor;
use crate::duplicates::Duplicates;
use crate::error::{OrRaise, value_error};
use crate::filter::{Filter, filter_of};
use crate::hits::{Hits, id_array};
use crate::job::{JobOptions, lock};
use crate::query::{SearchCall, names_of};
use crate::scan::{RowForm, Scan};
use crate::source::GivenVectors;
use crate::values::{count_of, each, id_of, id_to_python, size_of, to_dict, value_to_python};

type Any<'py> = Bound<'py, PyAny>;
type Keywords<'py> = Bound<'py, PyDict>;

/// The base of `ecp.Index`.
// The lock is taken only with the GIL held, so a fork never finds it taken.
#[pyclass(frozen, subclass, module = "ecp._native")]
pub(crate) struct Reader(Mutex<Index>);

impl Reader {
    fn index(&self) -> Index {
        lock(&self.0).clone()
    }

    fn start_cursor(
        &self,
        py: Python<'_>,
        query: SearchCall,
        start: impl FnOnce(&Index, &SearchOptions) -> ecp_core::Result<ecp_core::Cursor> + Send,
    ) -> PyResult<Cursor> {
        let index = self.index();
        let cursor = py.detach(|| start(&index, &query.options)).or_raise()?;
        Ok(Cursor::new(cursor, query.options.limit().unwrap_or(usize::MAX), query.table(py, &index, 1)?))
    }
}

/// Enough rows that taking the GIL back costs little, and few enough that Ctrl-C is heard soon.
const ROWS_BETWEEN_POLLS: usize = 1024;

/// The rows with these ids, or a `KeyError` for the first that is missing.
fn rows_of(py: Python<'_>, index: &Index, ids: &[Id]) -> PyResult<Vec<Row>> {
    let mut rows = Vec::with_capacity(ids.len());
    for ids in ids.chunks(ROWS_BETWEEN_POLLS) {
        let found = py.detach(|| index.get_many(ids)).or_raise()?;
        for (id, row) in ids.iter().zip(found) {
            let Some(row) = row else { return Err(PyKeyError::new_err(id_to_python(py, id)?)) };
            rows.push(row);
        }
        py.check_signals()?;
    }
    Ok(rows)
}

#[pymethods]
impl Reader {
    #[new]
    #[pyo3(signature = (path, *, memory=None, **remote))]
    fn new(py: Python<'_>, path: PathBuf, memory: Option<&Any<'_>>, remote: Option<&Keywords<'_>>) -> PyResult<Self> {
        let options = OpenOptions::new().resources(JobOptions::new(remote)?.lasting());
        let options = memory.map(size_of).transpose()?.into_iter().fold(options, OpenOptions::memory);
        Ok(Self(Mutex::new(py.detach(|| Index::open_with(path, &options)).or_raise()?)))
    }

    /// Finds the `k` rows nearest to one query, or to each row of a matrix of queries.
    ///
    /// `k` defaults to 10, or to no limit with `radius`. The options, all keywords, are:
    ///
    /// - `recall`: the share of the true neighbours to find, on average. The default is 0.95.
    /// - `effort`: the mean number of leaves to scan, in place of `recall`.
    /// - `exact`: compare with every row, in place of `recall`.
    /// - `radius`: return only rows at this distance or nearer.
    /// - `only`, `exclude`: the only ids to return, and ids never to return.
    /// - `where`: a condition such as `"year>=2020"`, a `Filter`, or a list of them that must all pass.
    /// - `fields`: attributes to return with each hit. `"*"` is all of them.
    /// - `group_by`: an attribute. The answer is then the `k` nearest groups of rows that share a value of it.
    /// - `per_group`: the hits of each group. The default is 1.
    /// - `query_ids`: an id for each query, or the column of their table that has one, to name it when the hits are read as a table.
    /// - `threads`: the most threads for a matrix of queries. The default is one for each core.
    /// - `progress`: `True` for a bar, or a function of `(stage, done, total)`.
    /// - `dataset`: the column of queries, if they are in a table that has several columns of vectors.
    #[pyo3(signature = (queries, k=None, *, dataset=None, **options))]
    fn search(
        &self,
        queries: &Any<'_>,
        k: Option<&Any<'_>>,
        dataset: Option<&str>,
        options: Option<&Keywords<'_>>,
    ) -> PyResult<Hits> {
        let (py, query, index) = (queries.py(), SearchCall::parse(k, options)?, self.index());
        // Copying the commonest kind of query is quicker than asking numpy to describe it.
        let plain = queries.cast_exact::<PyArray1<f32>>().ok().filter(|vector| vector.is_aligned());
        match plain.and_then(|vector| vector.to_vec().ok()) {
            Some(values) => query.one(py, &index, None, |options| index.search(&values, options)),
            None => query.search(py, &index, &GivenVectors::of_object(queries, dataset)?),
        }
    }

    /// Searches with the stored row `id`, and leaves that row out. It takes the options of `search`.
    #[pyo3(signature = (id, k=None, **options))]
    fn search_by_id(&self, id: &Any<'_>, k: Option<&Any<'_>>, options: Option<&Keywords<'_>>) -> PyResult<Hits> {
        let (py, id, index) = (id.py(), id_of(id)?, self.index());
        let stored = rows_of(py, &index, std::slice::from_ref(&id))?.pop().map(|row| row.id);
        SearchCall::parse(k, options)?.one(py, &index, stored, |options| index.search_by_id(id, options))
    }

    /// Searches with every stored row, each left out of its own answer, and returns their ids and their hits.
    ///
    /// It takes the options of `search`. For results too large for memory, see `ecp.distributed.search`.
    #[pyo3(signature = (k=None, **options))]
    fn search_self(
        &self,
        py: Python<'_>,
        k: Option<&Any<'_>>,
        options: Option<&Keywords<'_>>,
    ) -> PyResult<(Py<PyAny>, Hits)> {
        SearchCall::parse(k, options)?.search_self(py, &self.index())
    }

    /// A cursor over the rows nearest to one query, in pages of `k`. It takes the options of `search`.
    #[pyo3(signature = (query, k=None, **options))]
    fn cursor(&self, query: &Any<'_>, k: Option<&Any<'_>>, options: Option<&Keywords<'_>>) -> PyResult<Cursor> {
        let values = BorrowedArray::borrow(query)?.row(&self.index())?.into_owned();
        self.start_cursor(query.py(), SearchCall::parse(k, options)?, |index, options| index.cursor(&values, options))
    }

    /// Carries on from the bytes of `Cursor.save`. They hold no options, so give them again.
    ///
    /// `where` and `only` must be those that the cursor was made with. `exclude` may grow.
    #[pyo3(signature = (saved, k=None, **options))]
    fn resume(
        &self,
        py: Python<'_>,
        saved: &[u8],
        k: Option<&Any<'_>>,
        options: Option<&Keywords<'_>>,
    ) -> PyResult<Cursor> {
        self.start_cursor(py, SearchCall::parse(k, options)?, |index, options| index.resume(saved, options))
    }

    /// How many rows pass `where`, which is how many `delete(where=...)` would remove.
    #[pyo3(signature = (r#where=None))]
    fn count(&self, py: Python<'_>, r#where: Option<&Any<'_>>) -> PyResult<u64> {
        let (index, filter) = (self.index(), r#where.map(filter_of).transpose()?.flatten());
        filter.map_or(Ok(index.len() as u64), |filter| py.detach(|| index.count(&filter)).or_raise())
    }

    /// Yields the rows that pass `where` in batches, with the attributes `fields` (`"*"` is all), up to `limit` rows.
    #[pyo3(signature = (r#where=None, fields=None, limit=None))]
    fn scan(
        &self,
        py: Python<'_>,
        r#where: Option<&Any<'_>>,
        fields: Option<&Any<'_>>,
        limit: Option<&Any<'_>>,
    ) -> PyResult<Scan> {
        let (index, filter) = (self.index(), r#where.map(filter_of).transpose()?.flatten());
        let options = ScanOptions::new().fields(fields.map(names_of).transpose()?.unwrap_or_default());
        let options = filter.into_iter().fold(options, ScanOptions::filter);
        let limit = limit.map(|limit| count_of("limit", limit)).transpose()?;
        let options = limit.into_iter().fold(options, |options, limit| options.limit(limit as u64));
        Ok(Scan::new(py.detach(|| index.scan(&options)).or_raise()?, &index))
    }

    /// Evaluates a filter now, and returns one that searches take as `where=` at no further cost.
    #[pyo3(signature = (filter, /))]
    fn prepare(&self, filter: &Any<'_>) -> PyResult<Filter> {
        let (py, index) = (filter.py(), self.index());
        let filter = filter_of(filter)?.ok_or_else(|| value_error!("there are no conditions to prepare"))?;
        py.detach(|| index.prepare(&filter)).map(Filter).or_raise()
    }

    /// Moves to the newest commit, even of another index that has taken the path, and returns whether it moved.
    fn refresh(&self, py: Python<'_>) -> PyResult<bool> {
        let first = self._commit_id();
        loop {
            let old = self.index();
            let new = py.detach(|| old.refresh()).or_raise()?;
            let mut current = lock(&self.0);
            // If another thread has refreshed meanwhile, either commit may be the newer.
            if current.commit_id() == old.commit_id() {
                *current = new;
                return Ok(current.commit_id() != first);
            }
        }
    }

    /// Loads the codes into the page cache, or with `all` the vectors too, so that the first searches are fast.
    ///
    /// Those of an index at a URL are copied into its `cache` folder, or with none into memory.
    #[pyo3(signature = (*, all=false))]
    fn warm(&self, py: Python<'_>, all: bool) -> PyResult<()> {
        let index = self.index();
        py.detach(|| index.warm(if all { Warm::All } else { Warm::Codes })).or_raise()
    }

    /// Describes the index, as `ecp info --format json` does.
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        let index = self.index();
        to_dict(py, &py.detach(|| index.info()).or_raise()?)
    }

    /// The index's folder, as an absolute path, or else its `url`.
    #[getter]
    fn path<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.url().map_or_else(|| self.index().path().into_bound_py_any(py), |url| url.into_bound_py_any(py))
    }

    /// The URL of an index in a bucket or on a web server, which `path` gives too. For a local index it is None.
    #[getter]
    fn url(&self) -> Option<String> {
        self.index().url().map(str::to_owned)
    }

    /// Values in a row, or bits under `"hamming"`.
    #[getter]
    fn dim(&self) -> usize {
        self.index().dim()
    }

    #[getter(_row_len)]
    fn row_len(&self) -> usize {
        self.index().row_len()
    }

    /// `"l2"`, `"ip"`, `"cosine"` or `"hamming"`.
    #[getter]
    fn metric(&self) -> &'static str {
        self.index().metric().name()
    }

    /// The type in which rows are stored: `"f32"`, `"f16"`, `"bf16"`, `"u8"` or `"i8"`. Rounded rows are decoded to `"f32"`.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.index().dtype().name()
    }

    /// How rows are stored: their `dtype`, or `"q8"`, `"q6"` or `"q4"` if they are rounded.
    #[getter]
    fn store(&self) -> &'static str {
        self.index().store().name()
    }

    /// The number of the commit that this object answers from.
    #[getter]
    fn generation(&self) -> u64 {
        self.index().generation()
    }

    /// The tag that a writer last stored.
    #[getter]
    fn tag(&self) -> Option<String> {
        self.index().tag().map(str::to_owned)
    }

    fn __len__(&self) -> usize {
        self.index().len()
    }

    fn __contains__(&self, id: &Any<'_>) -> PyResult<bool> {
        let (py, index, Ok(id)) = (id.py(), self.index(), id_of(id)) else { return Ok(false) };
        Ok(py.detach(|| index.get(id)).or_raise()?.is_some())
    }

    /// The name and the type of each attribute, at none of the cost of `info`.
    fn _attributes(&self) -> Vec<(String, Option<&'static str>)> {
        let index = self.index();
        index.attributes().iter().map(|attribute| (attribute.name.clone(), attribute.kind.map(Into::into))).collect()
    }

    fn _commit_id(&self) -> u64 {
        self.index().commit_id()
    }

    /// The ids, the vectors, the attributes, and whether a lone id was given.
    fn _get<'py>(&self, ids: &Any<'py>) -> PyResult<(Py<PyAny>, Any<'py>, Bound<'py, PyDict>, bool)> {
        let (py, index, (ids, lone)) = (ids.py(), self.index(), each(ids, id_of)?);
        let (rows, attributes) = (rows_of(py, &index, &ids)?, PyDict::new(py));
        for (place, attribute) in index.attributes().iter().enumerate() {
            let values = rows.iter().map(|row| value_to_python(py, &row.attributes[place].1));
            attributes.set_item(&attribute.name, PyList::new(py, values.collect::<PyResult<Vec<_>>>()?)?)?;
        }
        let vectors =
            RowForm::of(&index).matrix(py, rows.iter().flat_map(|row| row.vector.iter().copied()).collect())?;
        let ids: Vec<Id> = rows.into_iter().map(|row| row.id).collect();
        Ok((id_array(py, &ids, index.id_kind())?, vectors, attributes, lone))
    }

    fn _evaluate<'py>(
        &self,
        job: &Bound<'py, JobOptions>,
        queries: Option<&Any<'_>>,
        dataset: Option<&str>,
        truth: Option<(PathBuf, String)>,
        settings: (usize, Vec<usize>, Vec<f64>),
    ) -> PyResult<Any<'py>> {
        let index = self.index();
        let open = |queries| GivenVectors::open(queries, dataset, Some(index.row_len()), job.get(), None);
        let queries = queries.map(open).transpose()?;
        let options = EvalOptions::top(settings.0).efforts(settings.1).recalls(settings.2);
        let options = truth.into_iter().fold(options, |options, (path, name)| options.truth(path, name));
        let evaluation = job.get().run(job.py(), |resources| match (&queries, options.resources(resources)) {
            (Some(queries), options) => queries.read(|queries| index.evaluate(Some(queries), &options)),
            (None, options) => index.evaluate(None, &options),
        })?;
        to_dict(job.py(), &evaluation)
    }

    fn _dedup(
        &self,
        job: &Bound<'_, JobOptions>,
        radius: f32,
        recall: Option<f64>,
        filters: &Any<'_>,
    ) -> PyResult<Duplicates> {
        let (index, options) =
            (self.index(), recall.into_iter().fold(DedupOptions::radius(radius), DedupOptions::recall));
        let options = filter_of(filters)?.into_iter().fold(options, DedupOptions::filter);
        let found = job.get().run(job.py(), |resources| index.dedup(&options.resources(resources)))?;
        Ok(Duplicates::new(found, index.id_kind()))
    }

    fn _tree<'py>(&self, job: &Bound<'py, JobOptions>) -> PyResult<Any<'py>> {
        let index = self.index();
        to_dict(job.py(), &job.get().run(job.py(), |resources| index.tree_with(&resources))?)
    }

    fn _export<'py>(
        &self,
        job: &Bound<'py, JobOptions>,
        output: PathBuf,
        rows: (String, Any<'_>),
        store: Option<&str>,
        meta: Vec<(String, String)>,
        force: bool,
    ) -> PyResult<Any<'py>> {
        let (index, what) = (self.index(), rows.0.parse().or_raise()?);
        let filter = filter_of(&rows.1)?;
        let store = store.map(str::parse).transpose().or_raise()?;
        let options = store.into_iter().fold(WriteOptions::new().force(force), WriteOptions::store);
        let options = meta.into_iter().fold(options, |options, (key, value)| options.meta(key, value));
        let summary = job.get().run(job.py(), |resources| match (&filter, options.resources(resources)) {
            (Some(filter), options) => index.export_where(what, filter, output, &options),
            (None, options) => index.export(what, output, &options),
        })?;
        to_dict(job.py(), &summary)
    }

    fn _search_part(
        &self,
        output: PathBuf,
        queries: Option<&Any<'_>>,
        dataset: Option<&str>,
        share: (usize, usize),
        k: Option<&Any<'_>>,
        options: (Keywords<'_>, Keywords<'_>),
    ) -> PyResult<()> {
        let (mut call, remote) = (SearchCall::parse(k, Some(&options.0))?, options.1);
        call.job = remote.iter().try_fold(call.job, |job, (name, value)| job.with(name.extract()?, &value))?;
        let job = JobOptions::new(Some(&remote))?;
        let queries = queries.map(|queries| GivenVectors::open(queries, dataset, None, &job, None)).transpose()?;
        call.search_part(remote.py(), &self.index(), queries.as_ref(), share, &output)
    }
}

/// Checks every checksum and invariant of the index at `path`.
#[pyfunction]
pub(crate) fn verify<'py>(job: &Bound<'py, JobOptions>, path: PathBuf) -> PyResult<Any<'py>> {
    to_dict(job.py(), &job.get().run(job.py(), |resources| ecp_core::verify(path, &resources))?)
}
