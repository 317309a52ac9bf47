//! The Modelfile from which `ollama create` makes a model.

mod quoting;
mod template;

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::gguf::{Metadata, keys};
use crate::pipeline;
use crate::plan::{Model, Output, Plan, Purpose};
use crate::report::Reporter;
use crate::tokenizer::{self, Vocabulary};
use quoting::{is_printable, is_writable};
use template::Layout;

const FIRST_LINE: &str =
    "# Written by hf2gguf, which replaces this file unless this line is removed.\n";

/// After `general.sampling.`, and in Ollama, which does not read those keys.
const SAMPLING: [(&str, &str); 4] = [
    ("temp", "temperature"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
];

pub fn modelfile_path(output: &Output) -> PathBuf {
    output.beside("Modelfile")
}

/// Refuses a plan whose files Ollama could not load.
pub(super) fn refuse_unfit(plan: &Plan) -> Result<()> {
    let is_pooled = plan
        .model
        .metadata
        .architecture_key("pooling_type")
        .is_some();
    for output in &plan.outputs {
        let path = &output.files[0].path;
        let name = path.file_name().and_then(|name| name.to_str());
        let (cause, remedy) = match plan.model.purpose() {
            Purpose::Adapter | Purpose::Vocabulary => ("it is not a whole model", "Leave out"),
            Purpose::Embedding if !is_pooled => {
                ("Ollama embeds only with a pooling type", "Leave out")
            }
            Purpose::Ranking => ("Ollama does not run rerankers", "Leave out"),
            _ if output.part_count > 1 => (
                "Ollama reads no split model",
                "Write one file, or leave out",
            ),
            _ if !name.is_some_and(is_printable) => (
                "a Modelfile cannot hold a character of this name",
                "Choose another name, or leave out",
            ),
            _ => continue,
        };
        return Err(Error::invalid(
            path.display(),
            cause,
            format!("{remedy} --modelfile."),
        ));
    }
    Ok(())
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

pub(super) fn save(plan: &Plan, reporter: &dyn Reporter) -> Result<()> {
    let settings = settings(&plan.model, reporter);
    plan.outputs.iter().try_for_each(|output| {
        let name = output.files[0]
            .path
            .file_name()
            .unwrap_or_default()
            .display();
        // Ollama takes off one pair of quotes and knows no escapes. `./` keeps `~` a letter.
        let text = format!("{FIRST_LINE}FROM \"./{name}\"\n{settings}");
        pipeline::write_whole(&modelfile_path(output), text.as_bytes())
    })
}

fn settings(model: &Model, reporter: &dyn Reporter) -> String {
    if model.purpose() == Purpose::Embedding {
        return String::new();
    }
    let mut lines = match tokenizer::load(&model.metadata) {
        Ok(tokenizer) => chat_settings(&model.metadata, tokenizer.vocabulary(), reporter),
        Err(error) => {
            reporter.warn(&format!(
                "the Modelfile has no template or stop tokens: {error}"
            ));
            Vec::new()
        }
    };
    for (key, parameter) in SAMPLING {
        let value = model.metadata.get(&format!("general.sampling.{key}"));
        // Only a number is sure to stay on its line.
        let number = value.and_then(|value| value.to_string().parse::<f32>().ok());
        let number = number.filter(|number| number.is_finite());
        lines.extend(number.map(|number| format!("PARAMETER {parameter} {number}")));
    }
    String::from_iter(lines.into_iter().map(|line| line + "\n"))
}

fn chat_settings(
    metadata: &Metadata,
    vocabulary: &Vocabulary,
    reporter: &dyn Reporter,
) -> Vec<String> {
    let pieces = vocabulary
        .stop_tokens()
        .iter()
        .filter_map(|&id| vocabulary.piece(id));
    let mut stops = Vec::from_iter(pieces.filter_map(|piece| String::from_utf8(piece).ok()));
    // Ollama stops at the others by their ids.
    stops.retain(|stop| is_writable(stop));
    let mut lines = Vec::new();
    match (metadata.text(keys::tokenizer::CHAT_TEMPLATE))
        .map(|jinja| Layout::learn(jinja, vocabulary, reporter))
    {
        Some(Ok(layout)) => {
            lines.push(format!("TEMPLATE \"\"\"{}\"\"\"", layout.in_go()));
            // Where no token ends a reply, the start of the user's next turn does.
            if !stops.iter().any(|stop| layout.after_reply.contains(stop)) {
                let mut next = layout.after_reply.lines().map(str::trim);
                stops.extend(next.find(|line| is_writable(line)).map(String::from));
            }
        }
        Some(Err(cause)) => reporter.warn(&format!(
            "the Modelfile has no TEMPLATE, so the model may not chat in Ollama until you add \
             one: the chat template cannot be followed, since {cause}"
        )),
        None => {}
    }
    lines.extend(
        stops
            .iter()
            .map(|stop| format!("PARAMETER stop \"{stop}\"")),
    );
    lines
}
