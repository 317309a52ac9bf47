//! The text model: the component that has the vocabulary.

use super::component::Component;
use super::mtp::{Mtp, MtpSource};
use super::name::ModelName;
use super::rerank_prompt;
use crate::arch::Converter;
use crate::error::{Problems, Result};
use crate::gguf::{Metadata, Value, keys};
use crate::report::Reporter;
use crate::source::{Checkpoint, Repository};
use crate::vocab::{self, SourceTokenizer};

#[derive(Clone, Copy, Default)]
pub struct VocabularyOptions<'a> {
    pub forced_pre: Option<&'a str>,
    /// Write no chat template unless the model has its own.
    pub only_own_template: bool,
    /// The user's keys. They can make the model an embedder, which keeps an appended end token.
    pub key_overrides: Option<&'a Metadata>,
}

pub(super) struct TextSource<'a> {
    pub repository: &'a dyn Repository,
    pub checkpoint: Option<&'a Checkpoint<'a>>,
    pub embedding_rows: Option<u64>,
    pub tokenizer: Option<&'a SourceTokenizer>,
    pub mtp: Mtp,
    pub reporter: &'a dyn Reporter,
}

impl TextSource<'_> {
    /// Reports the problems of the vocabulary and of the tensors together.
    pub fn component(
        &self,
        mut converter: Converter,
        options: Option<VocabularyOptions>,
    ) -> Result<Component> {
        let mut problems = Problems::default();
        let wanted = self.tokenizer.zip(options);
        let vocabulary = wanted.and_then(|(tokenizer, options)| {
            problems.keep(self.vocabulary(&mut converter, tokenizer, options))
        });
        let mut vocabulary = vocabulary.unwrap_or_default();
        let component = problems.keep(self.map(&mut converter, &vocabulary));
        problems.into_result()?;
        let mut component = component.expect("there was no problem");

        if let Some((tokenizer, options)) = wanted {
            let mut keys = component.keys.clone();
            keys.extend(options.key_overrides.cloned().unwrap_or_default());
            tokenizer.leave_prompts_open(&keys, &mut vocabulary, self.reporter);
        }
        // Last, so that an architecture file can correct the vocabulary's keys.
        vocabulary.extend(component.keys);
        component.keys = vocabulary;
        Ok(component)
    }

    fn vocabulary(
        &self,
        converter: &mut Converter,
        tokenizer: &SourceTokenizer,
        options: VocabularyOptions,
    ) -> Result<Metadata> {
        let request = vocab::Request {
            embedding_rows: self.embedding_rows,
            forced_pre: options.forced_pre,
            only_own_template: options.only_own_template,
            architectures_pre: converter.pre_tokenizer(),
        };
        let mut vocabulary = vocab::metadata(tokenizer, &request, self.reporter)?;
        let name = tokenizer.fit_model_name(&ModelName::of(self.repository).title());
        vocabulary.set(keys::NAME, name);
        if let Some(Value::Array(tokens)) = vocabulary.get(keys::tokenizer::TOKENS) {
            converter.set_vocabulary_size(tokens.len() as u64);
        }
        Ok(vocabulary)
    }

    fn map(&self, converter: &mut Converter, vocabulary: &Metadata) -> Result<Component> {
        if let Some(tokenizer) = self.tokenizer {
            converter.find_tokens(|text| tokenizer.encoder.encode(text))?;
        }
        let mut keys = converter.metadata()?;
        let template = self.tokenizer.and_then(SourceTokenizer::chat_template);
        rerank_prompt::add(
            &mut keys,
            vocabulary,
            template,
            self.repository,
            self.reporter,
        )?;
        converter.warn_of_missing_rope_base(&keys, self.reporter);
        let Some(checkpoint) = self.checkpoint else {
            return Component::map(converter, keys, None, self.reporter);
        };
        let source = MtpSource {
            converter,
            checkpoint,
            reporter: self.reporter,
        };
        source.component(keys, self.mtp)
    }
}
