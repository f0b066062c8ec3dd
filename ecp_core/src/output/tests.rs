//! Tests of the writers that exports and search results use, which are not public.

use std::ops::Range;
use std::path::Path;

use super::{HitsNpz, WriteOptions, parquet_rows, write_table};
use crate::error::Result;
use crate::formats::{Entry, Item, ReadCost, Scalar};
use crate::source::read_truth;
use crate::value::Cell;
use crate::{Column, EmbeddingsSource, Id, IdKind};

const ROWS: usize = 5000;
const COLUMNS: [(&str, Scalar); 5] = [
    ("id", Scalar::UInt(8)),
    ("year", Scalar::Int(8)),
    ("score", Scalar::F64),
    ("seen", Scalar::Bool),
    ("title", Scalar::Text),
];

fn cell(column: usize, row: usize) -> Cell<'static> {
    match column {
        0 => Cell::Int(i128::from(u64::MAX - row as u64)),
        1 if row % 3 == 1 => Cell::Null,
        1 => Cell::Int(-(row as i128)),
        2 => Cell::Float(row as f64 / 4.0),
        3 => Cell::Bool(row.is_multiple_of(5)),
        _ => Cell::Text(["007", "", "=1+1", "埋め込み", "a \"b\",\nc"][row % 5]),
    }
}

fn table() -> Vec<Item<'static>> {
    let read = |rows: Range<usize>, out: &mut [u8]| {
        out.iter_mut().zip(3 * rows.start..).for_each(|(out, at)| *out = at as u8);
        Ok(())
    };
    let matrix =
        Item::matrix("vectors", [ROWS, 3], Scalar::Int(1), ReadCost::default(), read, |start, rows| start + rows);
    let columns = COLUMNS.into_iter().enumerate().map(|(column, (name, scalar))| {
        Item::column(name, ROWS, scalar, true, move |mut rows, sink| rows.try_for_each(|row| sink(cell(column, row))))
    });
    [matrix].into_iter().chain(columns).collect()
}

fn assert_column(path: &Path, name: &str, rows: usize, expected: impl Fn(usize) -> Cell<'static>) -> Result<()> {
    let (column, mut row) = (Column::open(&[path], name)?, 0);
    assert_eq!(column.len(), rows, "{path:?} {name}");
    let check = &mut |found: Cell<'_>| {
        assert_eq!(found, expected(row), "{path:?} {name} row {row}");
        row += 1;
        Ok(())
    };
    // An id may be larger than any attribute.
    if name == "id" { column.each_id(IdKind::U64, check) } else { column.for_each(check) }
}

#[test]
fn every_format_keeps_every_column_and_its_nulls() -> Result<()> {
    for extension in ["npy", "npz", "safetensors", "gguf", "zarr", "h5", "parquet"] {
        let folder = tempfile::tempdir().unwrap();
        write_table(table(), Vec::new(), &folder.path().join(format!("out.{extension}")), &WriteOptions::new())?;
        let vectors = EmbeddingsSource::open(folder.path(), "")?.read_vecs(0, ROWS)?;
        assert!(vectors.iter().copied().eq((0..3 * ROWS).map(|at| f32::from(at as i8))), "{extension}");
        let has_nulls = extension == "parquet";
        for (column, (name, _)) in COLUMNS.iter().enumerate() {
            assert_column(folder.path(), name, ROWS, |row| cell(column, row))?;
        }
        if !has_nulls {
            assert_column(folder.path(), "year_valid", ROWS, |row| Cell::Bool(row % 3 != 1))?;
        }
        assert!(Column::open(&[folder.path()], "score_valid").is_err(), "{extension}");
    }
    Ok(())
}

#[test]
fn parquet_rows_span_row_groups() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, rows) = (folder.path().join("hits.parquet"), 80_000);
    let columns = COLUMNS.map(|(name, scalar)| Entry::new(name, vec![0], scalar, 0));
    let mut writer = parquet_rows(&path, columns.into(), 0, &WriteOptions::new())?;
    (0..rows).try_for_each(|row| writer.push(&[0, 1, 2, 3, 4].map(|column| cell(column, row))))?;
    assert!(!path.exists());
    writer.finish()?.commit()?;
    assert!(crate::describe_file(&path)?.arrays[0].chunks.as_ref().is_some_and(|group| group[0] < rows as u64));
    COLUMNS
        .iter()
        .enumerate()
        .try_for_each(|(column, (name, _))| assert_column(&path, name, rows, |row| cell(column, row)))
}

#[test]
fn short_rows_of_hits_are_padded_to_the_longest() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("hits.npz");
    let mut writer = HitsNpz::create(&path, IdKind::U64, 1, &WriteOptions::new())?;
    writer.push(&[Id::U64(4)], &[0.5])?;
    writer.push(&[Id::U64(9), Id::U64(2)], &[1.0, 2.0])?;
    writer.finish()?.commit()?;
    assert_eq!(read_truth(&path, "ids")?, (vec![4, -1, 9, 2], 2));
    let distances = EmbeddingsSource::open(&path, "distances")?.read_vecs(0, 2)?;
    assert_eq!(distances, ndarray::array![[0.5, f32::INFINITY], [1.0, 2.0]]);
    assert_column(&path, "counts", 2, |row| Cell::Int(row as i128 + 1))?;

    let mut writer = HitsNpz::create(&path, IdKind::Text, 1, &WriteOptions::new())?;
    writer.push(&["é7".into()], &[0.5])?;
    writer.push(&[], &[])?;
    writer.finish()?.commit()?;
    assert_column(&path, "ids", 2, |row| Cell::Text(["é7", ""][row]))
}
