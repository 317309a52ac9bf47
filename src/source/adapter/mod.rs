//! LoRA adapters: merged into a model's tensors, or kept as llama.cpp's factors.
//!
//! A folder from peft or mlx-lm goes through `grouping` and `merge` into a checkpoint. `changes`
//! restates the result as `factors` for GGUF tensors, which is also what `gguf_adapter` reads.

mod changes;
mod expert_weights;
mod experts;
mod factorize;
mod factors;
mod gguf_adapter;
mod grouping;
mod merge;
mod model_files;
mod names;
mod overlay;
mod parts;
mod recent;
mod settings;
mod sum;
mod values;

use std::path::PathBuf;

use indexmap::IndexMap;

pub use self::changes::{Changes, USE_THE_FOLDER};
pub use self::factors::Factors;
use self::gguf_adapter::GgufAdapter;
pub use self::gguf_adapter::adapter_keys;
pub use self::model_files::ModelFiles;
pub use self::names::BaseModel;
pub use self::overlay::replacing_files;
use self::parts::{Parts, Role};
use self::recent::Recent;
use self::settings::Settings;
use super::Tensor;
use super::checkpoint::{ADAPTER_FILES, refuse_lfs_pointers};
use super::repository::{Repository, open_repository};
use crate::error::{Error, Result, abridged};
use crate::gguf::split::has_gguf_ending;
use crate::report::Reporter;

pub const CONFIG: &str = "adapter_config.json";
const MLX_FILE: &str = "adapters.safetensors";

/// An adapter as the user names it.
#[derive(Clone, Debug)]
pub struct AdapterChoice {
    /// A folder, a Hub id or a GGUF file.
    pub location: PathBuf,
    pub scale: f32,
}

#[derive(Default)]
pub struct Adapters<'a> {
    folders: Vec<Adapter<'a>>,
    files: Vec<GgufAdapter>,
}

impl<'a> Adapters<'a> {
    pub fn open(choices: &[AdapterChoice], reporter: &'a dyn Reporter) -> Result<Self> {
        let mut adapters = Self::default();
        for &AdapterChoice {
            ref location,
            scale,
        } in choices
        {
            let refuse = |cause, remedy| Err(Error::invalid(location.display(), cause, remedy));
            if !scale.is_finite() {
                return refuse(
                    "its scale is not a finite number",
                    "Give a scale such as 0.5.",
                );
            } else if has_gguf_ending(location) && !location.is_dir() {
                adapters.files.push(GgufAdapter::open(location, scale)?);
            } else if location.is_file() {
                let remedy = "Give the folder that holds adapter_config.json.";
                return refuse("it is a file, and its name does not end in .gguf", remedy);
            } else {
                let repository = open_repository(location, None, reporter)?;
                adapters.folders.push(Adapter::open(repository, scale)?);
            }
        }
        Ok(adapters)
    }

    pub fn is_empty(&self) -> bool {
        self.folders.is_empty() && self.files.is_empty()
    }

    /// Those that are folders, here or on the Hub.
    pub fn repositories(&self) -> impl Iterator<Item = &dyn Repository> {
        self.folders.iter().map(|adapter| &*adapter.repository as _)
    }

    /// Those that are GGUF files.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().map(|adapter| &adapter.path)
    }

    /// What messages call them.
    pub fn label(&self) -> String {
        let files = self.paths().map(|path| path.display().to_string());
        Vec::from_iter(self.folders.iter().map(Adapter::label).chain(files)).join(", ")
    }

    /// Downloads their weights if need be, and none of the base model's.
    pub fn fetch(&self) -> Result<Vec<PathBuf>> {
        let fetch = |adapter: &Adapter| adapter.repository.fetch(adapter.weight_file);
        self.folders.iter().map(fetch).collect()
    }

    /// Adds the factors of the GGUF files to `factors`. `base` has the model's GGUF tensors.
    pub fn read_files_into(
        &self,
        factors: &mut Factors,
        architecture: &str,
        base: &IndexMap<&str, &Tensor>,
    ) -> Result<()> {
        (self.files.iter()).try_for_each(|file| file.read_into(factors, architecture, base))
    }
}

/// A folder that peft or mlx-lm saved.
struct Adapter<'a> {
    repository: Box<dyn Repository + 'a>,
    settings: Settings,
    weight_file: &'static str,
    scale: f32,
    recent: Recent,
}

impl<'a> Adapter<'a> {
    fn open(repository: Box<dyn Repository + 'a>, scale: f32) -> Result<Self> {
        let lacks = |file| {
            let remedy = "Give --lora the folder that peft's save_pretrained or mlx_lm.lora wrote.";
            Error::invalid(repository.label(), format!("it has no {file}"), remedy)
        };
        let config = repository.json_object(CONFIG)?;
        let config = config.ok_or_else(|| in_subfolders(&*repository).unwrap_or(lacks(CONFIG)))?;
        let settings = Settings::parse(config, &repository.describe(CONFIG))?;
        refuse_lfs_pointers(&*repository)?;
        let names: &[&str] = match settings.is_mlx {
            true => &[MLX_FILE],
            false => &ADAPTER_FILES,
        };
        let weight_file = names.iter().find(|name| repository.has(name));
        Ok(Self {
            weight_file: weight_file.ok_or_else(|| lacks(names[0]))?,
            repository,
            settings,
            scale,
            recent: Recent::default(),
        })
    }

    fn label(&self) -> String {
        self.repository.describe(self.weight_file)
    }

    fn refusal(&self, cause: String, remedy: &str) -> Error {
        Error::invalid(self.label(), cause, remedy)
    }

    /// As in peft, a scale applies to the factors alone.
    fn warn_of_unscaled<'b>(
        &self,
        all: impl Iterator<Item = &'b Parts<'b>>,
        reporter: &dyn Reporter,
    ) {
        let mut roles = all.flat_map(|parts| parts.tensors.keys());
        let is_unscaled = |role: &Role| {
            matches!(
                role,
                Role::Shared | Role::Copy | Role::Magnitude | Role::Tokens
            )
        };
        if self.scale != 1.0 && roles.any(is_unscaled) {
            reporter.warn(&format!(
                "the scale of {} applies only to its LoRA factors; its saved weights, trained \
                 tokens or DoRA magnitudes count in full",
                self.repository.label()
            ));
        }
    }
}

/// peft saves each adapter that has a name in a subfolder, and trainers each checkpoint.
fn in_subfolders(repository: &dyn Repository) -> Option<Error> {
    let paths = repository.files().keys();
    let folders = abridged(paths.filter_map(|path| path.strip_suffix(CONFIG)?.strip_suffix('/')));
    (!folders.is_empty()).then(|| {
        Error::invalid(
            repository.label(),
            format!("it has no {CONFIG}, but there are adapters in its subfolders: {folders}"),
            "Give --lora one of those, after downloading it if it is on the Hub.",
        )
    })
}
