//! A model opened for the forward pass: a GGUF file, or a source model under its GGUF names.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::loader::forward::{Decoder, StoredWeights};
use crate::plan::Model;
use crate::source::{GgufModel, Storage};

pub(super) struct Runnable {
    pub model: Model,
    /// No output may replace one of these.
    pub inputs: Vec<PathBuf>,
    storage: Box<dyn Storage>,
}

impl Runnable {
    pub fn from_file(path: &Path) -> Result<Self> {
        let file = GgufModel::open(path)?;
        let model = Model::from_gguf(&file);
        Decoder::require_support(&model.label, &model.metadata)?;
        Ok(Self {
            model,
            inputs: Vec::from_iter(file.parts().iter().map(|part| part.path.clone())),
            storage: Box::new(file),
        })
    }

    /// For sequences of at most `longest` tokens.
    pub fn load(&self, longest: usize) -> Result<(Decoder, StoredWeights<'_>)> {
        let tensors = self.model.tensors.iter();
        let tensors = tensors.map(|tensor| (tensor.name.clone(), tensor.data.clone()));
        let weights = StoredWeights::new(tensors, &*self.storage);
        let decoder = Decoder::new(&self.model.label, &self.model.metadata, &weights, longest)?;
        Ok((decoder, weights))
    }
}
