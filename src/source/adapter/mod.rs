//! PEFT's LoRA adapters: merged into a checkpoint's tensors, or kept as llama.cpp's factors.

mod export;
mod factors;
mod merge;
mod names;
mod overlay;
mod parts;
mod settings;
mod values;

use std::path::{Path, PathBuf};

pub use self::merge::Changes;
pub use self::names::BaseModel;
use self::overlay::Overlay;
use self::settings::Settings;
use super::checkpoint::{ADAPTER_FILES, refuse_lfs_pointers};
use super::repository::{Repository, open_repository};
use crate::error::{Error, Result};
use crate::report::Reporter;

const CONFIG: &str = "adapter_config.json";
const NAME_THE_BASE: &str = "Name the base model too: --model BASE --lora ADAPTER.";

pub struct Adapter<'a> {
    repository: Box<dyn Repository + 'a>,
    settings: Settings,
    weight_file: &'static str,
}

impl<'a> Adapter<'a> {
    fn open(repository: Box<dyn Repository + 'a>) -> Result<Self> {
        let lacks = |file| {
            let remedy = "Give --lora the folder that peft's save_pretrained wrote.";
            Error::invalid(repository.label(), format!("it has no {file}"), remedy)
        };
        let config = repository.json_object(CONFIG)?;
        let config = config.ok_or_else(|| lacks(CONFIG))?;
        let settings = Settings::parse(config, &repository.describe(CONFIG))?;
        refuse_lfs_pointers(&*repository)?;
        let weight_file = ADAPTER_FILES.into_iter().find(|name| repository.has(name));
        Ok(Self {
            weight_file: weight_file.ok_or_else(|| lacks(ADAPTER_FILES[0]))?,
            repository,
            settings,
        })
    }

    pub fn repository(&self) -> &dyn Repository {
        &*self.repository
    }

    /// Downloads its weights if need be, and none of the base model's.
    pub fn fetch(&self) -> Result<PathBuf> {
        self.repository.fetch(self.weight_file)
    }
}

/// A model's files, with or without an adapter to merge into it.
pub enum ModelFiles<'a> {
    Plain(Box<dyn Repository + 'a>),
    Adapted(Box<Overlay<'a>>),
}

impl ModelFiles<'_> {
    pub fn repository(&self) -> &dyn Repository {
        match self {
            Self::Plain(repository) => &**repository,
            Self::Adapted(overlay) => &**overlay,
        }
    }

    pub fn adapter(&self) -> Option<&Adapter<'_>> {
        match self {
            Self::Plain(_) => None,
            Self::Adapted(overlay) => Some(&overlay.adapter),
        }
    }
}

/// `model` with `adapter` laid over it. If `model` is an adapter itself, its base is opened.
pub fn with_adapter<'a>(
    model: Box<dyn Repository + 'a>,
    adapter: Option<&Path>,
    reporter: &'a dyn Reporter,
) -> Result<ModelFiles<'a>> {
    let (base, adapter) = match adapter {
        Some(_) if is_only_an_adapter(&*model) => {
            let cause = "it is an adapter, not a base model";
            return Err(Error::invalid(model.label(), cause, NAME_THE_BASE));
        }
        Some(location) => (model, open_repository(location, None, reporter)?),
        None if is_only_an_adapter(&*model) => (open_base_of(&*model, reporter)?, model),
        None => {
            if model.has(CONFIG) {
                let label = model.label();
                reporter.warn(&format!(
                    "{label} holds an adapter beside a whole model; it is not merged unless you \
                     add --lora {label}"
                ));
            }
            return Ok(ModelFiles::Plain(model));
        }
    };
    let overlay = Overlay::new(base, Adapter::open(adapter)?)?;
    Ok(ModelFiles::Adapted(Box::new(overlay)))
}

/// Some trainers save the base model's `config.json` beside an adapter.
fn is_only_an_adapter(repository: &dyn Repository) -> bool {
    let holds_model = |name: &String| {
        (name.ends_with(".safetensors") || name.starts_with("pytorch_model"))
            && !name.contains('/')
            && name != ADAPTER_FILES[0]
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
    let name = text("base_model_name_or_path")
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
