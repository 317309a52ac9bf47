//! What the fuzzer runs. This is a module of the library, since the parsers are private to it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use crate::arch::{Converter, Expectation, Library, Thoroughness};
use crate::error::{Error, Result};
use crate::gguf::{GgufFile, Layout};
use crate::report::Silent;
use crate::source::importance::ImportanceMatrix;
use crate::source::{Checkpoint, Config, Folder, GgufModel, Reader, Storage, Tensor};

mod seeds;

/// Stands between the files of one input.
const NEXT_FILE: &[u8] = b"\n=====";

/// One parser, with what is done with its result.
pub struct Target {
    /// What `fuzz/run` calls it.
    pub name: &'static str,
    /// Takes an input, and a folder to write it to.
    pub run: fn(&[u8], &Path) -> Result<()>,
    /// Inputs to start from. They are valid, except for built-in architectures.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: &[Target] = &[
    Target {
        name: "gguf",
        run: gguf,
        seeds: seeds::gguf,
    },
    Target {
        name: "imatrix",
        run: imatrix,
        seeds: seeds::imatrix,
    },
    Target {
        name: "arch",
        run: arch,
        seeds: seeds::arch,
    },
    Target {
        name: "shards",
        run: shards,
        seeds: seeds::shards,
    },
];

fn gguf(input: &[u8], scratch: &Path) -> Result<()> {
    let path = scratch.join("model-00001-of-00001.gguf");
    fs::write(&path, input).unwrap();
    let model = GgufModel::open(&path)?;
    for (_, value) in model.metadata().iter() {
        assert!(!value.to_string().is_empty() && serde_json::to_vec(value).is_ok());
    }
    for info in model.tensor_infos() {
        assert!(info.offset + info.byte_len() <= input.len() as u64);
    }

    // What was accepted can be written, and reads back the same.
    let mut tensors = Vec::from_iter(model.tensor_infos().cloned());
    let layout = Layout::new(model.metadata(), &mut tensors);
    let copy = scratch.join("copy.gguf");
    fs::write(&copy, &layout.header).unwrap();
    let file = fs::File::options().write(true).open(&copy).unwrap();
    file.set_len(layout.file_len).unwrap();
    let mut again = GgufFile::open(&copy).unwrap();
    assert!(Layout::new(&again.metadata, &mut again.tensors).header == layout.header);

    let mut reader = Reader::new(&model);
    for (_, tensor) in model.tensors().filter(|(_, tensor)| tensor.len() > 0) {
        reader.read(&tensor, 0, &mut vec![0.0; tensor.row_len() as usize])?;
    }
    Ok(())
}

fn imatrix(input: &[u8], scratch: &Path) -> Result<()> {
    let path = scratch.join("imatrix");
    fs::write(&path, input).unwrap();
    let matrix = ImportanceMatrix::open(&path)?;
    for entry in matrix.entries.values().filter(|entry| entry.len > 0) {
        // The model may divide an entry otherwise than the matrix does.
        for experts in (1..=4).filter(|&experts| entry.len.is_multiple_of(experts)) {
            for expert in 0..experts {
                matrix.columns(entry, expert, entry.len / experts).unwrap();
            }
        }
    }
    Ok(())
}

/// The input is a config, then an architecture file. The weights are those of a tiny Llama.
fn arch(input: &[u8], scratch: &Path) -> Result<()> {
    static BUILT_IN: LazyLock<Library> = LazyLock::new(|| Library::open(&[]).unwrap());
    let (config, rules) = split_once(input, NEXT_FILE);
    let mut library = BUILT_IN.clone();
    library.add("fuzzed", "fuzzed.toml", &String::from_utf8_lossy(rules))?;

    let root = scratch.join("arch");
    if fs::create_dir(&root).is_ok() {
        let weights = safetensors_file(&seeds::llama_weights());
        fs::write(root.join("model.safetensors"), weights).unwrap();
    }
    fs::write(root.join("config.json"), config).unwrap();
    let folder = Folder::open(&root)?;
    let config = Config::read(&folder)?;
    let mut converter = Converter::new(&library, &folder, &config, &Default::default(), &Silent)?;
    let mut checkpoint = Checkpoint::open(&folder, &config, &Silent)?;
    converter.fit(&folder, &mut checkpoint, &Silent)?;
    converter.find_tokens(|text| Ok(text.split(' ').map(|word| word.len() as u32).collect()))?;
    let keys = converter.metadata()?;
    // This applies the operations of every rule, also of those whose sources the Llama lacks.
    Expectation::all_for(&keys, &library)?;
    let (mut tensors, guards) = converter.tensors(&checkpoint, &keys, &Silent)?;
    guards.check(&mut tensors, &checkpoint, Thoroughness::Sampled, &Silent)?;
    (tensors.values()).try_for_each(|tensor| read_ends(tensor, &checkpoint))
}

/// The input is a folder: for each file its name, a line end and its bytes.
fn shards(mut input: &[u8], scratch: &Path) -> Result<()> {
    let root = scratch.join("shards");
    fs::remove_dir_all(&root).ok();
    fs::create_dir(&root).unwrap();
    fs::write(root.join("config.json"), "{}").unwrap();
    while !input.is_empty() {
        let (file, rest) = split_once(input, NEXT_FILE);
        let (name, bytes) = split_once(file, b"\n");
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        if name.len() < 100 && name.iter().all(is_plain) && name.iter().any(|&b| b != b'.') {
            let name = str::from_utf8(name).unwrap();
            match name.ends_with(".safetensors") && bytes.starts_with(b"{") {
                true => fs::write(root.join(name), safetensors_file(bytes)).unwrap(),
                false => fs::write(root.join(name), bytes).unwrap(),
            }
        }
        input = rest;
    }
    let folder = Folder::open(&root)?;
    let checkpoint = Checkpoint::open(&folder, &Config::read(&folder)?, &Silent)?;
    for name in checkpoint.names() {
        match read_ends(&checkpoint.tensor(name)?, &checkpoint) {
            Err(error @ Error::Io { .. }) => panic!("a tensor lies outside its file: {error}"),
            result => result?,
        }
    }
    Ok(())
}

/// Puts the length before a header that ends at a line end, so that changes keep it right.
fn safetensors_file(header_and_data: &[u8]) -> Vec<u8> {
    let (header, data) = split_once(header_and_data, b"\n");
    [&(header.len() as u64).to_le_bytes(), header, data].concat()
}

fn read_ends(tensor: &Tensor, storage: &dyn Storage) -> Result<()> {
    let len = tensor.len().min(50);
    let mut values = vec![0.0; len as usize];
    let mut reader = Reader::new(storage);
    reader.read(tensor, 0, &mut values)?;
    reader.read(tensor, tensor.len() - len, &mut values)
}

fn split_once<'a>(bytes: &'a [u8], separator: &[u8]) -> (&'a [u8], &'a [u8]) {
    let at = (0..bytes.len())
        .find(|&at| bytes[at] == separator[0] && bytes[at..].starts_with(separator));
    at.map_or((bytes, &[]), |at| {
        (&bytes[..at], &bytes[at + separator.len()..])
    })
}

#[test]
fn the_seeds_are_valid() {
    let scratch = tempfile::tempdir().unwrap();
    for target in TARGETS {
        for (index, seed) in (target.seeds)().iter().enumerate() {
            if let Err(error) = (target.run)(seed, scratch.path()) {
                // Most architectures need other tensors than a Llama's.
                let may_fail = target.name == "arch" && index > 0;
                assert!(may_fail, "{} {index}: {error}", target.name);
            }
        }
    }
}
