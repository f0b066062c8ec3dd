//! Finds the vectors of a table: in one column of cells, or in one column for each dimension.

use std::collections::{BTreeMap, HashMap};

use super::block::{Labels, Layout};
use super::candidates::{Candidate, Purpose, Rank, choose, likeliest};
use super::chunks::Chunk;
use super::csv_rows::{CsvRows, Place, framing};
use super::csv_sample::{Content, Sample, numbered};
use super::fields::Tag;
use super::vector::starts_like_one;
use super::words::{are_distinct, number_rows};
use crate::error::{Result, invalid};
use crate::flags::DATASET;
use crate::formats::file::InputFile;
use crate::formats::text::{DELIMITERS, Dialect, UNSPLIT, names_ids};

pub(super) const NAME: &str = "csv";
/// What a first column of labels is called if the file does not name it.
const LABELS: &str = "id";
/// In fewer rows than this, a dimension may hold only whole numbers by chance.
const TELLING_ROWS: usize = 5;

/// The layout of a file that starts with `chunk`, if it holds vectors under a header or in several columns.
pub(super) fn table(input: &InputFile, chunk: &Chunk, purpose: Purpose<'_>) -> Result<Option<Layout>> {
    let mut headless = Vec::new();
    for delimiter in DELIMITERS.into_iter().chain([b' ']).filter(|delimiter| chunk.text.contains(delimiter)) {
        match Sample::new(input, Dialect { delimiter, quoting: true }, 2..)? {
            // Spaces part the words of any text, so they count only between floats.
            Some(sample) if delimiter == b' ' && (sample.header.is_none() || !sample.has_floats()) => {}
            // A header is the surest sign of the right delimiter.
            Some(sample) if sample.header.is_some() => match Table::new(sample).layout(input.name(), purpose)? {
                None => {}
                found => return Ok(found),
            },
            sample => headless.extend(sample),
        }
    }
    // One name stands above one column, whatever parts the numbers in it.
    let is_name =
        |line: &[u8]| !line.trim_ascii().iter().any(|byte| DELIMITERS.contains(byte) || b" 0123456789".contains(byte));
    let is_named = chunk.records().next().is_some_and(|(_, line)| is_name(line));
    if let Some(layout) = is_named.then(|| list(input, purpose)).transpose()?.flatten() {
        return Ok(Some(layout));
    }
    for mut sample in headless {
        // Databases and vocabularies quote nothing, so there a quote is a part of its value.
        if sample.dialect.delimiter == b'\t' {
            let is_quoted = |cell: &String| cell.len() > 2 && cell.starts_with('"') && cell.ends_with('"');
            let plain = Sample::new(input, Dialect { quoting: false, ..sample.dialect }, sample.width..)?;
            sample =
                plain.filter(|plain| plain.is_even && !plain.rows.iter().flatten().any(is_quoted)).unwrap_or(sample);
        }
        let table = Table::new(sample);
        if let Some(layout) =
            (!table.splits_vectors()).then(|| table.layout(input.name(), purpose)).transpose()?.flatten()
        {
            return Ok(Some(layout));
        }
    }
    Ok(None)
}

/// The layout of a file that has a vector on each line, and nothing else.
pub(super) fn list(input: &InputFile, purpose: Purpose<'_>) -> Result<Option<Layout>> {
    let sample = Sample::new(input, Dialect { delimiter: UNSPLIT, quoting: true }, 1..)?;
    Ok(sample.map(|sample| Table::new(sample).layout(input.name(), purpose)).transpose()?.flatten())
}

struct Table {
    sample: Sample,
    /// A column that has none is not read.
    names: Vec<String>,
    labels: Option<Labels>,
}

impl Table {
    fn new(sample: Sample) -> Self {
        let mut names: Vec<String> = match &sample.header {
            Some(header) => header.iter().map(|name| name.trim().to_owned()).collect(),
            None => (0..sample.width).map(|at| format!("column{at}")).collect(),
        };
        let firsts: Vec<&str> = sample.cells(0).collect();
        let is_text = matches!(&sample.contents[0], Content::Other(tally) if likeliest(tally.candidate("").as_slice()).is_empty());
        let are_ids = match sample.header {
            Some(_) if !names[0].is_empty() || names.iter().any(|name| name.eq_ignore_ascii_case(LABELS)) => None,
            Some(_) => Some(is_text && are_distinct(&firsts)),
            None if is_text => are_distinct(&firsts).then_some(true),
            None => {
                let others = &sample.contents[1..];
                let has = |test: fn(&Content) -> bool| others.iter().any(test);
                let beside_floats = has(|content| matches!(content, Content::Other(_)))
                    || has(|content| matches!(content, Content::Floats)) && !matches!(others[0], Content::Integers);
                (beside_floats && number_rows(&firsts)).then_some(true)
            }
        };
        let labels = are_ids.map(|are_ids| Labels { name: LABELS, are_ids });
        if labels.is_some() {
            names[0] = LABELS.into();
        }
        for (name, content) in names.iter_mut().zip(&sample.contents) {
            if sample.header.is_none() && matches!(content, Content::Blank) {
                name.clear();
            }
        }
        Self { sample, names, labels }
    }

    /// Whether a cell ends in a number that it shares with something else, so that the delimiter has split a vector.
    fn splits_vectors(&self) -> bool {
        let is_split = |cell: &str| {
            let (before, last) = cell.rsplit_once([',', ';', '\t', '[', '{']).unwrap_or_default();
            last.contains('.') && last.trim().parse::<f32>().is_ok() && !before.contains('.')
                || starts_like_one(cell) && !cell.ends_with([']', '}', ')', '.'])
        };
        let is_text = |at: &usize| match &self.sample.contents[*at..] {
            // An id and the first value of its vector pass for a pair of numbers.
            [Content::Other(tally), Content::Floats, ..] => tally.candidate("").is_none_or(|found| found.dim <= 2),
            [Content::Other(tally), ..] => tally.candidate("").is_none_or(|found| found.dim == 0),
            _ => false,
        };
        (0..self.sample.width).filter(is_text).any(|at| self.sample.cells(at).all(is_split))
    }

    fn rank(&self, columns: &[usize]) -> Rank {
        let any_floats = columns.iter().any(|at| matches!(self.sample.contents[*at], Content::Floats));
        if any_floats { Rank::Floats } else { Rank::Integers }
    }

    /// Columns of vectors, and series of numbered columns such as `emb_0`, `emb_1` and so on.
    fn candidates(&self) -> Vec<(Candidate, Place)> {
        let (sample, mut found, mut series) = (&self.sample, Vec::new(), BTreeMap::<&str, Vec<_>>::new());
        for (at, (name, content)) in self.names.iter().zip(&sample.contents).enumerate() {
            if let Content::Other(tally) = content {
                let name = if sample.header.is_none() && sample.width == 1 { "" } else { name };
                found.extend(tally.candidate(name).map(|candidate| (candidate, Place::Cell(at))));
            }
            if let Some((prefix, number)) = numbered(name).filter(|_| sample.header.is_some()) {
                series.entry(prefix).or_default().push((number, at));
            }
        }
        for (prefix, mut members) in series {
            members.sort_unstable();
            let columns: Vec<usize> = members.into_iter().map(|(_, at)| at).collect();
            // A column of bad values stays a dimension, so that its rows are refused and not shortened.
            if columns.len() > 1 && 2 * columns.iter().filter(|at| sample.is_numeric(**at)).count() > columns.len() {
                let (name, dim) = (bare(prefix).into(), columns.len());
                found.push((Candidate { name, dim, rank: self.rank(&columns) }, Place::Columns(columns)));
            }
        }
        found
    }

    /// The columns of `FIRST..LAST`.
    fn range(&self, name: &str) -> Option<Vec<usize>> {
        let position = |name: &str| self.names.iter().position(|own| own == name.trim());
        let (first, last) = name.split_once("..")?;
        Some((position(first)?..=position(last)?).collect()).filter(|columns: &Vec<_>| !columns.is_empty())
    }

    /// With no better sign, the vector is all the numbers that are not ids.
    fn all_numbers(&self) -> Option<Vec<usize>> {
        let Self { sample, names, .. } = self;
        let is_dimension = |at: &usize| sample.is_numeric(*at) && !names[*at].is_empty() && !names_ids(&names[*at]);
        Some((0..sample.width).filter(is_dimension).collect()).filter(|columns: &Vec<_>| columns.len() > 1)
    }

    /// Fails unless the `columns` that were taken for dimensions are alike. They are a `series` if their names say so.
    fn check_alike(&self, file: &str, columns: &[usize], series: bool) -> Result<()> {
        let (sample, ends) = (&self.sample, [columns[0], columns[columns.len() - 1]]);
        let is_float = |at: &usize| matches!(sample.contents[*at], Content::Floats);
        // Within a matrix, a column that is mostly zero may look like one of integers. At its ends, ids and labels do.
        let is_matrix = series || sample.header.is_none();
        let could_be_float = |at: &usize| {
            !ends.contains(at) || sample.rows.len() < TELLING_ROWS || sample.cells(*at).all(|cell| cell == "0")
        };
        let all_alike = columns.iter().all(|at| is_float(at) || is_matrix && could_be_float(at));
        let together = series || ends[1] + 1 - ends[0] == columns.len();
        if together && (all_alike || !columns.iter().any(is_float)) {
            return Ok(());
        }
        let runs = columns.chunk_by(|a, b| a + 1 == *b && is_float(a) == is_float(b));
        let run = runs.filter(|run| run.len() > 1).max_by_key(|run| (is_float(&run[0]), run.len())).unwrap_or(columns);
        Err(invalid!(
            "{file}: not all of its columns of numbers look like dimensions; name the first and the last that are, as in {}",
            DATASET.with(format!("{}..{}", self.names[run[0]], self.names[run[run.len() - 1]]))
        ))
    }

    fn layout(self, file: &str, purpose: Purpose<'_>) -> Result<Option<Layout>> {
        let (candidates, mut places): (Vec<_>, Vec<_>) = self.candidates().into_iter().unzip();
        let is_guess = purpose == Purpose::Vectors("");
        let asked = if let Purpose::Vectors(name) = purpose { name } else { "" };
        let is_series = candidates.iter().all(|candidate| candidate.name != asked) && !asked.is_empty();
        let unnamed = candidates.iter().position(|candidate| candidate.name.is_empty()).filter(|_| asked == "*");
        let purpose = if is_series { Purpose::Vectors(bare(asked)) } else { purpose };
        let (name, place) = match self.range(asked) {
            Some(columns) => (asked.to_owned(), Place::Columns(columns)),
            None => match unnamed.map_or_else(|| choose(file, &candidates, purpose), |at| Ok(Some(at)))? {
                Some(at) => (candidates[at].name.clone(), places.swap_remove(at)),
                None => match self.all_numbers() {
                    Some(_) if !asked.is_empty() && self.sample.header.is_some() => {
                        return Err(invalid!(
                            "{file}: has no vectors named {asked:?}; give {DATASET} a column of them, or FIRST..LAST"
                        ));
                    }
                    Some(columns) => (String::new(), Place::Columns(columns)),
                    None => return Ok(None),
                },
            },
        };
        if let (Place::Columns(columns), true) = (&place, is_guess) {
            self.check_alike(file, columns, !likeliest(&candidates).is_empty())?;
        }
        let Self { sample: Sample { dialect, width, header, start, decimal_comma, .. }, mut names, labels } = self;
        match &place {
            Place::Cell(at) => names[*at].clear(),
            Place::Columns(all) => all.iter().for_each(|at| names[*at].clear()),
        }
        let others = likeliest(&candidates).into_iter().map(|at| candidates[at].clone());
        let others = others.filter(|other| purpose == Purpose::Listing && other.name != name).collect();
        let mut counts = HashMap::<&String, usize>::new();
        names.iter().for_each(|name| *counts.entry(name).or_default() += 1);
        let tag = |name: &String| if counts[name] > 1 { Tag::Ambiguous } else { Tag::Untyped };
        let named = names.iter().enumerate().filter(|(_, name)| !name.is_empty());
        let columns = named.map(|(at, name)| (at, name.clone(), tag(name))).collect();
        let padded = header.is_none_or(|header| header.iter().any(|name| name != name.trim_ascii()));
        let rows = CsvRows { dialect, width, place, decimal_comma, padded, columns };
        let layout = Layout::new(NAME, framing(dialect), move |chunk, block| rows.parse(chunk, block));
        Ok(Some(Layout { header: start, vectors: Some(name), others, labels, ..layout }))
    }
}

/// The name of a series: `emb` for `emb_` or `emb_*`.
fn bare(prefix: &str) -> &str {
    prefix.trim_end_matches(['*', '_', '-', '.', ' ', '[', '('])
}
