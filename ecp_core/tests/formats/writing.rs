//! Conversions keep values, and their outputs appear whole or not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ecp_core::half::{bf16, f16};
use ecp_core::{
    EcpError, EmbeddingDtype, EmbeddingsSource, Metric, OutputFile, Resources, Result, WriteOptions, convert,
    convert_all, describe_file, parse_size,
};

use crate::files::{Folder, WRITTEN, matrix, read, refusal};

#[test]
fn dtypes_are_kept_where_the_format_has_them() -> Result<()> {
    let (folder, rows) = (Folder::new(), matrix(50, 5, 0));
    let sources: [EmbeddingsSource<'_>; 5] = [
        rows.view().into(),
        rows.mapv(|value| f16::from_f32(value / 1e6)).into(),
        rows.mapv(bf16::from_f32).into(),
        rows.mapv(|value| value as u8).into(),
        rows.mapv(|value| value as u8 as i8).into(),
    ];
    for (source, extension) in sources.iter().flat_map(|source| WRITTEN.map(|extension| (source, extension))) {
        let path = folder.path(&format!("e.{extension}"));
        assert_eq!(convert(source, &path, &WriteOptions::new())?.rows, 50);
        let expected = match (source.native_dtype()?, extension) {
            (EmbeddingDtype::UInt8, "gguf") => EmbeddingDtype::F16,
            (dtype, "gguf" | "safetensors") => dtype,
            (EmbeddingDtype::Bf16, _) => EmbeddingDtype::F32,
            (dtype, _) => dtype,
        };
        let copy = EmbeddingsSource::open(&path, "")?;
        assert_eq!((copy.read_vecs(0, 50)?, copy.native_dtype()?), (source.read_vecs(0, 50)?, expected), "{extension}");
    }
    assert_eq!(folder.names().len(), WRITTEN.len());
    Ok(())
}

#[test]
fn rows_of_many_batches_and_the_widest_rows_keep_their_order() -> Result<()> {
    let folder = Folder::new();
    for rows in [matrix(30_011, 97, 0), matrix(37, ecp_core::MAX_DIM, 0)] {
        for extension in WRITTEN {
            let path = folder.path(&format!("e.{extension}"));
            convert(&rows.view().into(), &path, &WriteOptions::new().resources(Resources::new().threads(3)))?;
            assert!(read(&path, "")? == rows, "{extension}");
        }
    }
    Ok(())
}

#[test]
fn a_failed_or_cancelled_write_leaves_the_old_output_and_nothing_else() -> Result<()> {
    let (old, new) = (matrix(2, 2, 0), matrix(3000, 400, 0));
    for extension in WRITTEN {
        let folder = Folder::new();
        let path = folder.save(&format!("e.{extension}"), &old);
        let message = refusal(convert(&new.view().into(), &path, &WriteOptions::new().store(EmbeddingDtype::F16)));
        assert!(message.contains("row 163 holds a value too large for f16"), "{message}");

        let begun = Arc::new(AtomicBool::new(false));
        let seen = begun.clone();
        let resources = Resources::new().on_progress(move |progress| begun.store(progress.done > 0, Ordering::Relaxed));
        let options = WriteOptions::new().resources(resources.cancel_when(move || seen.load(Ordering::Relaxed)));
        assert!(matches!(convert(&new.view().into(), &path, &options), Err(EcpError::Cancelled)));
        assert_eq!((read(&path, "")?, folder.names().len()), (old.clone(), 1), "{extension}");
    }
    Ok(())
}

#[test]
fn a_cap_that_is_too_small_names_one_that_works() -> Result<()> {
    let (folder, rows) = (Folder::new(), matrix(3000, 400, 0));
    let write = |cap| {
        convert(&rows.view().into(), folder.path("e.npy"), &WriteOptions::new().resources(Resources::new().memory(cap)))
    };
    let message = refusal(write(1 << 20));
    write(parse_size(message.split("--memory ").nth(1).unwrap().split(' ').next().unwrap())?)?;
    assert!(read(folder.path("e.npy"), "")? == rows);
    Ok(())
}

#[test]
fn metadata_is_written_as_text_and_survives_a_change_of_format() -> Result<()> {
    let (folder, rows) = (Folder::new(), matrix(2, 2, 0));
    let options = WriteOptions::new().meta("note", "old").meta("note", "007 \"é\"\n").meta("metric", "angular");
    for extension in &WRITTEN[2..] {
        let (path, copy) = (folder.path(&format!("e.{extension}")), folder.path("copy.safetensors"));
        convert(&rows.view().into(), &path, &options)?;
        convert_all(&path, &copy, &WriteOptions::new())?;
        assert_eq!(describe_file(&copy)?.metadata["note"], "007 \"é\"\n", "{extension}");
        assert_eq!(
            (read(&copy, "")?, EmbeddingsSource::open(&path, "")?.metric_hint()),
            (rows.clone(), Some(Metric::Cosine))
        );
    }
    assert!(refusal(convert(&rows.view().into(), folder.path("e.npy"), &options)).contains("no place for metadata"));
    Ok(())
}

#[test]
fn an_output_never_replaces_its_input_or_a_folder_of_other_things() -> Result<()> {
    let (folder, options) = (Folder::new(), WriteOptions::new().force(true));
    let source = EmbeddingsSource::open(folder.save("e.zarr", &matrix(2, 2, 0)), "")?;
    folder.put("photos.zarr/cat.jpg", "");
    folder.put("index.zarr/zarr.json", r#"{"attributes": {"ecp": {}}}"#);
    for (output, words) in [
        ("e.zarr", "also the input"),
        ("photos.zarr", "not a plain zarr store"),
        ("index.zarr", "files of the index"),
        ("e.csv", "extension"),
        ("missing/e.npy", "folder does not exist"),
    ] {
        let message = refusal(convert(&source, folder.path(output), &options));
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(folder.names().len(), 3);
    Ok(())
}

#[test]
fn an_output_is_taken_back_if_the_change_after_it_fails() -> Result<()> {
    let folder = Folder::new();
    let path = folder.path("note.txt");
    let write = |text: &str, last: Result<()>| {
        let mut file = OutputFile::create(&path, "note", &WriteOptions::new())?;
        file.put(text.as_bytes())?;
        file.commit_then(|| last.inspect_err(|_| assert_eq!(std::fs::read_to_string(&path).unwrap(), text)))
    };
    assert!(write("note 1", Err(EcpError::Cancelled)).is_err() && folder.names().is_empty());
    write("note 2", Ok(()))?;
    assert!(write("note 3", Err(EcpError::Cancelled)).is_err());
    assert_eq!((std::fs::read_to_string(&path).unwrap().as_str(), folder.names().len()), ("note 2", 1));
    Ok(())
}

#[test]
fn a_file_that_is_saved_again_while_all_of_it_is_converted_is_refused() {
    for output in ["copy.npz", "copy.safetensors"] {
        let folder = Folder::new();
        let input = folder.save("e.safetensors", &matrix(3000, 400, 0));
        let file = std::fs::File::options().write(true).open(&input).unwrap();
        let touch = Resources::new().on_progress(move |_| file.set_modified(std::time::UNIX_EPOCH).unwrap());
        let message = refusal(convert_all(&input, folder.path(output), &WriteOptions::new().resources(touch)));
        assert!(message.contains("changed") && folder.names().len() == 1, "{message}");
    }
}

#[test]
fn a_file_that_appears_during_the_work_is_not_replaced() -> Result<()> {
    let folder = Folder::new();
    let file = OutputFile::create(folder.path("note.txt"), "note", &WriteOptions::new())?;
    folder.put("note.txt", "mine");
    assert!(refusal(file.commit()).contains("--force"));
    assert_eq!((std::fs::read(folder.path("note.txt")).unwrap(), folder.names().len()), (b"mine".to_vec(), 1));
    Ok(())
}
