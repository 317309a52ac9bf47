//! The tensors of a Hugging Face model, known from its headers alone.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use ::safetensors::Dtype;

use super::packed::Scheme;
use super::reader::Storage;
use super::tensor::{Stored, Tensor};
use super::{Config, Repository, safetensors, shards};
use crate::error::{Error, Problems, Result};
use crate::platform;
use crate::quant::TensorType;
use crate::report::Reporter;

pub struct Checkpoint<'a> {
    repository: &'a dyn Repository,
    /// An adapter's files lie in another repository.
    files: Vec<(&'a dyn Repository, String)>,
    entries: BTreeMap<String, Entry>,
    /// Weights that are worked out from others, which `entries` then lacks.
    computed: BTreeMap<String, Tensor>,
}

struct Entry {
    dtype: Dtype,
    shape: Vec<u64>,
    file: usize,
    offset: u64,
}

impl Entry {
    fn stored(&self, name: &str, ty: TensorType) -> Stored {
        Stored {
            name: name.into(),
            ty,
            file: self.file,
            offset: self.offset,
        }
    }
}

impl<'a> Checkpoint<'a> {
    pub fn open(
        repository: &'a dyn Repository,
        config: &Config,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let scheme = Scheme::of(config)?;
        let mut checkpoint = Self {
            repository,
            files: (shards::weight_files(repository, reporter)?.into_iter())
                .map(|name| (repository, name))
                .collect(),
            entries: BTreeMap::new(),
            computed: BTreeMap::new(),
        };
        let mut problems = Problems::default();
        for file in 0..checkpoint.files.len() {
            problems.keep(checkpoint.add_file(file));
        }
        problems.into_result()?;
        if checkpoint.entries.is_empty() {
            return Err(Error::invalid(
                repository.label(),
                "its safetensors files hold no tensors",
                "Save or download the model again.",
            ));
        }
        if let Some(scheme) = scheme {
            checkpoint.join_parts(scheme)?;
        }
        Ok(checkpoint)
    }

    /// Replaces each pair of codes and scales by the weight that they make.
    fn join_parts(&mut self, scheme: Scheme) -> Result<()> {
        let suffixes = scheme.suffixes();
        let weights = (self.entries.keys()).filter_map(|name| name.strip_suffix(suffixes[0]));
        for weight in Vec::from_iter(weights.map(String::from)) {
            let [codes_name, scales_name] = suffixes.map(|suffix| format!("{weight}{suffix}"));
            let parts = [&codes_name, &scales_name].map(|name| self.entries.remove(name));
            let tensor = match parts {
                _ if self.entries.contains_key(&weight) => Err(format!("{weight} is there too")),
                [Some(codes), Some(scales)] if [codes.dtype, scales.dtype] == [Dtype::U8; 2] => {
                    scheme.unpack(
                        (codes.stored(&codes_name, TensorType::I8), &codes.shape),
                        (scales.stored(&scales_name, TensorType::I8), &scales.shape),
                    )
                }
                [_, None] => Err(format!("its scales, {scales_name}, are missing")),
                _ => Err("it and its scales are not both of the type U8".into()),
            };
            let tensor = tensor.map_err(|cause| {
                let subject = format!("{}: tensor {codes_name}", self.label());
                Error::invalid(subject, cause, "Save or download the model again.")
            })?;
            self.computed.insert(weight, tensor);
        }
        Ok(())
    }

    fn add_file(&mut self, file: usize) -> Result<()> {
        let header = safetensors::read_header(self.files[file].0, &self.files[file].1)?;
        for (name, info) in BTreeMap::from_iter(header.tensors.tensors()) {
            if let Some(earlier) = self.entries.get(&name) {
                return Err(Error::invalid(
                    self.describe(file),
                    format!("tensor {name} is in {} too", self.files[earlier.file].1),
                    "Keep only one set of weights in the folder.",
                ));
            }
            let entry = Entry {
                dtype: info.dtype,
                shape: info.shape.iter().map(|&len| len as u64).collect(),
                file,
                offset: header.data_start + info.data_offsets.0 as u64,
            };
            self.entries.insert(name, entry);
        }
        Ok(())
    }

    /// Makes another file of weights readable, and returns its tensors without listing them.
    pub(super) fn attach(
        &mut self,
        repository: &'a dyn Repository,
        file: &str,
    ) -> Result<BTreeMap<String, Tensor>> {
        self.files.push((repository, file.into()));
        let mut other = Self {
            repository,
            files: self.files.clone(),
            entries: BTreeMap::new(),
            computed: BTreeMap::new(),
        };
        other.add_file(self.files.len() - 1)?;
        other
            .names()
            .map(|name| Ok((name.into(), other.tensor(name)?)))
            .collect()
    }

    /// Lists `tensor` under `name`, in place of any earlier one.
    pub(super) fn set(&mut self, name: &str, tensor: Tensor) {
        self.entries.remove(name);
        self.computed.insert(name.into(), tensor);
    }

    pub fn label(&self) -> &str {
        self.repository.label()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        (self.entries.keys().chain(self.computed.keys())).map(String::as_str)
    }

    /// `name` is one of `names`. Fails for a tensor that cannot be a weight.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        if let Some(tensor) = self.computed.get(name) {
            return Ok(tensor.clone());
        }
        let entry = &self.entries[name];
        let refuse = |cause: String, remedy| {
            let subject = format!("{}: tensor {name}", self.describe(entry.file));
            Err(Error::invalid(subject, cause, remedy))
        };
        let ty = match entry.dtype {
            Dtype::F64 => TensorType::F64,
            Dtype::F32 => TensorType::F32,
            Dtype::F16 => TensorType::F16,
            Dtype::BF16 => TensorType::BF16,
            other => {
                return refuse(
                    format!("its type is {other}, not F32, F16 or BF16"),
                    "Start from an unquantized copy of the model.",
                );
            }
        };
        if entry.shape.contains(&0) {
            return refuse(
                format!("it is empty, with the shape {:?}", entry.shape),
                "If training spread the weights over devices, gather them and save again.",
            );
        }
        Ok(Tensor::stored(entry.stored(name, ty), entry.shape.clone()))
    }

    /// Downloads the weights if need be, and opens them for fast reads.
    pub fn fetch(&self) -> Result<OpenFiles> {
        let open = |(repository, name): &(&dyn Repository, String)| {
            let path = repository.fetch(name)?;
            let file = File::open(&path).map_err(Error::io(&path, "open"))?;
            Ok((path, file))
        };
        self.files
            .iter()
            .map(open)
            .collect::<Result<_>>()
            .map(OpenFiles)
    }
}

/// Reads without downloading whole files, which suits a few small reads.
impl Storage for Checkpoint<'_> {
    fn read_at(&self, file: usize, buffer: &mut [u8], offset: u64) -> Result<()> {
        let (repository, name) = &self.files[file];
        repository.read_at(name, buffer, offset)
    }

    fn describe(&self, file: usize) -> String {
        let (repository, name) = &self.files[file];
        repository.describe(name)
    }
}

#[derive(Default)]
pub struct OpenFiles(Vec<(PathBuf, File)>);

impl OpenFiles {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().map(|(path, _)| path)
    }
}

impl Storage for OpenFiles {
    fn read_at(&self, file: usize, buffer: &mut [u8], offset: u64) -> Result<()> {
        let (path, file) = &self.0[file];
        platform::read_exact_at(file, buffer, offset).map_err(Error::io(path, "read"))
    }

    fn describe(&self, file: usize) -> String {
        self.0[file].0.display().to_string()
    }
}
