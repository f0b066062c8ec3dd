//! Tests of what the builder relies on, which is not public.

use std::path::Path;
use std::sync::Arc;

use parquet::data_type::FloatType;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::{Column, EmbeddingsSource, read_truth};
use crate::error::Result;
use crate::formats::split;
use crate::value::{Value, ValueKind};

type ListRow = Option<Vec<Option<f32>>>;

fn numbered(rows: usize, dim: usize) -> Vec<ListRow> {
    (0..rows).map(|row| Some((0..dim).map(|at| Some((row * dim + at) as f32)).collect())).collect()
}

/// Writes one row group whose pages hold a few rows each.
fn write_lists(path: &Path, rows: &[ListRow]) {
    let schema = "message m { optional group emb (LIST) { repeated group list { optional float element; } } }";
    let properties = WriterProperties::builder().set_data_page_row_count_limit(7).set_write_batch_size(1).build();
    let (file, schema) = (std::fs::File::create(path).unwrap(), Arc::new(parse_message_type(schema).unwrap()));
    let mut writer = SerializedFileWriter::new(file, schema, Arc::new(properties)).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    for row in rows {
        let definitions = match row {
            Some(values) if !values.is_empty() => values.iter().map(|value| 2 + i16::from(value.is_some())).collect(),
            _ => vec![i16::from(row.is_some())],
        };
        let repetitions: Vec<_> = (0..definitions.len()).map(|at| i16::from(at > 0)).collect();
        let values: Vec<f32> = row.iter().flatten().flatten().copied().collect();
        column.typed::<FloatType>().write_batch(&values, Some(&definitions), Some(&repetitions)).unwrap();
    }
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
}

/// Reads a source of f32 in batches, as a build does, into a buffer at an odd address.
fn read_in_batches(source: &EmbeddingsSource<'_>, step: usize) -> Result<(Vec<f32>, Vec<usize>)> {
    let (mut values, mut bad) = (Vec::new(), Vec::new());
    for rows in split(0..source.rows(), |start| source.batch_end(start, step)) {
        let mut bytes = vec![0xff; 1 + rows.len() * source.dim() * 4];
        source.read_native(rows.start, rows.end, &mut bytes[1..], &mut bad)?;
        values.extend(bytes[1..].as_chunks().0.iter().map(|value| f32::from_le_bytes(*value)));
    }
    Ok((values, bad.into_iter().map(|bad| bad.row).collect()))
}

#[test]
fn bad_parquet_rows_are_reported_and_move_no_other_row() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let faults =
        [None, Some(vec![]), Some(vec![Some(1.0); 7]), Some(vec![Some(1.0); 16]), Some([Some(1.0), None].repeat(4))];
    for (fault, row) in faults.iter().flat_map(|fault| [0, 3, 6, 7, 99].map(|row| (fault, row))) {
        let mut rows = numbered(100, 8);
        rows[row] = fault.clone();
        write_lists(&folder.path().join("e_1.parquet"), &numbered(10, 8));
        write_lists(&folder.path().join("e_2.parquet"), &rows);
        let source = EmbeddingsSource::open(folder.path(), "")?;
        let second = (0..800).map(|at| if at / 8 == row { 0.0 } else { at as f32 });
        let expected: Vec<_> = (0..80).map(|at| at as f32).chain(second).collect();
        for step in [1, 10, 1000] {
            assert_eq!(read_in_batches(&source, step)?, (expected.clone(), vec![10 + row]), "{fault:?} at {row}");
        }
        assert!(source.read_vecs(0, 110).unwrap_err().to_string().contains(&format!("row {row} of")));
    }
    Ok(())
}

#[test]
fn ragged_rows_that_cancel_out_never_renumber_others() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut rows) = (folder.path().join("e.parquet"), numbered(100, 8));
    (rows[3], rows[50], rows[51]) = (Some(vec![Some(1.0); 16]), Some(vec![Some(1.0); 4]), Some(vec![Some(1.0); 4]));
    write_lists(&path, &rows);
    let error = read_in_batches(&EmbeddingsSource::open(&path, "")?, 10).unwrap_err();
    assert!(error.to_string().contains("row 3,"), "{error}");
    // The pages between the long row and the short ones have the right counts, but other rows than those imply.
    for row in 0..100 {
        if let Ok(found) = EmbeddingsSource::open(&path, "")?.read_vecs(row, row + 1) {
            assert_eq!(found[[0, 0]], (8 * row) as f32, "row {row}");
        }
    }
    Ok(())
}

#[test]
fn any_rows_of_a_sound_parquet_file_can_be_read_alone() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    write_lists(&folder.path().join("e_1.parquet"), &numbered(10, 8));
    write_lists(&folder.path().join("e_2.parquet"), &numbered(100, 8));
    for row in [0, 7, 30, 99] {
        let found = EmbeddingsSource::open(folder.path(), "")?.read_vecs(10 + row, 11 + row)?;
        assert_eq!(found[[0, 0]], (8 * row) as f32);
    }
    Ok(())
}

#[test]
fn batches_end_on_compressed_chunks_across_files() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let mut all = Vec::new();
    for (shard, rows, chunk) in [(1, 25u64, 10), (2, 0, 4), (3, 7, 3), (10, 90, 40)] {
        let values: Vec<f32> = (0..2 * rows).map(|at| (1000 * shard + at) as f32).collect();
        let file = rust_hdf5::H5File::create(folder.path().join(format!("e_{shard}.h5"))).unwrap();
        let dataset = file.new_dataset::<f32>().shape([rows, 2]).resizable().chunk(&[chunk, 2]).deflate(1).create("v");
        dataset.unwrap().write_raw(&values).unwrap();
        file.close().unwrap();
        all.extend(values);
    }
    let source = EmbeddingsSource::open(folder.path(), "v")?;
    let ends = |step| split(0..122, |start| source.batch_end(start, step)).map(|rows| rows.end).collect::<Vec<_>>();
    assert_eq!(ends(1), [10, 20, 25, 28, 31, 32, 72, 112, 122]);
    assert_eq!(ends(29), [28, 32, 72, 112, 122]);
    assert_eq!(ends(usize::MAX), [122]);
    assert_eq!(read_in_batches(&source, 29)?, (all, vec![]));
    let ranges: Vec<_> = source.files().iter().map(|file| (file.first_row, file.rows)).collect();
    assert_eq!(ranges, [(0, 25), (25, 0), (25, 7), (32, 90)]);
    Ok(())
}

#[test]
fn a_fingerprint_follows_the_files_and_not_their_spelling() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("e.zarr");
    let rows = EmbeddingsSource::from_slice(&[1f32; 8], 2)?;
    crate::convert(&rows, &path, &crate::WriteOptions::new())?;
    let before = EmbeddingsSource::open(&path, "")?.fingerprint();
    assert!(before.is_some() && rows.fingerprint().is_none());
    assert_eq!(EmbeddingsSource::open(path.join("../e.zarr"), "embeddings")?.fingerprint(), before);
    let chunk = std::fs::File::options().write(true).open(path.join("embeddings/c/0/0")).unwrap();
    chunk.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_ne!(EmbeddingsSource::open(&path, "")?.fingerprint(), before);
    assert_ne!(Column::from(vec!["ab", "c"]).fingerprint(), Column::from(vec!["a", "bc"]).fingerprint());
    Ok(())
}

#[test]
fn csv_columns_take_the_narrowest_kind_that_loses_nothing() -> Result<()> {
    use ValueKind::{Bool, Float, Int, Text};
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("attrs.csv");
    let cases: [(&str, &str, _, [Value; 2]); 9] = [
        ("-7", "", Some(Int), [(-7).into(), Value::Null]),
        ("1", "2.5e1", Some(Float), [1.0.into(), 25.0.into()]),
        ("1", "inf", Some(Float), [1.0.into(), f64::INFINITY.into()]),
        ("TRUE", "false", Some(Bool), [true.into(), false.into()]),
        ("1", "007", Some(Text), ["1".into(), "007".into()]),
        ("1", "99999999999999999999", Some(Text), ["1".into(), "99999999999999999999".into()]),
        ("1", "true", Some(Text), ["1".into(), "true".into()]),
        ("Nan", "\"a,\"\"b\"\"\nc\"", Some(Text), ["Nan".into(), "a,\"b\"\nc".into()]),
        ("", "", None, [Value::Null, Value::Null]),
    ];
    for (first, second, kind, expected) in cases {
        std::fs::write(&path, format!("id,x\n1,{first}\n2,{second}\n,\n")).unwrap();
        let (column, mut expected) = (Column::open(&[&path], "x")?, expected.iter());
        assert_eq!((column.len(), column.kind()), (2, kind), "{first}, {second}");
        column.for_each(&mut |cell| {
            assert_eq!(Some(cell), expected.next().map(Value::cell));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn true_neighbours_are_read_whole() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("truth.ivecs");
    std::fs::write(&path, bytemuck::cast_slice(&[2i32, 7, 9, 2, 5, -1])).unwrap();
    assert_eq!(read_truth(&path, "")?, (vec![7, 9, 5, -1], 2));
    assert!(EmbeddingsSource::open(&path, "").unwrap_err().to_string().contains("dtype i32"));
    Ok(())
}

#[test]
fn shards_must_agree_on_the_metric_that_they_name() -> Result<()> {
    let (folder, rows) = (tempfile::tempdir().unwrap(), EmbeddingsSource::from_slice(&[1f32; 8], 2)?);
    let with = |name: &str, metric: &str| {
        crate::convert(&rows, folder.path().join(name), &crate::WriteOptions::new().meta("distance", metric))?;
        EmbeddingsSource::open(folder.path(), "")?.named_metric()
    };
    assert_eq!(with("e_0.safetensors", "far")?, None);
    assert_eq!(with("e_1.safetensors", "Angular")?, Some(crate::Metric::Cosine));
    assert!(with("e_2.safetensors", "dot").unwrap_err().to_string().contains("e_1.safetensors names cosine"));
    assert!(with("a.safetensors", "jaccard").unwrap_err().to_string().contains("jaccard"));
    Ok(())
}

#[test]
fn the_first_rows_of_a_large_zip_member_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("e.npz");
    let header = "{'descr': '|u1', 'fortran_order': False, 'shape': (5000, 1000)}\n";
    let npy = [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), &vec![7; 5_000_000]].concat();
    let mut archive = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::STORE);
    archive.start_file("v.npy", stored).unwrap();
    std::io::Write::write_all(&mut archive, &npy).unwrap();
    archive.finish().unwrap();
    let first_rows = || EmbeddingsSource::open(&path, "")?.read_vecs(0, 2);
    assert_eq!(first_rows().unwrap().sum(), 14_000.0);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[500] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    assert!(first_rows().unwrap_err().to_string().contains("checksum"));
}
