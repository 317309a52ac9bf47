//! Recognizes drafts, which guess the next few tokens so that a model can check them in one pass.

use super::mapped::Model;
use crate::error::{Error, Result};
use crate::gguf::{Metadata, split_layer};

/// A file that runs only beside its target model.
#[derive(Clone, Copy, PartialEq)]
pub enum Draft {
    Mtp,
    Eagle3,
    DFlash,
    DSpark,
}

impl Draft {
    pub fn of<'a>(metadata: &Metadata, tensors: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let mut tensors = tensors.into_iter();
        match metadata.architecture()? {
            "eagle3" => Some(Self::Eagle3),
            "dflash" if tensors.any(|name| name == "markov_w1.weight") => Some(Self::DSpark),
            "dflash" => Some(Self::DFlash),
            _ => {
                let (first, _) = tensors.filter_map(split_layer).min()?;
                metadata.mtp_layers().contains(&first).then_some(Self::Mtp)
            }
        }
    }

    /// What llama-server's `--spec-type` calls it.
    pub fn spec_type(self) -> &'static str {
        match self {
            Self::Mtp => "draft-mtp",
            Self::Eagle3 => "draft-eagle3",
            Self::DFlash => "draft-dflash",
            Self::DSpark => "draft-dspark",
        }
    }
}

impl Model {
    pub fn draft(&self) -> Option<Draft> {
        Draft::of(&self.metadata, self.tensors.iter().map(|it| &*it.name))
    }

    /// For whatever would run the model by itself.
    pub fn refuse_draft(&self) -> Result<()> {
        match self.draft() {
            None => Ok(()),
            Some(_) => Err(Error::invalid(
                &self.label,
                "it is a draft, which runs only beside the model that it drafts for",
                "Give that model instead. A draft can be quantized without calibration, and \
                 llama-server runs it with -md.",
            )),
        }
    }
}
