//! Damaged files are named, and never become an answer or crash a reader. `--nocapture` shows the counts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ecp_core::{
    EcpError, Export, Filter, Hits, Index, IndexBuilder, IndexWriter, Input, OpenOptions, Resources, SearchOptions,
    Value, WriteOptions, verify,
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

/// Uses the index in every way. Returns each answer that was not an error, under its number.
fn exercise(path: &Path, open: &OpenOptions) -> BTreeMap<usize, String> {
    let (mut answers, mut asked) = (BTreeMap::new(), 0..);
    let mut note = |answer: ecp_core::Result<String>| answers.extend(asked.next().zip(answer.ok()));
    let shown = |hits: Hits| format!("{:?} {:?} {:?}", hits.ids(), hits.distances(), hits.fields());
    let Ok(index) = Index::open_with(path, open) else { return BTreeMap::new() };
    let (query, top) = ([0.25; 8], SearchOptions::top(12).fields(["n", "lang"]).threads(1));
    let filters =
        [Filter::eq("lang", "en"), Filter::ge("n", 1), Filter::only(["d5", "d770"]), Filter::predicate(|_| true)];
    for filter in filters {
        let search = |filter| index.search(&query, &top.clone().effort(20).filter(filter)).map(shown);
        note(index.prepare(&filter).and_then(search));
        note(search(filter));
    }
    for options in [top.clone(), top.clone().effort(40), top.clone().exact(), top.clone().radius(9.0)] {
        note(index.search(&query, &options).map(shown));
    }
    note(index.search_batch(&[0.25; 64], &top.clone().exact()).map(|all| all.into_iter().map(shown).collect()));
    note(index.search_by_id("d9", &top).map(shown));
    ["d780", "d3", "absent"].into_iter().for_each(|id| note(index.get(id).map(|row| format!("{row:?}"))));
    note(index.info().map(|info| format!("{info:?}")));
    note(
        index
            .cursor(&query, &top.effort(3))
            .and_then(|mut cursor| (0..7).map(|_| cursor.next_page(150).map(shown)).collect()),
    );
    for what in [Export::Vectors, Export::Centroids, Export::Assignments] {
        let output = path.with_extension(format!("{what:?}.npz"));
        note(
            index.export(what, &output, &WriteOptions::new()).map(|_| format!("{:?}", std::fs::read(output).unwrap())),
        );
    }
    answers
}

#[test]
fn damage_to_any_file_is_named_by_verify_and_changes_no_answer() -> Outcome {
    let (scratch, mut rng) = (Scratch::in_memory(), fastrand::Rng::with_seed(1));
    let (path, mut cases, mut crashes) = (furnished(&scratch)?, 0, Vec::new());
    let (mut all, right) = (files(&path), exercise(&path, &OpenOptions::new()));
    assert_eq!(right.len(), 22);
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
            let answers = std::panic::catch_unwind(|| exercise(&path, &open));
            if !answers.is_ok_and(|answers| answers.iter().all(|(asked, answer)| right[asked] == *answer)) {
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
    for array in ["part-", "table-", "codes-", "deleted-"] {
        for compact in [false, true] {
            let path = furnished(&scratch)?;
            let wanted =
                |name: &Path| name.to_str().is_some_and(|name| name.starts_with(array) && name.contains("/c.0"));
            let (name, mut bytes) = files(&path).into_iter().find(|(name, _)| wanted(name)).unwrap();
            bytes[0] ^= 1;
            std::fs::write(path.join(&name), bytes)?;
            let result = IndexWriter::open(&path).and_then(|writer| {
                let mut writer = writer.auto_retrain(false);
                match compact {
                    true => writer.compact()?,
                    false => _ = writer.add(Input::from(&rows.source()).ids(ids.clone()))?,
                }
                writer.commit()
            });
            if compact && array == "codes-" {
                // Codes are made afresh from the vectors, so this repairs them.
                result?;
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
    std::fs::write(path.join("zarr.json"), manifest.replace("\"format_version\":2,", "\"format_version\":3,"))?;
    let before = files(&path);
    for error in [Index::open(&path).unwrap_err(), IndexWriter::open(&path).unwrap_err()] {
        assert!(matches!(error, EcpError::Unsupported(_)));
        assert_mentions(error, &["version 3", "upgrade"]);
    }
    assert!(files(&path) == before);
    Ok(())
}

/// Edits the manifest, and gives it the checksum that it then needs.
fn edit_manifest(path: &Path, edit: impl FnOnce(&mut serde_json::Value)) -> Outcome {
    let mut group: serde_json::Value = serde_json::from_slice(&std::fs::read(path.join("zarr.json"))?)?;
    edit(&mut group["attributes"]["ecp"]);
    group["attributes"]["ecp_crc32"] = crc32fast::hash(group["attributes"]["ecp"].to_string().as_bytes()).into();
    Ok(std::fs::write(path.join("zarr.json"), group.to_string())?)
}

#[test]
fn a_feature_that_this_library_lacks_is_refused_by_name() -> Outcome {
    let scratch = Scratch::in_memory();
    let path = furnished(&scratch)?;
    edit_manifest(&path, |manifest| manifest["writer_features"] = serde_json::json!(["links"]))?;
    std::fs::create_dir(path.join("model-1-w99"))?;
    let before = files(&path);
    assert_eq!(Index::open(&path)?.len(), 798);
    assert_mentions(IndexWriter::open(&path).unwrap_err(), &["\"links\"", "cannot change", "upgrade"]);
    assert!(files(&path) == before && path.join("model-1-w99").exists());

    edit_manifest(&path, |manifest| {
        (manifest["reader_features"], manifest["dtype"]) = (serde_json::json!(["q3"]), "q3".into());
    })?;
    assert_mentions(Index::open(&path).unwrap_err(), &["\"q3\"", "cannot read", "upgrade"]);
    Ok(())
}

#[test]
fn a_search_checks_only_the_blocks_that_it_reads() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(4, 20_000, 64, 200));
    let path = scratch.index(ecp_core::Metric::L2, &rows).path().to_owned();
    let file = path.join("part-1-b0/vectors/c.0.0");
    let mut bytes = std::fs::read(&file)?;
    bytes[15_000 * 256 + 3] ^= 1;
    std::fs::write(&file, bytes)?;
    for open in [OpenOptions::new(), OpenOptions::new().memory(32 << 20)] {
        let index = Index::open_with(&path, &open)?;
        assert_eq!(index.get(14_000u64)?.ok_or("no row")?.vector, rows.row(14_000));
        for _ in 0..2 {
            let error = index.search(rows.row(15_000), &SearchOptions::top(1)).unwrap_err();
            assert!(matches!(error, EcpError::Corrupt(_)));
            assert_mentions(error, &[file.to_str().unwrap(), "checksum"]);
        }
    }
    Ok(())
}

#[test]
fn a_sound_file_of_another_index_does_not_pass_for_this_ones() -> Outcome {
    let (scratch, name) = (Scratch::in_memory(), "part-1-b0/vectors/c.0.0");
    let [ours, other] =
        [1, 2].map(|seed| scratch.index(ecp_core::Metric::L2, &Rows::noise(seed, 300, 8)).path().to_owned());
    std::fs::copy(other.join(name), ours.join(name))?;
    assert_mentions(Index::open(&ours)?.get(5u64).unwrap_err(), &[name, "checksum"]);
    Ok(())
}
