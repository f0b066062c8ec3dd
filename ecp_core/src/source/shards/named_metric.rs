//! The metric that a file's metadata names.

use std::path::Path;

use crate::error::{EcpError, Result, invalid};
use crate::flags::METRIC;
use crate::formats::{Container, Entry};
use crate::metric::Metric;

/// Distances that other tools name, and that no [`Metric`] ranks alike. Any other word is taken to mean something else,
/// as in `metric: accuracy`.
const FOREIGN: [&str; 6] = ["jaccard", "tanimoto", "manhattan", "cityblock", "l1", "chebyshev"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NamedMetric {
    Known(Metric),
    Foreign(&'static str),
}

impl NamedMetric {
    /// What the `distance` or `metric` key of the array, or else of its file, says.
    pub(super) fn of(container: &dyn Container, entry: &Entry) -> Option<Self> {
        [container.details(entry).metadata, container.metadata()].iter().find_map(|metadata| {
            ["distance", "metric"].iter().find_map(|key| Self::parse(metadata.get(*key)?.as_str()?))
        })
    }

    fn parse(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().replace(['_', '-', ' '], "").as_str() {
            "l2" | "euclid" | "euclidean" | "sqeuclidean" => Some(Self::Known(Metric::L2)),
            "cosine" | "angular" | "cos" | "cosinesimilarity" => Some(Self::Known(Metric::Cosine)),
            "ip" | "dot" | "innerproduct" | "dotproduct" | "mips" => Some(Self::Known(Metric::Ip)),
            "hamming" => Some(Self::Known(Metric::Hamming)),
            other => FOREIGN.into_iter().find(|foreign| *foreign == other).map(Self::Foreign),
        }
    }

    /// The one metric that these files name.
    pub(super) fn agreed<'p>(named: impl Iterator<Item = (&'p Path, Self)>) -> Result<Option<Metric>> {
        let mut first = None;
        for (path, named) in named {
            let path = path.display();
            let metric = match named {
                Self::Known(metric) => metric,
                Self::Foreign(name) => {
                    return Err(EcpError::Unsupported(format!(
                        "{path}: names the metric {name}, which ecp does not have; choose another with {METRIC}"
                    )));
                }
            };
            match &first {
                Some((other, theirs)) if *theirs != metric => {
                    return Err(invalid!(
                        "{path}: names the metric {metric}, but {other} names {theirs}; choose one with {METRIC}"
                    ));
                }
                Some(_) => {}
                None => first = Some((path, metric)),
            }
        }
        Ok(first.map(|(_, metric)| metric))
    }
}
