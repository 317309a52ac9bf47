//! The prompt that a cross-encoder's chat template makes of a query and a document.

use serde_json::{Value, json};

use crate::error::Result;
use crate::gguf::Metadata;
use crate::report::Reporter;
use crate::source::Repository;
use crate::template::render_template;
use crate::tokenizer::Vocabulary;

const KEY: &str = "tokenizer.chat_template.rerank";
/// sentence-transformers' roles. llama.cpp replaces each name in braces with the text.
const PAIR: [(&str, &str); 2] = [("query", "{query}"), ("document", "{document}")];

/// Adds the prompt to `keys`, if the model is a reranker whose input goes through `template`.
pub(super) fn add(
    keys: &mut Metadata,
    vocabulary: &Metadata,
    template: Option<&str>,
    repository: &dyn Repository,
    reporter: &dyn Reporter,
) -> Result<()> {
    if keys.architecture_key("classifier.output_labels").is_none() {
        return Ok(());
    }
    let read =
        |name| (repository.json_object(name)).map(|file| file.map_or(Value::Null, Value::from));
    let input = read("sentence_bert_config.json")?;
    let model = read("config_sentence_transformers.json")?;
    let instruction = model["default_prompt_name"].as_str();
    let instruction = instruction.and_then(|name| model["prompts"][name].as_str());
    let instruction = instruction.filter(|text| !text.is_empty());
    if input["modality_config"]["message"].is_null() {
        if let Some(text) = instruction {
            reporter.warn(&format!(
                "by its default_prompt_name, sentence-transformers puts {text:?} before every \
                 query; llama.cpp does not, so add it yourself"
            ));
        }
        return Ok(());
    }
    let template = template.ok_or("the model has no chat template".to_owned());
    match template.and_then(|template| render(template, &input, instruction, vocabulary)) {
        Ok(prompt) => drop(keys.set(KEY, prompt)),
        Err(cause) => reporter.warn(&format!(
            "sentence-transformers puts each query and document into the chat template, but that \
             prompt cannot be stored: {cause}. Scores may differ unless you set {KEY} to it, with \
             {{query}} and {{document}} in place of the texts"
        )),
    }
    Ok(())
}

/// The error is a lower-case clause.
fn render(
    template: &str,
    input: &Value,
    instruction: Option<&str>,
    vocabulary: &Metadata,
) -> Result<String, String> {
    let is_structured = input["modality_config"]["message"]["format"] == "structured";
    let turns = instruction
        .map(|text| ("system", text))
        .into_iter()
        .chain(PAIR);
    let messages = turns.map(|(role, text)| match is_structured {
        true => json!({"role": role, "content": [{"type": "text", "text": text}]}),
        false => json!({"role": role, "content": text}),
    });
    let vocabulary = Vocabulary::load(vocabulary).map_err(|error| error.to_string())?;
    let [bos, eos] = vocabulary.bos_and_eos_text();
    let mut variables = json!({
        "messages": Vec::from_iter(messages),
        "add_generation_prompt": false,
        "bos_token": bos,
        "eos_token": eos,
        "tools": null,
        "documents": null,
    });
    let options = input["processing_kwargs"]["chat_template"].as_object();
    for (name, value) in options.into_iter().flatten() {
        variables[name] = value.clone();
    }
    let prompt = render_template(template, variables)?;
    match PAIR.iter().find(|(_, place)| !prompt.contains(place)) {
        Some((role, _)) => Err(format!("the template leaves out or changes the {role}")),
        None => Ok(prompt),
    }
}
