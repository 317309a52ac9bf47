//! The Modelfile from which `ollama create` makes a model.

mod chat;
mod hub_files;
mod quoting;
mod settings;
mod stops;
mod support;

use std::fs::File;
use std::io::Read;
use std::path::{self, Path, PathBuf};

use super::produce::Produced;
use super::projector::projector_path;
use crate::error::{Error, Result};
use crate::model::Model;
use crate::pipeline;
use crate::plan::{Output, Plan};
use crate::report::Reporter;
use chat::Route;
use quoting::is_printable;
use settings::Settings;

pub(super) use hub_files::hub_files;
pub(super) use support::obstacle;

const FIRST_LINE: &str =
    "# Written by hf2gguf, which replaces this file unless this line is removed.\n";

pub fn modelfile_path(output: &Output) -> PathBuf {
    output.beside("Modelfile")
}

/// What an adapter's Modelfile names as its `FROM`.
pub(super) enum OllamaBase {
    /// A model that Ollama has, or can pull.
    Named(String),
    /// The parts of a GGUF model.
    Files(Vec<PathBuf>),
}

/// Refuses a plan whose files Ollama could not load.
pub(super) fn refuse_unfit(plan: &Plan) -> Result<()> {
    refuse_unfit_base(plan, &plan.model)
}

/// Likewise, where `base` is the model that Ollama is to run with those files.
pub(super) fn refuse_unfit_base(plan: &Plan, base: &Model) -> Result<()> {
    for output in &plan.outputs {
        let path = &output.files[0].path;
        if let Some(cause) = support::obstacle(base) {
            return Err(Error::invalid(
                path.display(),
                cause,
                "Leave out --modelfile.",
            ));
        }
        if !output.is_whole() {
            return Err(Error::invalid(
                path.display(),
                "a Modelfile needs all parts of a split model",
                "Leave out --only-split or --modelfile.",
            ));
        }
        from_lines(output.files.iter().map(|it| &it.path), output)?;
    }
    Ok(())
}

/// One for each part of a model.
fn from_lines<'a>(parts: impl Iterator<Item = &'a PathBuf>, output: &Output) -> Result<String> {
    (parts.map(|part| Ok(format!("FROM {}\n", reference(part, output)?)))).collect()
}

/// How the Modelfile of `output` names a file.
fn reference(file: &Path, output: &Output) -> Result<String> {
    let refusal = |cause, remedy| {
        Error::invalid(
            file.display(),
            cause,
            format!("{remedy}, or leave out --modelfile."),
        )
    };
    let absolute = |path: &Path| path::absolute(path).map_err(Error::io(path, "find"));
    let (mut path, beside) = (absolute(file)?, absolute(&output.path)?);
    if path.parent() == beside.parent() {
        // `./` keeps `~` a letter.
        path = format!("./{}", path.file_name().unwrap_or_default().display()).into();
    }
    let is_text = file.file_name().is_some_and(|name| name.to_str().is_some());
    match path.to_str().filter(|text| is_text && is_printable(text)) {
        // Ollama takes off one pair of quotes and knows no escapes.
        Some(text) => Ok(format!("\"{text}\"")),
        None => Err(refusal(
            "a Modelfile cannot hold a character of this name",
            "Choose another name",
        )),
    }
}

pub(super) fn check_destinations(plan: &Plan, inputs: &[PathBuf]) -> Result<()> {
    for path in plan.outputs.iter().map(modelfile_path) {
        pipeline::refuse_unusable_destination(&path, inputs)?;
        let mut start = Vec::new();
        let ours = FIRST_LINE.trim_end().as_bytes();
        let read =
            File::open(&path).and_then(|file| file.take(ours.len() as u64).read_to_end(&mut start));
        if path.exists() && (read.is_err() || start != ours) {
            return Err(pipeline::occupied(
                &path,
                "is not as this program writes it",
            ));
        }
    }
    Ok(())
}

pub(super) fn save(produced: &Produced, reporter: &dyn Reporter) -> Result<()> {
    let (plan, projector) = (&produced.plan, produced.projector.as_ref());
    let mut settings = settings(&plan.model, &plan.outputs, reporter);
    if let Some(memory) = &produced.memory {
        settings += &format!("PARAMETER num_ctx {}\n", memory.context);
    }
    // Naming a projector that Ollama cannot load would cost the text model too.
    let obstacle = projector.and_then(|it| support::projector_obstacle(&plan.model, &it.model));
    if let Some(cause) = &obstacle {
        reporter.warn(&format!(
            "Ollama 0.24 {cause}, so the Modelfile names the projector only in a comment. For a \
             later release, take the # off that line"
        ));
    }
    let comment = if obstacle.is_some() { "# " } else { "" };
    plan.outputs.iter().try_for_each(|output| {
        let mut from = from_lines(output.files.iter().map(|it| &it.path), output)?;
        if let Some(projector) = projector {
            let file = reference(projector_path(projector, output.preset), output)?;
            from += &format!("{comment}FROM {file}\n");
        }
        write(output, &(from + &settings))
    })
}

/// The Modelfile of a plan that writes an adapter for `base`.
pub(super) fn for_adapter(
    plan: &Plan,
    base: &Model,
    from: &OllamaBase,
    reporter: &dyn Reporter,
) -> Result<String> {
    let output = &plan.outputs[0];
    let from = match from {
        OllamaBase::Named(name) => format!("FROM {name}\n"),
        OllamaBase::Files(parts) => {
            if parts.len() > 1 {
                reporter.warn(support::SPLIT_WARNING);
            }
            from_lines(parts.iter(), output)?
        }
    };
    support::adapter_warning(base).inspect(|warning| reporter.warn(warning));
    let (adapter, settings) = (
        reference(&output.path, output)?,
        settings(base, &[], reporter),
    );
    Ok(format!("{from}ADAPTER {adapter}\n{settings}"))
}

pub(super) fn write(output: &Output, text: &str) -> Result<()> {
    pipeline::write_whole(
        &modelfile_path(output),
        [FIRST_LINE, text].concat().as_bytes(),
    )
}

fn settings(model: &Model, outputs: &[Output], reporter: &dyn Reporter) -> String {
    for warning in support::warnings(model, outputs) {
        reporter.warn(&warning);
    }
    if outputs.iter().any(|output| output.part_count > 1) {
        reporter.warn(support::SPLIT_WARNING);
    }
    let Settings {
        chat,
        stops,
        sampling,
    } = Settings::of(model, Route::Modelfile, reporter);
    let mut lines = Vec::new();
    lines.extend(chat.renderer.map(|name| format!("RENDERER {name}\n")));
    lines.extend(chat.parser.map(|name| format!("PARSER {name}\n")));
    lines.extend(
        stops
            .iter()
            .map(|stop| format!("PARAMETER stop \"{stop}\"\n")),
    );
    lines.extend(
        sampling
            .iter()
            .map(|(name, it)| format!("PARAMETER {name} {it}\n")),
    );
    lines.extend(
        chat.template
            .map(|it| format!("TEMPLATE \"\"\"{it}\"\"\"\n")),
    );
    lines.concat()
}
