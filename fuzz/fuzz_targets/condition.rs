//! Conditions: reading any text, and evaluating what was read.

#![no_main]

use std::sync::LazyLock;

use ecp_core::{EmbeddingsSource, Filter, Index, IndexBuilder, Input, Time, Value};

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let (folder, rows) = (tempfile::tempdir().unwrap(), [0.0f32, 1.0, 2.0]);
    let source = EmbeddingsSource::from_slice(&rows, 1).unwrap();
    let time = |nanos| Value::from(Time::from_unix_nanos(nanos));
    let input = Input::from(&source)
        .attribute("b", vec![true.into(), false.into(), Value::Null])
        .attribute("i", vec![1.into(), i64::MAX.into(), Value::Null])
        .attribute("f", vec![0.1f32, f32::INFINITY, f32::NAN])
        .attribute("s", vec!["a".into(), "".into(), Value::Null])
        .attribute("t", vec![time(0), time(1 << 60), Value::Null]);
    let path = folder.path().join("fuzz.ecp");
    IndexBuilder::new().write(&input, &path).unwrap();
    // An open index outlives its files.
    Index::open(path).unwrap()
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(filter) = text.parse::<Filter>() else { return };
    let Ok(count) = INDEX.count(&filter) else { return };
    // Each of these is one level deeper, which may be one too many.
    if let Ok(rest) = INDEX.count(&!filter.clone()) {
        assert_eq!(count + rest, 3, "{filter:?}");
    }
    if let Ok(both) = format!("not ({text})").parse().and_then(|opposite| INDEX.count(&filter.clone().and(opposite))) {
        assert_eq!(both, 0, "{filter:?}");
    }
});
