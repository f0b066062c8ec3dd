//! Groups of flags that several commands take.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ecp_core::{
    EcpError, EmbeddingDtype, EmbeddingsSource, Filter, HitsFormat, IndexBuilder, Input, Leaders, Metric, OnDuplicate,
    SyncOptions,
};

use crate::failure::{Failure, Outcome};
use crate::session::Session;

/// A flag that takes one of the library's names, which help and completion then list.
pub(crate) fn named<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = EcpError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

pub(crate) const STORED_TYPES: &[&str] = &["f32", "f16", "bf16"];

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub(crate) struct InputArgs {
    /// Files, folders or globs of vectors, or indexes, which are stacked, or - for stdin. The format is found from the content
    #[arg(long, short, required = true, num_args = 1.., value_name = "PATH")]
    pub(crate) input: Vec<PathBuf>,
    /// The array, tensor or column of vectors [default: the only 2-D numeric one]
    #[arg(long, short, value_name = "NAME")]
    dataset: Option<String>,
    /// Skip rows that hold NaN or infinity, or are null, instead of failing. The other rows keep their ids
    #[arg(long)]
    skip_invalid: bool,
    /// The array or column of ids, in the input or in --ids-file [default: those of --ids-file, or row numbers]
    #[arg(long, value_name = "NAME")]
    ids: Option<String>,
    /// Number the rows, even if --ids-file or the index has ids
    #[arg(long, conflicts_with = "ids")]
    no_ids: bool,
    /// Arrays or columns to store as attributes, from the input or from --ids-file; '*' is all of them.
    /// TYPE is bool, int, float, text or time
    #[arg(long, value_name = "NAME[:TYPE]", value_delimiter = ',')]
    attrs: Vec<String>,
    /// Files of ids and attributes: npy, Parquet, CSV, JSON lines, or text with one id a line
    #[arg(long, num_args = 1.., value_name = "PATH")]
    ids_file: Vec<PathBuf>,
    /// What to do with an id that the input repeats [default: error; last with --replace]
    #[arg(long, value_name = "RULE", value_parser = named::<OnDuplicate>(&["error", "first", "last"]))]
    on_duplicate: Option<OnDuplicate>,
}

impl InputArgs {
    /// Text is parsed into a scratch file beside `index`, which has `dim` dimensions if it exists.
    pub(crate) fn open(
        &self,
        index: &Path,
        dim: Option<usize>,
        session: &Session,
    ) -> Outcome<EmbeddingsSource<'static>> {
        let open = || EmbeddingsSource::open_for(&self.input, self.dataset.as_deref().unwrap_or_default(), dim);
        Ok(session.resources().opening(Some(index), open)?)
    }

    pub(crate) fn sync_options(&self) -> SyncOptions {
        let options = SyncOptions::new().attrs(&self.attrs).ids_file(&self.ids_file);
        let options = options.numbered(self.no_ids).skip_invalid(self.skip_invalid);
        let options = self.ids.iter().fold(self.dataset.iter().fold(options, SyncOptions::dataset), SyncOptions::ids);
        self.on_duplicate.into_iter().fold(options, SyncOptions::on_duplicate)
    }

    /// The vectors of `source`, with the columns that the flags name.
    pub(crate) fn with_columns<'a>(&self, source: &'a EmbeddingsSource<'a>, session: &Session) -> Outcome<Input<'a>> {
        let (input, ids) =
            (Input::from(source).within(&session.resources()).skip_invalid(self.skip_invalid), self.ids.as_deref());
        let input = if self.no_ids { input.numbered() } else { input };
        let input = match &self.ids_file[..] {
            [] => input.columns(&self.input, ids, &self.attrs),
            files => input.columns(&self.input, None, &[""; 0])?.ids_file(files, ids, &self.attrs),
        }?;
        Ok(match self.on_duplicate {
            Some(rule) => input.on_duplicate(rule),
            None => input,
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Index")]
pub(crate) struct IndexArgs {
    /// How rows are compared: squared Euclidean distance, inner product or cosine [default: l2]
    #[arg(long, value_parser = named::<Metric>(&["l2", "ip", "cosine"]))]
    metric: Option<Metric>,
    /// The type to store rows in [default: their own]
    #[arg(long, value_name = "DTYPE", value_parser = named::<EmbeddingDtype>(STORED_TYPES))]
    store: Option<EmbeddingDtype>,
    /// Replace an existing index. Anything that is not an index is never replaced
    #[arg(long)]
    force: bool,
    /// Rows in a leaf [default: from 80, growing slowly with the rows]
    #[arg(long, value_name = "N")]
    leaf_size: Option<usize>,
    /// Make exactly this many leaves, by a full k-means, to export as clusters
    #[arg(long, value_name = "N")]
    leaves: Option<usize>,
    /// Levels of the tree [default: as few as keep a node's children near 100]
    #[arg(long, value_name = "N")]
    levels: Option<usize>,
    /// How centres are chosen; random is classic eCP [default: kmeans]
    #[arg(long, value_parser = named::<Leaders>(&["kmeans", "random"]))]
    leaders: Option<Leaders>,
    /// A file whose rows are to be the leaves
    #[arg(long, value_name = "PATH")]
    centroids: Option<PathBuf>,
    /// Seeds the sample and the clustering
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    meta: MetaArgs,
}

impl IndexArgs {
    pub(crate) fn builder(&self, session: &Session) -> Outcome<IndexBuilder> {
        let builder = IndexBuilder::new().seed(self.seed).force(self.force).resources(session.resources());
        let builder = self.metric.into_iter().fold(builder, IndexBuilder::metric);
        let builder = self.store.into_iter().fold(builder, IndexBuilder::store);
        let builder = self.leaf_size.into_iter().fold(builder, IndexBuilder::leaf_size);
        let builder = self.leaves.into_iter().fold(builder, IndexBuilder::leaves);
        let builder = self.levels.into_iter().fold(builder, IndexBuilder::levels);
        let builder = self.leaders.into_iter().fold(builder, IndexBuilder::leaders);
        let builder = self.meta.add_to(builder)?;
        Ok(match &self.centroids {
            Some(path) => builder.centroids(&EmbeddingsSource::open(path, "")?)?,
            None => builder,
        })
    }
}

#[derive(Args)]
pub(crate) struct MetaArgs {
    /// Text to store with the index; repeat for more. With model=NAME, files that name another model are refused
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) meta: Vec<String>,
}

impl MetaArgs {
    pub(crate) fn add_to(&self, builder: IndexBuilder) -> Outcome<IndexBuilder> {
        Ok(meta_pairs(&self.meta)?.into_iter().fold(builder, |builder, (key, value)| builder.meta(key, value)))
    }
}

pub(crate) fn meta_pairs(pairs: &[String]) -> Outcome<Vec<(&str, &str)>> {
    let wrong = |pair| Failure::usage(format!("--meta {pair:?} is not KEY=VALUE"));
    pairs
        .iter()
        .map(|pair| pair.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or_else(|| wrong(pair)))
        .collect()
}

/// The `--format` of a command that prints a table, or with `--output` writes it.
#[derive(Args)]
pub(crate) struct TableArgs {
    /// The form of the text [default: table]. With --output, json prints a summary on stdout for a program to read
    #[arg(long, value_parser = ["table", "jsonl", "csv", "json"])]
    format: Option<String>,
}

impl TableArgs {
    pub(crate) fn format(&self, output: Option<&Path>) -> Outcome<Option<HitsFormat>> {
        match (self.format.as_deref(), output) {
            (Some("json"), Some(_)) => Ok(None),
            (Some("json"), None) => {
                Err(Failure::usage("--format json summarises what --output wrote; for the rows themselves, use jsonl"))
            }
            (format, _) => Ok(format.map(str::parse).transpose()?),
        }
    }
}

/// Flags that name a file of queries.
#[derive(Args)]
pub(crate) struct QueryArgs {
    /// A file of queries, one a row, or - for stdin
    #[arg(long, value_name = "PATH")]
    pub(crate) queries: Option<PathBuf>,
    /// The array of queries [default: the only 2-D numeric one]
    #[arg(long, short, value_name = "NAME", requires = "queries")]
    dataset: Option<String>,
}

impl QueryArgs {
    pub(crate) fn open(&self, dim: usize) -> Outcome<Option<EmbeddingsSource<'static>>> {
        let dataset = self.dataset.as_deref().unwrap_or_default();
        Ok(self.queries.as_ref().map(|path| EmbeddingsSource::open_for(&[path], dataset, Some(dim))).transpose()?)
    }
}

/// The filter that passes a row only if every condition does.
pub(crate) fn all_of(conditions: &[String]) -> Outcome<Option<Filter>> {
    let filters = conditions.iter().map(|condition| condition.parse()).collect::<Result<Vec<Filter>, _>>()?;
    Ok(filters.into_iter().reduce(Filter::and))
}
