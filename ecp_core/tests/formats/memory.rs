//! Sources that are not files.

use std::sync::Arc;

use ecp_core::ndarray::{Array2, s};
use ecp_core::zarrs::storage::store::MemoryStore;
use ecp_core::zarrs::storage::{StoreKey, WritableStorageTraits};
use ecp_core::{ElementType, EmbeddingsSource, Result, StridedLayout};

use crate::files::{Folder, bytes_of, matrix, refusal};

#[test]
fn views_at_any_strides_read_as_their_copies() -> Result<()> {
    let all = matrix(600, 21, 0);
    for view in [all.view(), all.t(), all.slice(s![3..;2, ..;-3]), all.slice(s![..;-1, 4..9])] {
        assert_eq!(EmbeddingsSource::from(view).read_vecs(1, view.nrows())?, view.slice(s![1.., ..]));
    }
    assert_eq!(EmbeddingsSource::from(all.mapv(f64::from)).read_vecs(0, 600)?, all);
    Ok(())
}

#[test]
fn strided_bytes_are_read_exactly_or_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..4000).map(|_| random.u8(..0x70)).collect();
    let mut sound = 0;
    for _ in 0..2000 {
        let (shape, strides) =
            ([random.usize(1..300), random.usize(1..20)], [random.isize(-9..9), random.isize(-99..99)]);
        let (offset, big_endian) = (random.usize(..4000), random.bool());
        let value = |(row, column): (usize, usize)| {
            let at = offset.checked_add_signed(row as isize * strides[0] + column as isize * strides[1])?;
            let value = *bytes.get(at..)?.first_chunk()?;
            Some(if big_endian { f32::from_be_bytes(value) } else { f32::from_le_bytes(value) })
        };
        let expected = Array2::from_shape_fn(shape, value);
        let layout = StridedLayout::new(ElementType::F32, shape, strides).offset(offset).big_endian(big_endian);
        match EmbeddingsSource::from_strided_bytes(&bytes, layout) {
            Ok(source) => assert_eq!(source.read_vecs(0, shape[0]).unwrap().mapv(Some), expected),
            Err(_) => assert!(expected.iter().any(Option::is_none), "{layout:?}"),
        }
        sound += usize::from(expected.iter().all(Option::is_some));
    }
    assert!((500..1900).contains(&sound));
}

#[test]
fn impossible_shapes_and_ranges_are_refused() -> Result<()> {
    for (shape, strides) in [([usize::MAX, 2], [isize::MAX, isize::MIN]), ([usize::MAX, 2], [0, 0]), ([1, 0], [0, 0])] {
        refusal(EmbeddingsSource::from_strided_bytes(&[0; 8], StridedLayout::new(ElementType::F16, shape, strides)));
    }
    assert!(refusal(EmbeddingsSource::from_slice(&[0u8; 7], 2)).contains("whole rows"));
    assert!(refusal(EmbeddingsSource::from(Array2::<f32>::zeros((3, 0))).shape()).contains("dimension"));
    let source = EmbeddingsSource::from_slice(&[0u8; 6], 2)?;
    assert!(refusal(source.read_vecs(2, 4)).contains("there are 3"));
    assert!(refusal(source.read_vecs(2, 1)).contains("2..1"));
    assert_eq!((source.natural_chunk_vecs(64), source.chunk_aligned_batch_vecs(100, 64)), (64, 128));
    Ok(())
}

#[test]
fn any_zarrs_store_is_a_source() -> Result<()> {
    let (folder, rows, store) = (Folder::new(), matrix(7, 3, 0), Arc::new(MemoryStore::new()));
    for key in ["embeddings/zarr.json", "embeddings/c/0/0"] {
        let bytes = std::fs::read(folder.save("e.zarr", &rows).join(key)).unwrap();
        store.set(&StoreKey::new(key).unwrap(), bytes.into()).unwrap();
    }
    let source = EmbeddingsSource::from_zarr(store.clone(), "/embeddings")?;
    assert_eq!((source.read_vecs(2, 7)?, source.chunk_aligned_batch_vecs(8, 1)), (matrix(5, 3, 6), 14));
    assert!(refusal(EmbeddingsSource::from_zarr(store, "other")).contains("\"other\""));
    Ok(())
}

/// A child process inherits a global pool but none of its threads, so work sent there after a fork never ends.
#[test]
fn reading_sharded_zarr_starts_no_global_thread_pool() -> Result<()> {
    let (folder, rows) = (Folder::new(), matrix(4, 2, 0));
    let bytes = serde_json::json!([{"name": "bytes", "configuration": {"endian": "little"}}]);
    let sharding = serde_json::json!({"chunk_shape": [2, 2], "codecs": bytes, "index_codecs": bytes});
    let header = serde_json::json!({
        "zarr_format": 3, "node_type": "array", "shape": [4, 2], "data_type": "float32", "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4, 2]}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    });
    folder.put("zarr.json", header.to_string());
    folder.put("c/0/0", [bytes_of(&rows), [0u64, 16, 16, 16].map(u64::to_le_bytes).concat()].concat());
    let source = EmbeddingsSource::open(folder.path(""), "")?;
    assert_eq!((source.read_vecs(0, 4)?, source.read_vecs(1, 3)?), (rows, matrix(2, 2, 2)));
    assert!(rayon::ThreadPoolBuilder::new().num_threads(1).build_global().is_ok());
    Ok(())
}
