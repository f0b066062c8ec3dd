//! Damaged files are named, and never crash a reader. `--nocapture` shows the counts.

use std::path::{Path, PathBuf};

use ecp_core::{
    EcpError, Export, Filter, Index, IndexBuilder, IndexWriter, Input, OpenOptions, Resources, SearchOptions, Value,
    WriteOptions, verify,
};

use crate::rows::*;
use crate::scratch::Scratch;

/// An index with every kind of array.
fn furnished(scratch: &Scratch) -> Outcome<PathBuf> {
    let (path, rows) = (scratch.fresh(), Rows::blobs(1, 800, 8, 6));
    let mut writer = IndexWriter::create(&path, 8, &IndexBuilder::new().leaf_size(16).levels(2))?.auto_merge(false);
    for range in [0..760, 760..800] {
        let batch = rows.pick(range.clone());
        let (source, column) = (batch.source(), |of: fn(usize) -> Value| range.clone().map(of).collect::<Vec<_>>());
        let input = Input::from(&source)
            .ids(range.clone().map(|row| format!("d{row}")).collect::<Vec<_>>())
            .attribute("n", column(|row| (row as i64 % 9).into()))
            .attribute("lang", column(|row| [Some("en"), Some("日本"), None][row % 3].into()));
        writer.add(input)?;
    }
    writer.delete(["d3", "d799"])?;
    writer.calibrate(&rows.pick(0..5).source())?;
    writer.commit()?;
    Ok(path)
}

/// Uses the index in every way. Errors are allowed.
fn exercise(path: &Path, open: &OpenOptions) {
    let Ok(index) = Index::open_with(path, open) else { return };
    let (query, top) = ([0.25; 8], SearchOptions::top(12).fields(["n", "lang"]).threads(1));
    let filters =
        [Filter::eq("lang", "en"), Filter::ge("n", 1), Filter::only(["d5", "d770"]), Filter::predicate(|_| true)];
    let prepared = filters.iter().filter_map(|filter| index.prepare(filter).ok()).collect::<Vec<_>>();
    let filtered = filters.into_iter().chain(prepared).map(|filter| top.clone().effort(20).filter(filter));
    let plain = [top.clone(), top.clone().effort(40), top.clone().exact(), top.clone().radius(9.0)];
    for options in plain.into_iter().chain(filtered) {
        let _ = index.search(&query, &options);
    }
    let _ = index.search_batch(&[0.25; 64], &top.clone().exact());
    let _ = (index.search_by_id("d9", &top), index.get("d780"), index.get("absent"), index.info());
    if let Ok(mut cursor) = index.cursor(&query, &top.effort(3)) {
        let pages = (0..10).take_while(|_| cursor.next_page(150).is_ok() && !cursor.is_done()).count();
        assert!(pages < 10, "the pages never end");
    }
    for what in [Export::Vectors, Export::Centroids, Export::Assignments] {
        let _ = index.export(what, path.with_extension("npz"), &WriteOptions::new());
    }
}

#[test]
fn damage_to_any_file_is_named_by_verify_and_crashes_no_reader() -> Outcome {
    let (scratch, mut rng) = (Scratch::in_memory(), fastrand::Rng::with_seed(1));
    let (path, mut cases, mut crashes) = (furnished(&scratch)?, 0, Vec::new());
    let mut all = files(&path);
    all.remove(Path::new(".ecp-lock"));
    for (name, sound) in &all {
        let (file, array) = (path.join(name), !name.ends_with("zarr.json"));
        let mut versions = vec![None, Some(Vec::new()), Some(sound[..sound.len() - 1].to_vec())];
        versions.extend([0, 0xFF, 0x7F].map(|byte| Some(vec![byte; sound.len()])));
        for round in 0..if array { 30 } else { 3 } {
            let mut bytes = sound.clone();
            (0..1 + round / 20 * 50).for_each(|_| bytes[rng.usize(..sound.len())] ^= rng.u8(1..));
            versions.push(Some(bytes));
        }
        for (version, bytes) in versions.into_iter().enumerate() {
            bytes.as_ref().map_or_else(|| std::fs::remove_file(&file), |bytes| std::fs::write(&file, bytes))?;
            let error = verify(&path, &Resources::new().threads(1)).expect_err(&format!("{name:?}, case {version}"));
            if bytes.is_some() || name != Path::new("zarr.json") {
                assert_mentions(error, &[file.to_str().unwrap()]);
            }
            let open = if version % 2 == 0 { OpenOptions::new() } else { OpenOptions::new().memory(32 << 20) };
            if std::panic::catch_unwind(|| exercise(&path, &open)).is_err() {
                crashes.push((name, version));
            }
            cases += 1;
        }
        std::fs::write(&file, sound)?;
    }
    println!("{cases} kinds of damage to {} files", all.len());
    assert!(crashes.is_empty(), "{crashes:?}");
    Ok(())
}

#[test]
fn an_array_of_the_wrong_length_is_refused_on_opening() -> Outcome {
    let scratch = Scratch::in_memory();
    let path = furnished(&scratch)?;
    // Stored queries are read only to calibrate.
    let searched =
        |name: &Path| name.to_str().is_some_and(|name| name.contains("/c.0") && !name.starts_with("queries"));
    for (name, sound) in files(&path).into_iter().filter(|(name, _)| searched(name)) {
        for length in [sound.len() - 1, sound.len() + 1] {
            std::fs::File::options().write(true).open(path.join(&name))?.set_len(length as u64)?;
            assert_mentions(Index::open(&path).unwrap_err(), &[name.to_str().unwrap(), "length"]);
        }
        std::fs::write(path.join(name), sound)?;
    }
    Ok(())
}

#[test]
fn upkeep_never_gives_damaged_bytes_a_fresh_checksum() -> Outcome {
    let (scratch, rows) = (Scratch::in_memory(), Rows::noise(2, 700, 8));
    let ids: Vec<String> = (0..700).map(|row| format!("e{row}")).collect();
    for array in ["part-", "table-", "segment-", "deleted-"] {
        for compact in [false, true] {
            let path = furnished(&scratch)?;
            let wanted =
                |name: &Path| name.to_str().is_some_and(|name| name.starts_with(array) && name.contains("/c.0"));
            let (name, mut bytes) = files(&path).into_iter().find(|(name, _)| wanted(name)).unwrap();
            bytes[0] ^= 1;
            std::fs::write(path.join(&name), bytes)?;
            let mut writer = IndexWriter::open(&path)?.auto_retrain(false);
            let result = match compact {
                true => writer.compact(),
                false => writer
                    .add(Input::from(&rows.source()).ids(ids.clone()))
                    .and_then(|_| writer.delete(["d7"]))
                    .map(drop),
            };
            if compact && array == "segment-" {
                // Codes are made afresh from the vectors, so this repairs them.
                result.and_then(|()| writer.commit())?;
                assert_eq!(verified(&path).len(), 798);
            } else {
                assert_mentions(result.unwrap_err(), &[name.to_str().unwrap()]);
            }
        }
    }
    Ok(())
}

#[test]
fn a_newer_format_is_refused_and_left_alone() -> Outcome {
    let scratch = Scratch::in_memory();
    let path = furnished(&scratch)?;
    let manifest = std::fs::read_to_string(path.join("zarr.json"))?;
    std::fs::write(path.join("zarr.json"), manifest.replace("\"format_version\":1,", "\"format_version\":2,"))?;
    let before = files(&path);
    for error in [Index::open(&path).unwrap_err(), IndexWriter::open(&path).unwrap_err()] {
        assert!(matches!(error, EcpError::Unsupported(_)));
        assert_mentions(error, &["version 2", "upgrade"]);
    }
    assert!(files(&path) == before);
    Ok(())
}
