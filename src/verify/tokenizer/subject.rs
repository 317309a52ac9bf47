//! The file under check, and other files for the same source. A difference is a file's fault only
//! if one of those mends it.

use std::cell::OnceCell;

use crate::error::abridged;
use crate::gguf::Metadata;
use crate::gguf::keys::{self as general, tokenizer as keys};
use crate::tokenizer::{self, Tokenizer};
use crate::vocab::compare::{Comparison, Sample};
use crate::vocab::{self, SourceTokenizer};

pub struct Subject<'a> {
    pub file: &'a Metadata,
    /// What llama.cpp makes of the file.
    pub runtime: &'a dyn Tokenizer,
    pub source: Option<&'a SourceTokenizer>,
    // Each is loaded when it is first needed, which for most files is never.
    converted: OnceCell<Option<Box<dyn Tokenizer>>>,
    renamed: OnceCell<Option<Box<dyn Tokenizer>>>,
}

impl<'a> Subject<'a> {
    pub fn new(
        file: &'a Metadata,
        runtime: &'a dyn Tokenizer,
        source: Option<&'a SourceTokenizer>,
    ) -> Self {
        Self {
            file,
            runtime,
            source,
            converted: OnceCell::new(),
            renamed: OnceCell::new(),
        }
    }

    /// A token as the file spells it.
    pub fn token(&self, id: u32) -> String {
        self.runtime
            .vocabulary()
            .spelling(id)
            .unwrap_or_default()
            .into_owned()
    }

    /// An id with its token, for messages.
    pub fn describe(&self, id: u32) -> String {
        format!("{:?} ({id})", self.token(id))
    }

    /// The first few of `ids`, described.
    pub fn list(&self, ids: &[u32]) -> String {
        abridged(ids.iter().map(|&id| self.describe(id)))
    }

    /// The tokenizer of the file that we would write. `None` if this is that file, or there is none.
    pub fn converted(&self) -> Option<&dyn Tokenizer> {
        let load = || {
            let (file, source) = (self.file, self.source?);
            let (identity, count) = (source.identity().ok()?, self.runtime.vocabulary().len());
            let mut ours = vocab::vocabulary_keys(source, identity.kind, &identity.name, count);
            if ours.iter().all(|(key, value)| file.get(key) == Some(value)) {
                return None;
            }
            // These too bear on what llama.cpp does.
            for key in [general::NAME, general::ARCHITECTURE, keys::UNKNOWN_ID] {
                if let Some(value) = file.get(key) {
                    ours.set(key, value.clone());
                }
            }
            tokenizer::load(&ours).ok()
        };
        self.converted.get_or_init(load).as_deref()
    }

    pub fn is_mended_by_converting(&self, sample: &Sample) -> bool {
        self.mends(self.converted(), sample)
    }

    pub fn is_mended_by_renaming(&self, sample: &Sample) -> bool {
        let load = || {
            let name = self.better_name()?;
            let mut file = self.file.clone();
            file.set(general::NAME, name);
            tokenizer::load(&file).ok()
        };
        self.mends(self.renamed.get_or_init(load).as_deref(), sample)
    }

    pub fn advice_on_renaming(&self) -> String {
        format!(
            "llama.cpp drops whitespace after markers only if {} has `phi-3` or `phi3` in it; \
             the name {:?} mends this",
            general::NAME,
            self.better_name().unwrap_or_default()
        )
    }

    fn better_name(&self) -> Option<String> {
        let name = self.file.text(general::NAME).unwrap_or_default();
        Some(self.source?.fit_model_name(name)).filter(|better| better != name)
    }

    fn mends(&self, runtime: Option<&dyn Tokenizer>, sample: &Sample) -> bool {
        (self.source.zip(runtime)).is_some_and(|(source, runtime)| {
            let source = &source.encoder;
            Comparison { source, runtime }.difference(sample).is_none()
        })
    }
}
