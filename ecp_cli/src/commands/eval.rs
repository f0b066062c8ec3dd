//! `ecp eval`.

use std::path::PathBuf;

use ecp_core::{EmbeddingsSource, EvalOptions, EvalPoint};

use crate::args::QueryArgs;
use crate::failure::Outcome;
use crate::render;
use crate::session::Session;

/// Measure recall, speed and latency by effort, against exact neighbours
///
/// Without --queries it uses up to 1,000 stored rows, each left out of its own answer.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp eval emb.ecp
  ecp eval sift.ecp --queries sift.h5 --dataset test --truth neighbors --plot sift.svg
  ecp eval images.ecp --queries captions.npy --calibrate")]
pub(crate) struct Args {
    /// The index's folder
    index: PathBuf,
    #[command(flatten)]
    file: QueryArgs,
    /// An array of true neighbours in the same file [default: computed]
    #[arg(long, value_name = "NAME", requires = "queries")]
    truth: Option<String>,
    /// Neighbours a query
    #[arg(short, long, value_name = "N", default_value_t = 10)]
    k: usize,
    /// Efforts to measure [default: rising until recall reaches 0.99]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    effort: Vec<usize>,
    /// Recall targets to measure
    #[arg(long, value_name = "R", value_delimiter = ',')]
    recall: Vec<f64>,
    /// First fit the index's recall targets to these queries, and store them with it
    #[arg(long, requires = "queries")]
    calibrate: bool,
    /// Draw recall against speed
    #[arg(long, value_name = "PATH.svg")]
    plot: Option<PathBuf>,
    /// The form of the report
    #[arg(long, default_value = "table", value_parser = ["table", "json"])]
    format: String,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let queries = args.file.open()?;
    if let Some(queries) = queries.as_ref().filter(|_| args.calibrate) {
        let mut writer = session.writer(&args.index)?;
        writer.calibrate(queries)?;
        let generation = writer.commit()?;
        log::info!("generation {generation} is calibrated on these queries");
    }
    let query_bytes = queries
        .as_ref()
        .map(EmbeddingsSource::shape)
        .transpose()?
        .map_or(4 << 20, |(rows, dim)| rows * (8 * dim + 64 * args.k.min(1 << 16)));
    let mut options = EvalOptions::top(args.k)
        .efforts(args.effort.clone())
        .recalls(args.recall.clone())
        .resources(session.resources());
    if let Some((path, truth)) = args.file.queries.as_ref().zip(args.truth.as_ref()) {
        options = options.truth(path, truth);
    }
    let evaluation = session.open(&args.index, query_bytes as u64)?.evaluate(queries.as_ref(), &options)?;
    session.clear_progress();
    if let Some(path) = &args.plot {
        render::save(
            path,
            evaluation.to_svg(&args.index.file_name().unwrap_or_default().to_string_lossy()).as_bytes(),
        )?;
    }
    if args.format == "json" {
        return render::print(&render::json(&evaluation));
    }
    let header = ["effort", &format!("recall@{}", args.k), "queries/s", "p50 ms", "p99 ms", "scanned", "reranked"]
        .map(String::from);
    render::print(&render::table([header].into_iter().chain(evaluation.points.iter().map(row))))
}

fn row(point: &EvalPoint) -> [String; 7] {
    let EvalPoint { effort, target, recall, qps, p50_ms, p99_ms, rows_scanned, rows_reranked, .. } = point;
    [
        target.map_or(effort.to_string(), |target| format!("{effort} (for {target})")),
        format!("{recall:.4}"),
        format!("{qps:.0}"),
        format!("{p50_ms:.3}"),
        format!("{p99_ms:.3}"),
        format!("{rows_scanned:.0}"),
        format!("{rows_reranked:.0}"),
    ]
}
