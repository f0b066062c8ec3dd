//! Cut, mutated and oversized files get an error, and never a panic or other rows.

use ecp_core::{EcpError, EmbeddingsSource, describe_file};

use crate::files::{Folder, bytes_of, every_file, matrix, npy, old_torch, pickled_tensor, read, refusal, torch};

#[test]
fn every_format_is_found_from_its_content() {
    let (folder, rows) = (Folder::new(), matrix(9, 5, 1));
    for (extension, bytes) in every_file(&rows) {
        for name in ["download", "wrong.npy", "wrong.fvecs"] {
            assert_eq!(read(folder.put(name, &bytes), "").unwrap(), rows, "{extension} as {name}");
        }
    }
}

#[test]
fn a_file_cut_at_any_byte_is_refused() {
    let folder = Folder::new();
    for (extension, bytes) in every_file(&matrix(8, 5, 1)) {
        // An fvecs file has no row count, so a cut between rows leaves a sound file.
        for len in (0..bytes.len()).filter(|len| extension != "fvecs" || len % 24 != 0) {
            let name = format!("cut.{extension}");
            let message = refusal(read(folder.put(&name, &bytes[..len]), ""));
            assert!(message.contains(&name), "{extension} cut to {len}: {message}");
            assert!(len < 16 || message.contains("cut short"), "{extension} cut to {len}: {message}");
        }
    }
}

#[test]
fn mutated_headers_are_read_or_refused() {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(3));
    for (extension, sound) in every_file(&matrix(4, 3, 1)) {
        let mut refused = 0;
        for round in 0..1500 {
            let mut bytes = sound.clone();
            for _ in 0..random.usize(1..4) {
                let (at, value) =
                    (random.usize(..bytes.len()), [0, 0x7f, 0xff, b'9', random.u8(..)][random.usize(..5)]);
                bytes[at..].iter_mut().take([1, 1, 4, 8][random.usize(..4)]).for_each(|byte| *byte = value);
            }
            let path = folder.put(&format!("bad.{extension}"), bytes);
            let result = describe_file(&path).and_then(|_| EmbeddingsSource::open(&path, ""));
            let result = result.and_then(|source| source.read_vecs(0, source.shape()?.0.min(4)));
            if let Err(error) = result {
                let (message, by_a_crate) = (error.to_string(), ["h5", "parquet", "zip"].contains(&extension));
                assert!(!matches!(error, EcpError::Store { .. }), "{extension}, round {round}: {message}");
                assert!(message.contains("bad."), "{extension}, round {round}: {message}");
                assert!(by_a_crate || !message.contains("decoder stopped"), "{extension}, round {round}: {message}");
                refused += 1;
            }
        }
        assert!(refused > 100, "{extension}: the mutations missed the header");
    }
}

#[test]
fn files_past_a_limit_are_refused() {
    const SPARSE: u64 = 1 << 32;
    let gguf = |tensors: u64, keys: u64, rest: &[u8]| {
        [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes(), rest].concat()
    };
    let list = |kind: u8, len: u64| [&[kind, 0, 0, 0][..], &len.to_le_bytes()].concat();
    let key = b"\x01\0\0\0\0\0\0\0k\x09\0\0\0".to_vec();
    let tensor = pickled_tensor(0, [1, 1], [1, 1]);
    let keys = format!(r#"{{"__metadata__": {{{}"": ""}}}}"#, r#""\"": "\\", "#.repeat(400_000));
    let cases = [
        ("wide.npy", npy("<f4", "1, 65537", &[0; 4 * 65537]), 0, "limit is 65536"),
        ("huge.npy", npy("<f4", "4611686018427387904, 4", &[]), 0, "no file could hold"),
        ("header.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x7f".to_vec(), SPARSE, "limit is 1.0 MiB"),
        ("header.safetensors", b"\0\0\0\x40\0\0\0\0{\"".to_vec(), SPARSE, "limit is 16.0 MiB"),
        ("keys.safetensors", [&(keys.len() as u64).to_le_bytes(), keys.as_bytes()].concat(), 0, "limit is 400000"),
        ("a.index.json", format!("{{\"metadata\": [{}0]}}", "0,".repeat(300_000)).into(), 0, "limit is 300000"),
        ("tensors.gguf", gguf(1 << 24, 0, &[]), SPARSE, "limit is 200000"),
        ("claims.gguf", gguf(0, 1 << 60, &[]), 0, "cut short"),
        ("strings.gguf", gguf(0, 1, &[key.clone(), list(8, 1 << 28)].concat()), SPARSE, "limit is 256.0 MiB"),
        ("nested.gguf", gguf(0, 1, &[key, list(9, 1).repeat(100)].concat()), 0, "nested too deeply"),
        ("nested.pt", torch(&[tensor.clone(), vec![0x85; 100_000]].concat(), &[0; 4]), 0, "nested too deeply"),
        ("doubling.pt", torch(&[tensor, b"2\x86".repeat(100)].concat(), &[0; 4]), 0, "limit"),
        ("memo.pt", torch(b"Nr\xff\xff\xff\xff", &[]), 0, "limit is 72.0 MiB"),
        ("long.pth", old_torch(b"B\0\0\0\x40", &[]), SPARSE, "limit is 512.0 MiB"),
        ("view.pt", torch(&pickled_tensor(1, [2, 2], [2, 1]), &[0; 16]), 0, "cut short"),
    ];
    for (name, bytes, padded_len, words) in cases {
        let folder = Folder::new();
        let path = folder.put(name, &bytes);
        std::fs::File::options().write(true).open(&path).unwrap().set_len(padded_len.max(bytes.len() as u64)).unwrap();
        let message = refusal(EmbeddingsSource::open(&path, ""));
        assert!(message.contains(words) && message.contains(name), "{name}: {message}");
    }
}

#[test]
fn a_pickle_that_would_run_code_or_loop_is_only_read() {
    let (folder, rows) = (Folder::new(), matrix(3, 2, 0));
    let marker = folder.path("ran").to_string_lossy().into_owned();
    let call = format!("U\x01acos\nmkdir\n(S'{marker}'\ntRs");
    let opcodes =
        [b"}q\x00", call.as_bytes(), b"U\x04selfh\x00sU\x01v", &pickled_tensor(0, [2, 3], [1, 2]), b"s"].concat();
    assert_eq!(read(folder.put("e.pt", torch(&opcodes, &bytes_of(&rows))), "v").unwrap(), rows.t());
    assert_eq!(folder.names(), ["e.pt"]);
}

#[test]
fn a_deflated_array_that_fails_its_checksum_is_refused() {
    let mut bytes =
        crate::files::zip(&[("v.npy", &npy("|u1", "9000, 2", &[7; 18_000]))], zip::CompressionMethod::DEFLATE);
    let directory = bytes.windows(4).position(|start| start == b"PK\x01\x02").unwrap();
    bytes[directory + 16] ^= 1;
    assert!(refusal(read(Folder::new().put("e.npz", bytes), "")).contains("checksum"));
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn other_kinds_of_file_are_named() {
    let folder = Folder::new();
    let one = npy("<f4", "1, 1", &[0; 4]);
    for (bytes, words) in [
        (b"\x1f\x8b\x08\x00 and then some more".to_vec(), "damaged"),
        (gzipped(&one), "gzip"),
        (b"\x80\x04\x95\x10\0\0\0\0\0\0\0}\x94.".to_vec(), "pickle"),
        (b"id,lang\n1,en\n2,de\n".to_vec(), "text"),
        (b"{\"error\": \"not found\"}".to_vec(), "JSON"),
        (b"\x02\0\0\0\x03\0\0\0abcdef".to_vec(), "signed"),
        ([one.clone(), one].concat(), "several arrays"),
    ] {
        let message = refusal(read(folder.put("data", bytes), ""));
        assert!(message.contains(words), "{message}");
    }
    assert!(refusal(read("/dev/null", "")).contains("not a regular file"));
}
