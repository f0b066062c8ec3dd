//! Flags that shape a new index.

use std::path::PathBuf;

use clap::Args;
use ecp_core::{EmbeddingsSource, IndexBuilder, Leaders, Metric, Store};

use super::choices::{METRICS, STORES, named};
use super::meta::MetaArgs;
use crate::failure::Outcome;
use crate::session::Session;

#[derive(Args)]
#[command(next_help_heading = "Index")]
pub(crate) struct IndexArgs {
    /// How rows are compared: squared Euclidean distance, inner product, cosine, or differing bits [default: the one that the file names, or l2]
    #[arg(long, value_parser = named::<Metric>(METRICS))]
    metric: Option<Metric>,
    /// The type to store rows in, or q8, q6 or q4 to round them to that many bits a value [default: their own]
    #[arg(long, value_name = "DTYPE", value_parser = named::<Store>(STORES))]
    store: Option<Store>,
    /// Store no rows, and read them from the input's own files, which must be uncompressed and stay as they are
    #[arg(long)]
    in_place: bool,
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
        let builder = IndexBuilder::new()
            .seed(self.seed)
            .force(self.force)
            .in_place(self.in_place)
            .resources(session.resources());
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
