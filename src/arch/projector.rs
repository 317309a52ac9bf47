//! Projectors: the vision and audio towers of a multimodal model, which llama.cpp reads from a
//! file of their own.

use minijinja::value::Serde;

use super::library::{Entry, Library};
use super::names::SourceNames;
use super::schema::Architecture;
use super::scope::Scope;
use super::{Converter, keys};
use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::gguf::keys::PROJECTOR_ARCHITECTURE;
use crate::report::Reporter;
use crate::source::save::class::Class;
use crate::source::save::mistral;
use crate::source::{Checkpoint, Config, Processor, Repository};

/// A file with one tower has the first, and a file with two has the others.
const TYPE_KEYS: [&str; 3] = [
    "projector_type",
    "vision.projector_type",
    "audio.projector_type",
];
const IMAGE_MEAN: &str = "vision.image_mean";

/// The architecture file that matches a model's projector.
pub struct ProjectorFile(Architecture);

impl ProjectorFile {
    /// A file that lists the class comes first, since some models borrow another's type.
    pub fn find(library: &Library, config: &Config) -> Result<Option<Self>> {
        let class = Class::parse(config.class().unwrap_or_default()).name;
        let model_type = config.outer_type.as_deref().or(config.model_type());
        let lists_class = |entry: &Entry| entry.file().classes.iter().any(|it| it == class);
        let lists_type =
            |entry: &Entry| (entry.file().model_types.iter()).any(|it| Some(&**it) == model_type);
        let mut entries = Vec::from_iter(library.projectors());
        entries.retain(|entry| lists_class(entry) || lists_type(entry));
        entries.sort_by_key(|entry| (entry.is_built_in(), !lists_class(entry), !lists_type(entry)));
        let scope = Scope::of(config);
        for entry in entries {
            // A condition that fails on this config describes some other model.
            if scope.holds(entry.file().when.as_ref()) == Ok(true) {
                return entry.resolve().map(|file| Some(Self(file)));
            }
        }
        Ok(None)
    }

    /// The patterns of the tensors that the text model should leave to the projector.
    pub fn tensors(&self) -> Vec<String> {
        self.0.prefixed_tensors()
    }

    /// Training only the text model often saves it alone, beside the config of the whole.
    pub fn has_weights_in(&self, checkpoint: &Checkpoint) -> Result<bool> {
        let names = SourceNames::new(checkpoint, None)?;
        Ok((self.0.projector_tensors().iter()).any(|pattern| names.has_any(pattern)))
    }

    /// Fails for a missing processor, and for settings that no runtime can follow.
    pub fn converter(
        &self,
        repository: &dyn Repository,
        config: &Config,
        reporter: &dyn Reporter,
    ) -> Result<Converter> {
        let processor = Processor::read(repository, reporter)?;
        let mean = self.0.keys.get(IMAGE_MEAN);
        if processor.image.is_none() && mean.is_some_and(|rule| rule.when.is_none()) {
            let remedy = match repository.has(mistral::PARAMS) && !mistral::is_in(repository) {
                true => "Pass --mistral-format, which reads them from params.json.",
                false => {
                    "Copy those files from the model that it was trained from, or save the \
                     processor along with the model."
                }
            };
            return Err(Error::invalid(
                repository.label(),
                "it has no image settings in preprocessor_config.json or processor_config.json",
                remedy,
            ));
        }
        let mut scope = Scope::of(config);
        scope.set("processor", Serde(&processor.own));
        scope.set("image_processor", Serde(&processor.image));
        scope.set("saved_image_processor", Serde(&processor.image));
        scope.set("feature_extractor", Serde(&processor.audio));
        let label = [&config.label[..]].into_iter().chain(processor.files);
        let label = Vec::from_iter(label).join(" with ");
        Converter::start(self.0.clone(), scope, label, repository, reporter)
    }
}

/// llama.cpp's names for the towers of a projector file.
pub fn projector_types(metadata: &Metadata) -> Vec<&str> {
    let types = TYPE_KEYS.map(|key| metadata.text(&keys::full_name(PROJECTOR_ARCHITECTURE, key)));
    types.into_iter().flatten().collect()
}

/// Those that an architecture file can write: the quoted words in its rules for them.
pub(super) fn types_written_by(file: &Architecture) -> Vec<String> {
    let rules = TYPE_KEYS.iter().filter_map(|key| file.keys.get(*key));
    let alternatives = rules.flat_map(|rule| rule.value.0.split(" else "));
    let quoted = alternatives.filter_map(|it| it.trim().strip_prefix('\'')?.split('\'').next());
    quoted.map(String::from).collect()
}
