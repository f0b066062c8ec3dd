//! `ecp info`.

use std::path::PathBuf;

use ecp_core::{EcpError, FileInfo, Index, IndexInfo, OpenOptions, describe_file, format_size};
use serde_json::Value;

use crate::failure::Outcome;
use crate::session::Session;
use crate::{render, summary};

/// Describe an index, or list the arrays of a file
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ecp info emb.ecp
  ecp info model.safetensors --format json")]
pub(crate) struct Args {
    /// An index's folder, or a file of embeddings
    #[arg(value_name = "INDEX|FILE")]
    path: PathBuf,
    /// The form of the report
    #[arg(long, default_value = "table", value_parser = ["table", "json", "yaml"])]
    format: String,
}

/// A table is for a screen, so it lists this many input files at most, and its bars and values fit a line.
const FILES_SHOWN: usize = 20;
const BAR_WIDTH: u64 = 40;
const VALUE_WIDTH: usize = 100;
/// With this share of its rows deleted, an index has enough to gain from compacting that the table says so.
const NOTABLE_DELETED_SHARE: f64 = 0.2;

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    fn show<T: serde::Serialize>(info: &T, format: &str, table: fn(&T) -> String) -> Outcome {
        render::print(&match format {
            "json" => render::json(info),
            "yaml" => render::yaml(info),
            _ => table(info),
        })
    }
    match Index::open_with(&args.path, &OpenOptions::new().within(&session.resources())) {
        Ok(index) => show(&index.info()?, &args.format, index_table),
        Err(EcpError::NotFound(_)) if !args.path.exists() => {
            show(&describe_file(&args.path)?, &args.format, file_table)
        }
        Err(EcpError::InvalidInput(_)) => show(&describe_file(&args.path)?, &args.format, file_table),
        Err(error) => Err(error.into()),
    }
}

fn index_table(info: &IndexInfo) -> String {
    let (sizes, health) = (&info.leaf_size, &info.health);
    let list = |items: Vec<String>| if items.is_empty() { "none".to_owned() } else { items.join(", ") };
    let attributes = info
        .attributes
        .iter()
        .map(|attribute| format!("{} ({})", attribute.name, attribute.kind.map_or("null", |kind| kind.name())));
    let fitted = match info.calibration.source {
        "queries" => match info.calibration.stored_queries {
            1 => "on 1 stored query".to_owned(),
            count => format!("on {count} stored queries"),
        },
        "rows" => "on the index's own rows".to_owned(),
        other => other.to_owned(),
    };
    let advice =
        if health.retrain_due || health.deleted_share > NOTABLE_DELETED_SHARE { "; `ecp compact` is due" } else { "" };
    let facts = [
        ("rows", info.rows.to_string()),
        ("dim", info.dim.to_string()),
        ("dtype", info.dtype.to_string()),
        ("store", format!("{}{}", info.store, summary::ceiling(info))),
        ("metric", info.metric.to_string()),
        ("ids", info.id_kind.to_string()),
        ("attributes", list(attributes.collect())),
        (
            "tree",
            format!("leaves {}, levels {}, leaders {}, seed {}", info.leaves, info.levels, info.leaders, info.seed),
        ),
        (
            "leaf size",
            format!("min {}, median {}, max {} (target {})", sizes.min, sizes.median, sizes.max, sizes.target),
        ),
        (
            "fit",
            format!(
                "growth {:.2}x, skew {:.2}, {:.1}% deleted{advice}",
                health.growth,
                health.skew,
                100.0 * health.deleted_share
            ),
        ),
        (
            "optimized",
            match info.linked_rows {
                0 => "no".to_owned(),
                linked if linked == info.rows => "yes".to_owned(),
                linked => format!("{linked} of {} rows; `ecp optimize` links the rest", info.rows),
            },
        ),
        ("calibration", fitted),
        (
            "effort",
            list(
                info.calibration
                    .points
                    .iter()
                    .map(|point| format!("{} for recall {}", point.effort, point.recall))
                    .collect(),
            ),
        ),
        ("size", format!("{} (parts {}, segments {})", format_size(info.bytes), info.parts, info.segments)),
        (
            "read in place",
            match &info.in_place[..] {
                [] => "no".to_owned(),
                [only] => format!("from {only}"),
                [first, rest @ ..] => format!("from {first} and {} more", rest.len()),
            },
        ),
        ("generation", info.generation.to_string()),
        ("tag", info.tag.clone().unwrap_or("none".to_owned())),
        ("meta", list(info.meta.iter().map(|(key, value)| format!("{key}={value}")).collect())),
        ("format version", info.format_version.to_string()),
    ];
    let mut sections = vec![render::table(facts.map(|(name, value)| [name.to_owned(), value]))];
    if let Some(tallest) = sizes.histogram.iter().map(|bucket| bucket.leaves).max() {
        let bars = sizes.histogram.iter().map(|bucket| {
            [
                format!("{}-{}", bucket.from, bucket.to),
                bucket.leaves.to_string(),
                "#".repeat((BAR_WIDTH * bucket.leaves).div_ceil(tallest) as usize),
            ]
        });
        sections.push(render::table([["leaf size", "leaves", "histogram"].map(String::from)].into_iter().chain(bars)));
    }
    if !info.sources.is_empty() {
        let files = info
            .sources
            .iter()
            .take(FILES_SHOWN)
            .map(|file| [file.first_row.to_string(), file.rows.to_string(), file.path.clone()]);
        let more = info.sources.len().saturating_sub(FILES_SHOWN);
        let more = if more > 0 { format!("and {more} more, which --format json lists\n") } else { String::new() };
        sections.push(
            render::table([["first row", "rows", "input file"].map(String::from)].into_iter().chain(files)) + &more,
        );
    }
    sections.join("\n")
}

fn file_table(info: &FileInfo) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let brief = |text: String| {
        if text.chars().count() > VALUE_WIDTH {
            text.chars().take(VALUE_WIDTH - 3).collect::<String>() + "..."
        } else {
            text
        }
    };
    let shape = |axes: &[u64]| axes.iter().map(u64::to_string).collect::<Vec<_>>().join(" x ");
    let arrays = info.arrays.iter().map(|array| {
        let metadata =
            array.metadata.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect::<Vec<_>>().join(", ");
        let (chunks, compression) = (array.chunks.as_deref().map(shape), array.compression.clone());
        let cells = [
            array.name.clone(),
            shape(&array.shape),
            array.dtype.clone(),
            chunks.unwrap_or_default(),
            compression.unwrap_or_default(),
            brief(metadata),
        ];
        cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
    });
    let metadata = info.metadata.iter().map(|(key, value)| [key.clone(), brief(plain(value))]);
    let header = ["name", "shape", "dtype", "chunks", "compression", "metadata"].map(String::from);
    render::table([["format".to_owned(), info.format.clone()]].into_iter().chain(metadata))
        + "\n"
        + &render::table([header].into_iter().chain(arrays))
}
