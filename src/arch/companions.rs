//! What an architecture file takes from a model's other files: `[files]`, `[weights]`, `[rows]`
//! and `[tokens]`.

use minijinja::value::{Serde, Value};

use super::Converter;
use super::names::SourceNames;
use super::schema::Expression;
use crate::error::{Error, Result};
use crate::source::{Checkpoint, Repository};
use crate::text;

impl Converter {
    /// Names are only looked up in the repository's listing, so none can lead outside it.
    pub(super) fn read_files(&mut self, repository: &dyn Repository) -> Result<()> {
        for (name, path) in &self.file.files {
            let content = match self.text_of(path)?.filter(|path| repository.has(path)) {
                None => ().into(),
                Some(path) if path.ends_with(".json") => Serde(
                    text::read_json::<serde_json::Value>(&repository.fetch(&path)?, "JSON")?,
                )
                .into(),
                // Text such as a model card only gives hints, so a model is not refused if it is unreadable.
                Some(path) => Value::from(text::read_text(&repository.fetch(&path)?).ok()),
            };
            self.scope.set(name, content);
        }
        Ok(())
    }

    pub(super) fn attach_weights<'a>(
        &self,
        repository: &'a dyn Repository,
        checkpoint: &mut Checkpoint<'a>,
    ) -> Result<()> {
        for (prefix, folder) in &self.file.weights {
            let Some(folder) = self.text_of(folder)? else {
                continue;
            };
            let files = ["model.safetensors", "pytorch_model.bin"].map(|f| format!("{folder}/{f}"));
            let Some(file) = files.iter().find(|file| repository.has(file)) else {
                return Err(Error::invalid(
                    repository.describe(&files[0]),
                    "it is missing, and the model needs the weights in it",
                    "Download or copy the model with its subfolders.",
                ));
            };
            for (name, tensor) in checkpoint.attach(repository, file)? {
                checkpoint.set(&format!("{prefix}.{name}"), tensor);
            }
        }
        Ok(())
    }

    /// Sets the names in `[rows]`, which keys and tensors may then use.
    pub(super) fn count_rows(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        for (name, source) in &self.file.rows {
            let names = SourceNames::new(checkpoint, self.file.base_prefix.as_deref())?;
            let found = names.peek(source);
            if found.is_none() && self.scope.get(name).is_some() {
                continue;
            }
            let tensor = found.ok_or_else(|| {
                let remedy =
                    "Check that every shard is there, and that config.json belongs to them.";
                Error::invalid(names.label(), format!("tensor {source} is missing"), remedy)
            })??;
            (self.scope).set(name, tensor.shape().first().copied().unwrap_or(1));
        }
        Ok(())
    }

    /// Sets the names in `[tokens]`, which keys and tensors may then use.
    pub fn find_tokens(&mut self, encode: impl Fn(&str) -> Result<Vec<u32>>) -> Result<()> {
        for (name, text) in &self.file.tokens {
            let text = (self.scope.evaluate(&text.0)).map_err(|f| self.bad_config(f))?;
            // A number is an id already.
            if text.is_none() || text.is_integer() {
                self.scope.set(name, text);
                continue;
            }
            let text = text.to_string();
            let [id] = encode(&text)?[..] else {
                return Err(Error::invalid(
                    &self.file.label,
                    format!("it needs {text:?} to be one token, and the tokenizer splits it"),
                    "Use the tokenizer files that belong to these weights.",
                ));
            };
            self.scope.set(name, id);
        }
        Ok(())
    }

    fn text_of(&self, expression: &Expression) -> Result<Option<String>> {
        let value = (self.scope.evaluate(&expression.0)).map_err(|f| self.bad_config(f))?;
        Ok((!value.is_none()).then(|| value.to_string()))
    }
}
