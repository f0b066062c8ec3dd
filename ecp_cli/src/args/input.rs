//! Flags that name the rows to store, with their ids and attributes.

use std::path::{Path, PathBuf};

use clap::Args;
use ecp_core::{EmbeddingsSource, Input, OnDuplicate, SyncOptions};

use super::choices::named;
use crate::failure::Outcome;
use crate::session::Session;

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
    /// TYPE is bool, int, float, text, time, int[] or text[]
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
