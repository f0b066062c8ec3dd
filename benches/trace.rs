//! Follows searches through every leaf, and writes what they saw and what they had missed, for `fit_stopping.py`.
//!
//! Usage: `trace INDEX QUERIES OUTPUT KS HIDDEN top|radius [CONDITION]`. The queries take the comma-separated `KS` in
//! turn, and each is denied its `HIDDEN` nearest rows. With `radius`, the distance of the k-th row takes the place of k.
//! The output is rows of f32: the query's number, its k, the leaves scanned, the share missed, and the inputs.
//! With no arguments it prints the number of inputs, without links and with, and the largest k that follows links.

use std::error::Error;

use ecp_core::internals::{INPUTS, LINKED_INPUTS, MOST_LINKED_K, Tracing, trace};
use ecp_core::{EmbeddingsSource, Filter, Index, SearchOptions};

/// The margins of reranking that are taken in turn, since the inputs depend on them a little.
const RECALLS: [f32; 3] = [0.95, 0.9, 0.98];
/// Looks are close enough for the share missed between them to be interpolated.
const GROWTH: f32 = 1.25;
/// A search of one leaf in this many is near enough to the truth to choose a radius, or the rows to hide.
const LEAVES_PER_SEARCHED: usize = 6;
/// An answer of fewer rows is small.
const SMALL_K: usize = 10;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.is_empty() {
        println!("{INPUTS} {LINKED_INPUTS} {MOST_LINKED_K}");
        return Ok(());
    }
    let [index, queries, output, ks, hidden, kind, conditions @ ..] = &arguments[..] else {
        return Err("usage: trace INDEX QUERIES OUTPUT KS HIDDEN top|radius [CONDITION]".into());
    };
    let (index, queries) = (Index::open(index)?, EmbeddingsSource::open(queries, "")?);
    let (ks, hidden) = (ks.split(',').map(str::parse).collect::<Result<Vec<usize>, _>>()?, hidden.parse()?);
    let filter = conditions.first().map(|text| index.prepare(&text.parse()?)).transpose()?;
    let (all, inputs) =
        index.info().map(|info| (info.leaves, if info.linked_rows > 0 { LINKED_INPUTS } else { INPUTS }))?;
    let deep = all.div_ceil(LEAVES_PER_SEARCHED) + 1;
    let mut table = Vec::new();
    for (number, query) in queries.read_vecs(0, queries.shape()?.0)?.rows().into_iter().enumerate() {
        let (query, k) = (&query.to_vec(), ks[number % ks.len()]);
        let nearest = |k| index.search(query, &SearchOptions::top(k).effort(deep));
        let mut options = match kind.as_str() {
            "radius" => SearchOptions::default().radius(nearest(k)?.distances()[k - 1]),
            _ => SearchOptions::top(k),
        };
        // A near row that escapes being hidden stays in a far leaf, as it does when users exclude earlier hits. It would
        // be the whole of a small answer, so there none escapes.
        let seen = |count| {
            if k < SMALL_K { index.search(query, &SearchOptions::top(count).effort(all - 1)) } else { nearest(count) }
        };
        let hide = (hidden > 0).then(|| seen(hidden)).transpose()?.map(|hits| Filter::exclude(hits.ids().to_vec()));
        for filter in filter.clone().into_iter().chain(hide) {
            options = options.filter(filter);
        }
        let tracing = Tracing { recall: RECALLS[number % RECALLS.len()], growth: GROWTH, unseen: 0.0 };
        // In a small index, hiding rows may keep a search from following links.
        for look in trace(&index, query, &options, tracing)?.into_iter().filter(|look| look.inputs.len() == inputs) {
            table.extend([number as f32, k as f32, look.leaves as f32, look.missed]);
            table.extend(look.inputs);
        }
    }
    Ok(std::fs::write(output, table.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<u8>>())?)
}
