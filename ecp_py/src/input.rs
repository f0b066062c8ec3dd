//! Gathers the rows of a build or an add, with their ids and attributes.

use std::path::PathBuf;

use ecp_core::{Column, OnDuplicate, Spool, counted};
use pyo3::prelude::*;

use crate::error::{OrRaise, value_error};
use crate::job::JobOptions;
use crate::source::GivenVectors;
use crate::values::{ValueList, id_column, ids_of, value_column};

/// Batches so far, with the ids and attributes that came with them.
struct Batches {
    spool: Spool,
    has_ids: bool,
    attributes: Vec<String>,
}

enum InputRows {
    Whole(GivenVectors),
    Batches(Box<Batches>),
}

/// The columns to take from files, or from the table of the vectors.
struct Names {
    /// Empty for the table.
    paths: Vec<PathBuf>,
    ids: Option<String>,
    attrs: Vec<String>,
    /// Whether the files were given as `ids_file`.
    for_ids: bool,
}

/// Vectors, ids and attributes.
#[pyclass(module = "ecp._native")]
pub(crate) struct OwnedInput {
    vectors: InputRows,
    ids: Option<Column>,
    attributes: Vec<(String, Column)>,
    names: Option<Names>,
    numbered: bool,
    skip_invalid: bool,
    on_duplicate: Option<OnDuplicate>,
}

impl OwnedInput {
    fn of(vectors: InputRows) -> Self {
        Self {
            vectors,
            ids: None,
            attributes: Vec::new(),
            names: None,
            numbered: false,
            skip_invalid: false,
            on_duplicate: None,
        }
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(ecp_core::Input<'_>) -> ecp_core::Result<T>) -> ecp_core::Result<T> {
        let work = |input: ecp_core::Input<'_>| {
            let input = if self.numbered { input.numbered() } else { input };
            let input = self.ids.iter().cloned().fold(input.skip_invalid(self.skip_invalid), ecp_core::Input::ids);
            let input =
                self.attributes.iter().fold(input, |input, (name, values)| input.attribute(name, values.clone()));
            let input = match &self.vectors {
                InputRows::Whole(GivenVectors::Opened(_, paths)) => input.columns(paths, None, &[""; 0])?,
                _ => input,
            };
            let input = match &self.names {
                Some(Names { paths, ids, attrs, .. }) if paths.is_empty() => {
                    input.own_columns(ids.as_deref(), attrs)?
                }
                Some(Names { paths, ids, attrs, for_ids: true }) => input.ids_file(paths, ids.as_deref(), attrs)?,
                Some(Names { paths, ids, attrs, for_ids: false }) => input.columns(paths, ids.as_deref(), attrs)?,
                None => input,
            };
            work(self.on_duplicate.into_iter().fold(input, ecp_core::Input::on_duplicate))
        };
        match &self.vectors {
            InputRows::Whole(source) => source.read(|source| work(source.into())),
            InputRows::Batches(batches) => work((&batches.spool).into()),
        }
    }

    fn set(&mut self, attribute: Option<String>, column: Column) {
        match attribute {
            Some(name) => self.attributes.push((name, column)),
            None => self.ids = Some(column),
        }
    }

    fn batches(&mut self) -> PyResult<&mut Batches> {
        match &mut self.vectors {
            InputRows::Batches(batches) => Ok(batches),
            InputRows::Whole(_) => Err(value_error!("this input does not take batches")),
        }
    }
}

#[pymethods]
impl OwnedInput {
    /// An array that is in memory.
    #[staticmethod]
    fn whole(vectors: &Bound<'_, PyAny>, dataset: Option<&str>) -> PyResult<Self> {
        Ok(Self::of(InputRows::Whole(GivenVectors::of_object(vectors, dataset)?)))
    }

    /// The array `dataset` of files, as [`GivenVectors::open`] opens it.
    #[staticmethod]
    fn files(
        paths: &Bound<'_, PyAny>,
        dataset: Option<&str>,
        dim: Option<usize>,
        job: &JobOptions,
        folder: PathBuf,
    ) -> PyResult<Self> {
        Ok(Self::of(InputRows::Whole(GivenVectors::open(paths, dataset, dim, job, Some(&folder))?)))
    }

    /// The column `dataset` of objects that export Arrow data. With a `folder`, they wait in a nameless file there.
    #[staticmethod]
    fn table(pieces: &Bound<'_, PyAny>, dataset: Option<&str>, folder: Option<PathBuf>) -> PyResult<Self> {
        Ok(Self::of(InputRows::Whole(GivenVectors::of_table(pieces, dataset, folder.as_deref())?)))
    }

    /// No rows yet. Those that are pushed wait in a nameless file in `folder`.
    #[staticmethod]
    fn spooled(folder: PathBuf) -> PyResult<Self> {
        let batches = Batches { spool: Spool::new(folder).or_raise()?, has_ids: false, attributes: Vec::new() };
        Ok(Self::of(InputRows::Batches(Box::new(batches))))
    }

    /// Appends a batch, and returns the number of rows so far.
    fn push(
        &mut self,
        vectors: &Bound<'_, PyAny>,
        ids: Option<&Bound<'_, PyAny>>,
        attrs: Vec<(String, Bound<'_, PyAny>)>,
    ) -> PyResult<usize> {
        let (array, batches) = (GivenVectors::of_object(vectors, None)?, self.batches()?);
        let (first, rows) = (batches.spool.rows(), array.read(|array| array.shape()).or_raise()?.0);
        if first == 0 {
            batches.has_ids = ids.is_some();
            batches.attributes = attrs.iter().map(|(name, _)| name.clone()).collect();
        }
        let unlike = || value_error!("the batch from row {first} lacks or adds ids or attributes; give each the same");
        let check = |count: usize, one: &str, of: &str| match count == rows {
            true => Ok(()),
            false => Err(value_error!(
                "the batch from row {first} has {}, but {}{of}",
                counted(rows, "row"),
                counted(count, one)
            )),
        };
        if ids.is_some() != batches.has_ids || attrs.len() != batches.attributes.len() {
            return Err(unlike());
        }
        if let Some(more) = ids.map(ids_of).transpose()? {
            check(more.len(), "id", "")?;
            batches.spool.push_ids(more).or_raise()?;
        }
        for name in &batches.attributes {
            let more = ValueList::of(&attrs.iter().find(|(given, _)| given == name).ok_or_else(unlike)?.1)?;
            check(more.values.len(), "value", &format!(" of {name:?}"))?;
            batches.spool.push_attribute(name, more).or_raise()?;
        }
        vectors.py().detach(|| array.read(|array| batches.spool.push(array))).or_raise()?;
        Ok(first + rows)
    }

    /// Ends the batches.
    fn finish(&mut self) -> PyResult<()> {
        if self.batches()?.has_ids
            && (self.ids.is_some() || self.names.as_ref().is_some_and(|names| names.ids.is_some()))
        {
            return Err(value_error!("ids came both with the batches and as ids=; give them once"));
        }
        Ok(())
    }

    /// Takes an attribute, or with `None` the ids, from a list or an array.
    fn set_values(&mut self, attribute: Option<String>, values: &Bound<'_, PyAny>) -> PyResult<()> {
        let column = if attribute.is_some() { value_column(values) } else { id_column(values) }?;
        self.set(attribute, column);
        Ok(())
    }

    /// Takes an attribute from the column `name` of files, or with no `paths` of the table of the vectors.
    fn set_column(
        &mut self,
        py: Python<'_>,
        job: &JobOptions,
        attribute: String,
        paths: Vec<PathBuf>,
        name: &str,
    ) -> PyResult<()> {
        let column = job.run(py, |_| match &self.vectors {
            InputRows::Whole(table) if paths.is_empty() => table.read(|table| table.column(name)),
            _ => Column::open(&paths, name),
        })?;
        self.set(Some(attribute), column);
        Ok(())
    }

    /// Takes the ids and attributes with these names from files. If those are `for_ids`, the ids need no name.
    fn set_names(
        &mut self,
        py: Python<'_>,
        job: &JobOptions,
        paths: Vec<PathBuf>,
        ids: Option<String>,
        attrs: Vec<String>,
        for_ids: bool,
    ) -> PyResult<()> {
        // Batches may take hours to make, so a wrong name is reported before the first.
        if let InputRows::Batches(batches) = &self.vectors {
            job.run(py, |_| ecp_core::Input::from(&batches.spool).columns(&paths, ids.as_deref(), &attrs).map(drop))?;
        }
        self.names = Some(Names { paths, ids, attrs, for_ids });
        Ok(())
    }

    /// Says whether to number the rows whatever the index holds, and what to do with invalid rows and repeated ids.
    fn set_rules(&mut self, numbered: bool, skip_invalid: bool, on_duplicate: Option<&str>) -> PyResult<()> {
        (self.numbered, self.skip_invalid) = (numbered, skip_invalid);
        self.on_duplicate = on_duplicate.map(str::parse).transpose().or_raise()?;
        Ok(())
    }
}
