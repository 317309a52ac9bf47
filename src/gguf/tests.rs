use std::path::Path;

use super::*;

fn sample() -> (Metadata, Vec<TensorInfo>, Vec<u8>) {
    let mut metadata = Metadata::default();
    metadata.set("number", -3i16);
    metadata.set("flag", true);
    metadata.set("floats", vec![0.5f32, 2.0]);
    metadata.set("tokens", Strings::from_iter([&b"a"[..], b"", b"\xFF\xFE"]));
    let tensor = |name: &str, shape: &[u64], ty| TensorInfo {
        name: name.into(),
        shape: shape.to_vec(),
        ty,
        offset: 0,
    };
    let mut tensors = vec![
        tensor("a", &[3, 32], TensorType::Q8_0),
        tensor("b", &[8], TensorType::F32),
    ];
    let Layout {
        mut header,
        file_len,
    } = Layout::new(&metadata, &mut tensors);
    header.resize(file_len as usize, 0);
    (metadata, tensors, header)
}

fn open(bytes: &[u8], folder: &Path) -> crate::error::Result<GgufFile> {
    let path = folder.join("sample.gguf");
    std::fs::write(&path, bytes).unwrap();
    GgufFile::open(&path)
}

#[test]
fn what_is_written_is_read_back_even_if_not_utf8() {
    let (metadata, tensors, bytes) = sample();
    let file = open(&bytes, tempfile::tempdir().unwrap().path()).unwrap();
    assert_eq!((file.metadata, file.tensors), (metadata, tensors));
}

#[test]
fn every_truncation_is_refused() {
    let (folder, (_, _, bytes)) = (tempfile::tempdir().unwrap(), sample());
    assert!((0..bytes.len()).all(|len| open(&bytes[..len], folder.path()).is_err()));
}

#[test]
fn a_damaged_header_is_refused_or_stays_within_the_file() {
    let (folder, (_, tensors, bytes)) = (tempfile::tempdir().unwrap(), sample());
    let mut random = fastrand::Rng::with_seed(2);
    let mut refused = 0;
    for _ in 0..2000 {
        let mut damaged = bytes.clone();
        let number = [u64::MAX, 1 << random.u32(..64), random.u64(..50)][random.usize(..3)];
        let (at, len) = (
            random.usize(..tensors[0].offset as usize),
            random.usize(1..=8),
        );
        damaged[at..at + len].copy_from_slice(&number.to_le_bytes()[..len]);
        match open(&damaged, folder.path()) {
            Ok(file) => assert!(
                file.tensors
                    .iter()
                    .all(|t| t.offset + t.byte_len() <= file.file_len)
            ),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000);
}

#[test]
fn other_versions_are_named() {
    let (folder, (_, _, mut bytes)) = (tempfile::tempdir().unwrap(), sample());
    for (version, cause) in [([1, 0, 0, 0], "version 1"), ([0, 0, 0, 3], "big-endian")] {
        bytes[4..8].copy_from_slice(&version);
        assert!(
            open(&bytes, folder.path())
                .unwrap_err()
                .to_string()
                .contains(cause)
        );
    }
}
