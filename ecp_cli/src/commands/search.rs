//! `ecp search`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::ArgGroup;
use ecp_core::{
    EmbeddingsSource, Hits, HitsFormat, HitsWriter, Id, IdKind, Index, OutputFile, QueryIds, SearchOptions,
    WriteOptions,
};

use crate::args::{FilterArgs, QueryArgs, TableArgs};
use crate::failure::{Failure, Outcome};
use crate::session::Session;
use crate::summary;

/// Find the rows nearest to queries
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("query").args(["queries", "vector", "id", "all"]),
    group = ArgGroup::new("start").args(["queries", "vector", "id", "all", "cursor"]).required(true).multiple(true),
    group = ArgGroup::new("depth").args(["recall", "effort", "exact"]),
    after_help = "\
Examples:
  ecp search emb.ecp --queries q.npy -k 5 --format jsonl
  ecp search docs.ecp --id doc-17 --where lang=en,de --where 'year>=2020' --fields lang
  ecp search docs.ecp --queries questions.parquet --query-ids qid --group-by doc --per-group 2
  ecp search emb.ecp --vector 0.1,-0.2,0.3 --cursor page.json
  ecp search emb.ecp --self --radius 0.05 --output duplicates.parquet"
)]
pub(crate) struct Args {
    /// The index's folder or URL
    index: PathBuf,
    #[command(flatten)]
    file: QueryArgs,
    /// The column of --queries that names each query in the output [default: its row number]
    #[arg(long, value_name = "NAME[:TYPE]", requires = "queries", conflicts_with_all = ["vector", "id", "all"])]
    query_ids: Option<String>,
    /// One query, as numbers separated by commas
    #[arg(long, value_name = "X,Y,...", allow_hyphen_values = true)]
    vector: Option<String>,
    /// Search with the stored row that has this id, and leave it out
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// Search with every stored row, and leave each out of its own answer
    #[arg(long = "self")]
    all: bool,
    /// Hits a query, or groups with --group-by [default: 10, or no limit with --radius]
    #[arg(short, long, value_name = "N")]
    k: Option<usize>,
    /// The share of the true neighbours to find, on average [default: 0.95]
    #[arg(long, value_name = "R")]
    recall: Option<f64>,
    /// Leaves to scan for a query, on average, in place of a recall target
    #[arg(long, value_name = "N")]
    effort: Option<usize>,
    /// Compare with every row
    #[arg(long)]
    exact: bool,
    /// Return only rows at this distance or nearer
    #[arg(long, value_name = "D", allow_hyphen_values = true)]
    radius: Option<f32>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Return the k nearest groups of rows that share a value of this attribute
    #[arg(long, value_name = "NAME", conflicts_with = "cursor")]
    group_by: Option<String>,
    /// Hits for each group [default: 1]
    #[arg(long, value_name = "N", requires = "group_by")]
    per_group: Option<usize>,
    /// Attributes to return with each hit; '*' is all of them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    fields: Vec<String>,
    /// Page through one query's results: each run gives the next k, and keeps its place in this file
    #[arg(long, value_name = "PATH", conflicts_with = "all")]
    cursor: Option<PathBuf>,
    #[command(flatten)]
    table: TableArgs,
    /// Write a file instead: .npz, .parquet, .csv or .jsonl
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Let --output replace a file that is not earlier hits, or that has other fields
    #[arg(long)]
    force: bool,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let format = args.table.format(args.output.as_deref())?;
    let _upload = session.resources().hold_upload(&[args.output.as_deref()]);
    let index = session.open(&args.index)?;
    let options = args.options(session)?;
    let queries = args.file.open(index.row_len())?;
    if let Some(ceiling) = index.recall_ceiling().filter(|_| args.exact) {
        log::info!(
            "the search is exact among the decoded {} rows, which hold {ceiling} of the true neighbours",
            index.store()
        );
    }
    queries.iter().try_for_each(|queries| index.check_queries(queries))?;
    let mut query_ids = args.query_ids(queries.as_ref(), &index)?;
    let by_id = args.all || args.id.is_some();
    let inputs = args.filter.protect(queries.iter().fold(WriteOptions::new().index(&index)?, WriteOptions::source));
    let inputs = query_ids.iter().flat_map(QueryIds::paths).fold(inputs, WriteOptions::input);
    let mut writer = match &args.output {
        Some(path) => {
            let kind = if by_id { index.id_kind() } else { query_ids.as_ref().map_or(IdKind::U64, QueryIds::kind) };
            let write = args.cursor.iter().fold(inputs.clone().force(args.force), WriteOptions::input);
            HitsWriter::to_file_with(path, format, kind, &index, &options, &write)?
        }
        None => HitsWriter::to_stream(
            std::io::stdout(),
            std::io::stdout().is_terminal(),
            format.unwrap_or(HitsFormat::Table),
            &options.clone().fields(index.field_names(&options)?),
        )?,
    };
    let (mut answers, mut rows) = (0u64, 0);
    let mut write = |query: Id, hits: Hits| {
        (answers, rows) = (answers + 1, rows + hits.len() as u64);
        log::debug!("query {query}: {:?}", hits.stats());
        writer.push(&query, &hits)
    };
    let id = args.id.as_deref().map(|id| index.stored_id(id)).transpose()?;
    let vector = args.vector.as_deref().map(parse_vector).transpose()?;
    let mut name = |number: u64| query_ids.as_mut().map_or(Ok(Id::U64(number)), QueryIds::next_id);
    let mut saved = None;
    match (&args.cursor, &queries, vector, id) {
        (Some(path), ..) if path.to_string_lossy().contains("://") => {
            return Err(Failure::usage("--cursor keeps its place in a local file; give a path, not a URL"));
        }
        (Some(path), _, vector, id) => {
            let vector = queries.as_ref().map_or(Ok(vector), |queries| only_row(&index, queries).map(Some))?;
            // Any file will do here, as only a cursor can be resumed.
            let file = saved.insert(OutputFile::create(path, "", &inputs)?);
            let mut cursor = open_cursor(&index, path, vector, id.as_ref(), &options)?;
            let page = cursor.next_page(options.limit().unwrap_or(usize::MAX))?;
            file.put(&cursor.save())?;
            file.prepare()?;
            write(id.map_or_else(|| name(0), Ok)?, page)?;
        }
        (_, Some(queries), ..) => index.search_source(queries, &options, |number, hits| write(name(number)?, hits))?,
        (_, _, Some(vector), _) => write(Id::U64(0), index.search(&vector, &options)?)?,
        (.., Some(id)) => write(id.clone(), index.search_by_id(id, &options)?)?,
        _ => index.search_self(&options, write)?,
    }
    session.clear_progress();
    // The cursor moves on only once its page has been delivered.
    match saved {
        Some(cursor) => writer.finish_then(|| cursor.commit().map(|_| session.note_commit())),
        None => writer.finish(),
    }?;
    match args.output.as_ref().filter(|_| session.reports_json()) {
        Some(path) => summary::wrote_table(path, rows, serde_json::json!({"queries": answers}), session),
        None => Ok(()),
    }
}

impl Args {
    fn options(&self, session: &Session) -> Outcome<SearchOptions> {
        let options = self
            .k
            .map_or_else(SearchOptions::default, SearchOptions::top)
            .fields(&self.fields)
            .resources(session.resources());
        let options = self.recall.into_iter().fold(options, SearchOptions::recall);
        let options = self.effort.into_iter().fold(options, SearchOptions::effort);
        let options =
            self.radius.into_iter().fold(if self.exact { options.exact() } else { options }, SearchOptions::radius);
        let options = self.group_by.iter().fold(options, SearchOptions::group_by);
        let options = self.per_group.into_iter().fold(options, SearchOptions::per_group);
        Ok(self.filter.open()?.into_iter().fold(options, SearchOptions::filter))
    }

    fn query_ids(&self, queries: Option<&EmbeddingsSource<'_>>, index: &Index) -> Outcome<Option<QueryIds>> {
        let (Some(name), Some(queries)) = (&self.query_ids, queries) else { return Ok(None) };
        if let Some(path) =
            self.output.as_ref().filter(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("npz")))
        {
            let path = path.display();
            return Err(Failure::usage(format!(
                "{path}: npz has no place for --query-ids; write .parquet, .csv or .jsonl"
            )));
        }
        Ok(Some(QueryIds::new(queries.column(name)?, queries, index)?))
    }
}

/// Also takes a list as Python, numpy or JSON print it.
fn parse_vector(text: &str) -> Outcome<Vec<f32>> {
    let list = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']).trim().trim_end_matches(',');
    let words: Vec<&str> =
        if list.contains(',') { list.split(',').map(str::trim).collect() } else { list.split_whitespace().collect() };
    let number = |word: &&str| {
        word.parse()
            .map_err(|_| Failure::usage(format!("--vector: {word:?} is not a number; write it like 0.1,-0.2,0.3")))
    };
    words.iter().map(number).collect()
}

fn only_row(index: &Index, queries: &EmbeddingsSource<'_>) -> Outcome<Vec<f32>> {
    match queries.shape()?.0 {
        1 => Ok(index.read_queries(queries, 0..1)?),
        rows => Err(Failure::usage(format!("--cursor pages through one query, but --queries holds {rows}"))),
    }
}

fn open_cursor(
    index: &Index,
    path: &Path,
    vector: Option<Vec<f32>>,
    id: Option<&Id>,
    options: &SearchOptions,
) -> Outcome<ecp_core::Cursor> {
    let shown = path.display();
    let is_new = match std::fs::metadata(path) {
        Ok(file) => file.len() == 0,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => true,
        Err(error) => return Err(Failure::io("read", path, &error)),
    };
    match (is_new, vector, id) {
        (true, Some(vector), _) => Ok(index.cursor(&vector, options)?),
        (true, _, Some(id)) => Ok(index.cursor_by_id(id, options)?),
        (true, ..) => {
            Err(Failure::usage(format!("{shown}: no such cursor; start one with --vector, --id or --queries")))
        }
        (false, vector, id) => {
            let file = std::fs::File::open(path).map_err(|error| Failure::io("read", path, &error))?;
            let cursor = index.resume_from(file, options).map_err(|error| Failure::from(error).about(path))?;
            let stored = id.map(|id| index.get(id)).transpose()?.flatten().map(|row| row.vector);
            if vector.or(stored).is_some_and(|query| query != cursor.query()) {
                return Err(Failure::usage(format!(
                    "{shown}: the cursor is for another query; delete it, or name another file"
                )));
            }
            Ok(cursor)
        }
    }
}
