//! `ecp eval`.

use std::path::PathBuf;

use ecp_core::{EvalOptions, EvalPoint, Evaluation, IndexWriter, OutputFile, WriteOptions};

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
    /// The index's folder or URL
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
    /// Let --plot replace a file that is not an earlier plot
    #[arg(long)]
    force: bool,
    /// The form of the report
    #[arg(long, default_value = "table", value_parser = ["table", "json"])]
    format: String,
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let _upload = session.resources().hold_upload(&[args.plot.as_deref()]);
    let queries = args.file.open(session.open(&args.index)?.row_len())?;
    let write = queries.iter().fold(WriteOptions::new().force(args.force), WriteOptions::source);
    let write = write.index(&session.open(&args.index)?)?;
    let mut plot =
        args.plot.as_ref().map(|path| OutputFile::create(path, Evaluation::SVG_START, &write)).transpose()?;
    let options = args.options(session);
    // A commit that trained a new tree would publish another index than the one measured.
    let mut writer =
        args.calibrate.then(|| session.writer(&args.index)).transpose()?.map(|writer| writer.auto_retrain(false));
    let evaluation = match writer.as_mut().zip(queries.as_ref()) {
        Some((writer, queries)) => writer.calibrate_and_evaluate(queries, &options),
        None => session.open(&args.index)?.evaluate(queries.as_ref(), &options),
    }?;
    session.clear_progress();
    if let Some(plot) = &mut plot {
        plot.put(evaluation.to_svg(&args.index.file_name().unwrap_or_default().to_string_lossy()).as_bytes())?;
        plot.prepare()?;
    }
    render::print_before_commit(&if args.format == "json" { render::json(&evaluation) } else { table(&evaluation) })?;
    let mut commit = || writer.as_mut().map(IndexWriter::commit).transpose();
    let generation = match plot {
        Some(plot) => plot.commit_then(commit),
        None => commit(),
    }?;
    if let Some(generation) = generation {
        session.note_commit();
        log::info!("generation {generation} is calibrated on these queries");
    }
    Ok(())
}

impl Args {
    fn options(&self, session: &Session) -> EvalOptions {
        let options = EvalOptions::top(self.k)
            .efforts(self.effort.clone())
            .recalls(self.recall.clone())
            .resources(session.resources());
        match self.file.queries.as_ref().zip(self.truth.as_ref()) {
            Some((path, truth)) => options.truth(path, truth),
            None => options,
        }
    }
}

fn table(evaluation: &Evaluation) -> String {
    let recall = format!("recall@{}", evaluation.k);
    let header = ["effort", &recall, "queries/s", "p50 ms", "p99 ms", "scanned", "reranked"].map(String::from);
    render::table([header].into_iter().chain(evaluation.points.iter().map(row)))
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
