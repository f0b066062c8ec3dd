//! Folders and globs: which files are stacked, in which order.

use ecp_core::{Column, EmbeddingDtype, EmbeddingsSource, Id, Result};

use crate::files::{Folder, bytes_of, matrix, npy, read, refusal};

fn shard(rows: usize, first: usize) -> Vec<u8> {
    npy("<f4", &format!("{rows}, 2"), &bytes_of(&matrix(rows, 2, first)))
}

#[test]
fn shards_in_a_folder_a_glob_or_a_sorted_list_stack_in_numeric_order() -> Result<()> {
    let folder = Folder::new();
    let paths = (0..12).map(|at| match at {
        5 => folder.put("e_5.npy", npy("<f8", "0,", &[])),
        _ => folder.put(&format!("e_{at}.npy"), shard(10, 20 * (at - usize::from(at > 5)))),
    });
    let mut paths: Vec<_> = paths.collect();
    paths.sort();
    for extra in ["README.md", "_SUCCESS", ".e_1.npy.crc", "._e_1.npy", "config.json"] {
        folder.put(extra, "other");
    }
    assert_eq!(read(folder.path(""), "")?, matrix(110, 2, 0));
    assert_eq!(read(folder.path("*"), "")?, matrix(110, 2, 0));
    let source = EmbeddingsSource::open_many(&paths, "")?;
    assert_eq!(source.read_vecs(45, 72)?, matrix(27, 2, 90));
    assert_eq!(source.native_dtype()?, EmbeddingDtype::F32);
    Ok(())
}

#[test]
fn shards_of_different_dtypes_are_read_as_f32() -> Result<()> {
    let folder = Folder::new();
    folder.put("a.npy", npy("|u1", "1, 2", &[0, 1]));
    folder.put("b.npy", shard(2, 2));
    assert_eq!(read(folder.path(""), "")?, matrix(3, 2, 0));
    Ok(())
}

#[test]
fn vectors_and_ids_are_told_apart_in_one_folder() -> Result<()> {
    let folder = Folder::new();
    for at in 0..3 {
        folder.put(&format!("emb_{at}.npy"), shard(1, 2 * at));
        folder.put(&format!("labels_{at}.npy"), npy("|u1", "1,", &[9]));
        folder.put(&format!("metadata_{at}.csv"), format!("lang,id\nen,doc{at}\n"));
    }
    assert_eq!(read(folder.path(""), "")?, matrix(3, 2, 0));
    let ids = |name| Column::open(&[folder.path("")], name)?.read_ids();
    assert_eq!(ids("")?, ["doc0", "doc1", "doc2"]);
    assert_eq!(ids("lang")?, ["en"; 3]);
    assert_eq!(ids("labels")?, vec![Id::U64(9); 3]);
    assert!(refusal(ids("tenant")).contains("\"lang\""));
    Ok(())
}

#[test]
fn a_bad_shard_is_never_passed_over() {
    for bad in [npy("<f4", "1, 1, 2", &[0; 8]), b"<html>".to_vec(), Vec::new(), shard(2, 0)[..70].to_vec()] {
        for extension in [".npy", ""] {
            let folder = Folder::new();
            folder.put(&format!("e_1{extension}"), shard(2, 0));
            folder.put(&format!("e_2{extension}"), &bad);
            assert!(refusal(read(folder.path(""), "")).contains("e_2"));
        }
    }
}

#[test]
fn a_folder_of_two_arrays_needs_a_choice() -> Result<()> {
    let folder = Folder::new();
    for (name, first) in
        [("img_emb/img_emb_0", 0), ("img_emb/img_emb_1", 2), ("text_emb/text_emb_0", 4), ("text_emb/text_emb_1", 6)]
    {
        folder.put(&format!("{name}.npy"), shard(1, first));
    }
    assert!(refusal(read(folder.path(""), "")).contains("do not look like shards of one array"));
    assert_eq!(read(folder.path(""), "text_emb")?, matrix(2, 2, 4));

    let model = Folder::new();
    for name in ["model.safetensors", "model.gguf"] {
        model.save(name, &matrix(2, 2, 0));
    }
    assert!(refusal(read(model.path(""), "embeddings")).contains("model.gguf"));
    Ok(())
}

#[test]
fn a_shard_that_changes_after_opening_is_an_error() -> Result<()> {
    let folder = Folder::new();
    folder.put("e_1.npy", shard(2, 0));
    folder.put("e_2.npy", shard(2, 0));
    let source = EmbeddingsSource::open(folder.path(""), "")?;
    folder.put("e_2.npy", shard(3, 0));
    assert!(refusal(source.read_vecs(0, 4)).contains("changed"));
    Ok(())
}
