//! Indexes that were stored in each released format version open whole, and take changes.

use std::path::{Path, PathBuf};

use ecp_core::{FORMAT_VERSION, Filter, Id, Index, IndexWriter, Input, Metric, OpenOptions, SearchOptions};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rows::*;
use crate::scratch::Scratch;

#[derive(Deserialize)]
struct Expected {
    id: Id,
    vector: Vec<f32>,
    attributes: Value,
}

fn check(index: &Index, metric: Metric, expected: &[Expected]) -> Outcome {
    assert_eq!((index.len(), index.metric()), (expected.len(), metric));
    for row in expected {
        let stored = index.get(&row.id)?.ok_or("a row is missing")?;
        let attributes: Value = stored.attributes.iter().map(|(name, value)| (name, json!(value))).collect();
        assert_eq!((&stored.vector, &attributes), (&row.vector, &row.attributes));
    }
    let rows = Rows { values: expected.iter().flat_map(|row| &row.vector).copied().collect(), dim: index.dim() };
    let (mut found, mut reranked, queries) = (0, 0, rows.pick(0..100));
    for (query, truth) in queries.iter().zip(rows.truth(metric, &queries, 10)) {
        let exact = index.search(query, &SearchOptions::top(10).exact())?;
        assert!(exact.distances().iter().zip(&truth).all(|(found, (distance, _))| close(*found, *distance)));
        let hits = index.search(query, &SearchOptions::top(10).effort(6))?;
        found += truth.iter().filter(|(_, row)| hits.ids().contains(&expected[*row as usize].id)).count();
        reranked += hits.stats().rows_reranked;
    }
    // This holds only if the tree and the codes mean what they did.
    assert!(found > 850 && reranked < 10_000, "{metric}: {found} of 1,000 found, with {reranked} reranked");
    if !index.attributes().is_empty() {
        let hits = index.search(rows.row(0), &SearchOptions::top(rows.len()).filter(Filter::eq("tag", "é3")))?;
        assert_eq!(hits.len(), expected.iter().filter(|row| row.attributes["tag"] == "é3").count());
    }
    Ok(())
}

#[test]
fn an_index_of_every_version_opens_whole_and_can_be_changed() -> Outcome {
    let scratch = Scratch::new();
    for (version, metric) in (1..=FORMAT_VERSION).flat_map(|version| METRICS.map(|metric| (version, metric))) {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}/{metric}.ecp"));
        let lines = std::fs::read_to_string(stored.with_extension("jsonl"))?;
        let mut expected: Vec<Expected> = lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        let (index, copy) = (verified(&stored), scratch.fresh());
        let info = index.info()?;
        assert!(info.format_version == version && info.segments > 1 && info.health.deleted_rows > 0);
        assert_eq!(index.tag(), Some(&*metric.to_string()));
        check(&index, metric, &expected)?;

        for (path, bytes) in files(&stored) {
            std::fs::create_dir_all(copy.join(&path).parent().ok_or("no folder")?)?;
            std::fs::write(copy.join(path), bytes)?;
        }
        let (mut writer, moved) = (IndexWriter::open(&copy)?, expected.remove(0));
        writer.delete([expected.remove(0).id])?;
        let vectors = Rows { values: moved.vector.clone(), dim: index.dim() };
        writer.upsert(Input::from(&vectors.source()).ids(vec![moved.id.clone()]))?;
        expected.push(moved);
        writer.commit()?;
        assert_eq!(Index::open(&copy)?.info()?.format_version, FORMAT_VERSION);
        let rows_kept =
            |(path, bytes): (PathBuf, Vec<u8>)| std::fs::read(copy.join(path)).is_ok_and(|now| now == bytes);
        assert!(files(&stored).into_iter().filter(|(path, _)| path.ends_with("vectors/c.0.0")).any(rows_kept));
        check(&verified(&copy), metric, &expected)?;
        writer.compact()?;
        writer.commit()?;
        check(&verified(&copy), metric, &expected)?;
    }
    Ok(())
}

#[test]
fn damage_to_an_index_of_any_version_is_an_error() -> Outcome {
    let scratch = Scratch::new();
    for version in 1..=FORMAT_VERSION {
        let (stored, copy) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}/ip.ecp")), scratch.fresh());
        for (path, mut bytes) in files(&stored) {
            if path.ends_with("vectors/c.0.0") {
                bytes[5] ^= 4;
            }
            std::fs::create_dir_all(copy.join(&path).parent().ok_or("no folder")?)?;
            std::fs::write(copy.join(path), bytes)?;
        }
        for open in [OpenOptions::new(), OpenOptions::new().memory(32 << 20)] {
            assert_mentions(Index::open_with(&copy, &open)?.get(u64::MAX).unwrap_err(), &["vectors/c.0.0", "checksum"]);
        }
    }
    Ok(())
}
