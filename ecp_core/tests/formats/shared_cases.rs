//! Runs a collection of files that each format's own library wrote, from the folder that `ECP_FORMAT_CASES` names.
//!
//! Its `cases.json` is a list of objects with a `file` and a `dataset`. If `expect` is `same`, the rows must have the
//! `dtype`, and the values of the f32 npy file `expected`. If it is `error`, the message must hold one of the `words`.

use std::path::{Path, PathBuf};

use ecp_core::{EcpError, EmbeddingsSource, Result};
use serde_json::Value as Json;

fn read(path: &Path, dataset: &str) -> Result<(ecp_core::ndarray::Array2<f32>, String)> {
    let source = EmbeddingsSource::open(path, dataset)?;
    let (rows, _) = source.shape()?;
    if rows == 0 {
        return Err(EcpError::InvalidInput("no rows".into()));
    }
    let all = source.read_vecs(0, rows)?;
    for (start, end) in [(0, 1), (rows / 3, rows - 2), (rows - 1, rows), (2, 2)] {
        assert_eq!(source.read_vecs(start, end)?, all.slice(ecp_core::ndarray::s![start..end, ..]), "{path:?}");
    }
    Ok((all, source.native_dtype()?.to_string()))
}

/// What is wrong with the result of one case.
fn fault(root: &Path, case: &Json) -> Option<String> {
    let text = |key: &str| case[key].as_str().unwrap_or_default();
    match (read(&root.join(text("file")), text("dataset")), text("expect")) {
        (Ok((values, dtype)), "same") => {
            let bytes = std::fs::read(root.join(text("expected"))).unwrap();
            let expected = bytes[10 + usize::from(bytes[8])..].as_chunks().0.iter().map(|v| f32::from_le_bytes(*v));
            let native = if ["f16", "bf16", "u8", "i8"].contains(&text("dtype")) { text("dtype") } else { "f32" };
            (!values.iter().copied().eq(expected) || dtype != native).then(|| format!("wrong values, or dtype {dtype}"))
        }
        (Ok(_), _) => Some("was not refused".into()),
        (Err(error), "error") if !matches!(error, EcpError::Store { .. }) => {
            let message = error.to_string().to_lowercase().replace(&root.to_string_lossy().to_lowercase(), "");
            let words = case["words"].as_array().unwrap();
            (!words.iter().any(|word| message.contains(word.as_str().unwrap()))).then_some(message)
        }
        (Err(error), _) => Some(error.to_string()),
    }
}

#[test]
#[ignore = "needs the files in the folder ECP_FORMAT_CASES"]
fn every_shared_case_is_read_or_refused_as_it_says() {
    let root = PathBuf::from(std::env::var_os("ECP_FORMAT_CASES").expect("ECP_FORMAT_CASES names no folder"));
    let json = std::fs::read(root.join("cases.json")).expect("the folder has no cases.json");
    let cases: Vec<Json> = serde_json::from_slice(&json).unwrap();
    let faults: Vec<_> =
        cases.iter().filter_map(|case| Some(format!("{}: {}", case["file"], fault(&root, case)?))).collect();
    assert!(
        !cases.is_empty() && faults.is_empty(),
        "{} of {} cases fail:\n{}",
        faults.len(),
        cases.len(),
        faults.join("\n")
    );
}
