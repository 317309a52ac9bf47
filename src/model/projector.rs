//! The projector: the component that turns pictures and sound into the text model's embeddings.

use super::component::Component;
use crate::arch::Converter;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::{Checkpoint, Config, Repository};
use crate::vocab::SourceTokenizer;

/// The tokenizer is read only if it is not given and the rules name tokens.
pub(super) fn component<'a>(
    mut converter: Converter,
    repository: &'a dyn Repository,
    checkpoint: &mut Checkpoint<'a>,
    tokenizer: Option<&SourceTokenizer>,
    reporter: &dyn Reporter,
) -> Result<Component> {
    converter.fit(repository, checkpoint, reporter)?;
    let is_lacking = tokenizer.is_none() && converter.needs_tokens();
    let own = (is_lacking.then(|| SourceTokenizer::open(repository))).transpose()?;
    if let Some(tokenizer) = tokenizer.or(own.as_ref()) {
        converter.find_tokens(|text| tokenizer.encoder.encode(text))?;
    }
    Component::map(
        &converter,
        converter.metadata()?,
        Some(checkpoint),
        reporter,
    )
}

/// For a model that no projector's file matches.
pub(super) fn unknown(config: &Config) -> Error {
    let model_type = config.outer_type.as_deref().or(config.model_type());
    let name = config.class().or(model_type).unwrap_or("the model");
    match config.has_media() {
        true => Error::invalid(
            &config.label,
            format!("no architecture file describes the projector of {name}"),
            "`convert archs` lists the known ones, and docs/multimodal.md says how to add one.",
        ),
        false => Error::invalid(
            &config.label,
            format!("{name} has no part for pictures or sound, so it has no projector"),
            "Leave out --mmproj.",
        ),
    }
}

pub(super) fn not_saved(checkpoint: &Checkpoint) -> Error {
    Error::invalid(
        checkpoint.label(),
        "it has only the text model's weights",
        "Take the projector from the model that it was trained from, with --mmproj.",
    )
}

/// The text model is of use without its projector, so the run goes on.
pub fn warn_of_lost_projector(cause: &Error, reporter: &dyn Reporter) {
    reporter.warn(&format!(
        "the projector is left out, so the model will take only text: {cause}"
    ));
}
