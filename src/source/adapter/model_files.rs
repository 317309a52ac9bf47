//! Opens a model's folder together with the adapters that are merged into it.

use std::path::PathBuf;

use super::overlay::Overlay;
use super::{Adapter, AdapterChoice, Adapters, CONFIG, MLX_FILE};
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::checkpoint::ADAPTER_FILES;
use crate::source::{Repository, open_repository};

const NAME_THE_BASE: &str = "Name the base model too: --model BASE --lora ADAPTER.";

/// A model's files, with or without adapters to merge into it.
pub enum ModelFiles<'a> {
    Plain(Box<dyn Repository + 'a>),
    Adapted(Box<Overlay<'a>>),
}

impl<'a> ModelFiles<'a> {
    /// `model` with the adapters laid over it. If `model` is an adapter itself, its base is opened.
    pub fn open(
        model: Box<dyn Repository + 'a>,
        choices: &[AdapterChoice],
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let (base, adapters) = match (is_only_an_adapter(&*model), choices) {
            (true, []) => {
                let (base, mut adapters) = (open_base_of(&*model, reporter)?, Adapters::default());
                adapters.folders.push(Adapter::open(model, 1.0)?);
                (base, adapters)
            }
            (true, _) => {
                let cause = "it is an adapter, not a base model";
                return Err(Error::invalid(model.label(), cause, NAME_THE_BASE));
            }
            (false, []) => {
                if model.has(CONFIG) {
                    let label = model.label();
                    reporter.warn(&format!(
                        "{label} holds an adapter beside a whole model; it is not merged unless \
                         you add --lora {label}"
                    ));
                }
                return Ok(Self::Plain(model));
            }
            (false, _) => (model, Adapters::open(choices, reporter)?),
        };
        Ok(Self::Adapted(Box::new(Overlay::new(
            base, adapters, reporter,
        )?)))
    }

    pub fn repository(&self) -> &dyn Repository {
        match self {
            Self::Plain(repository) => &**repository,
            Self::Adapted(overlay) => &**overlay,
        }
    }

    pub fn adapters(&self) -> Option<&Adapters<'_>> {
        match self {
            Self::Plain(_) => None,
            Self::Adapted(overlay) => Some(&overlay.adapters),
        }
    }

    pub fn without_adapters(self) -> Self {
        match self {
            Self::Plain(_) => self,
            Self::Adapted(overlay) => Self::Plain(overlay.base),
        }
    }
}

/// Some trainers save the base model's `config.json` beside an adapter.
fn is_only_an_adapter(repository: &dyn Repository) -> bool {
    let holds_model = |name: &String| {
        (name.ends_with(".safetensors") || name.starts_with("pytorch_model"))
            && !name.contains('/')
            && name != ADAPTER_FILES[0]
            // mlx-lm also keeps one for each hundred steps, with the step before this name.
            && !name.ends_with(MLX_FILE)
    };
    repository.has(CONFIG)
        && !(repository.has("config.json") && repository.files().keys().any(holds_model))
}

fn open_base_of<'a>(
    adapter: &dyn Repository,
    reporter: &'a dyn Reporter,
) -> Result<Box<dyn Repository + 'a>> {
    let refuse = |cause: String| Error::invalid(adapter.label(), cause, NAME_THE_BASE);
    let config = adapter.json_object(CONFIG)?.unwrap_or_default();
    let text = |key| config.get(key)?.as_str().filter(|text| !text.is_empty());
    let name = (text("base_model_name_or_path").or_else(|| text("model")))
        .ok_or_else(|| refuse("it is an adapter that names no base model".into()))?;
    let location = match adapter.folder() {
        Some(_) => PathBuf::from(name),
        // A stranger's file must not choose a folder on this machine.
        None => format!("https://huggingface.co/{name}").into(),
    };
    // Unsloth once signed its adapters here, with a revision that no model has.
    let revision = text("revision").filter(|&revision| revision != "unsloth" && !location.is_dir());
    let base = open_repository(&location, revision, reporter).map_err(|error| {
        let cause = format!("it is an adapter, and its base model {name} cannot be opened");
        Error::Several(vec![refuse(cause), error])
    })?;
    if is_only_an_adapter(&*base) {
        let cause = format!("it is an adapter, and so is its base model {name}");
        return Err(refuse(cause));
    }
    reporter.note(&format!("{} is an adapter for {name}", adapter.label()));
    Ok(base)
}
