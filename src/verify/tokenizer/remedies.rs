//! Other files for the same source. A difference is a file's fault only if one of them mends it.

use std::cell::OnceCell;

use super::Subject;
use crate::gguf::keys::{self as general, tokenizer as keys};
use crate::loader::tokenizer::{self, Tokenizer};
use crate::vocab;
use crate::vocab::compare::{Comparison, Sample};

/// Each is loaded when it is first needed, which for most files is never.
#[derive(Default)]
pub struct Remedies {
    converted: OnceCell<Option<Box<dyn Tokenizer>>>,
    renamed: OnceCell<Option<Box<dyn Tokenizer>>>,
}

impl Subject<'_> {
    /// The tokenizer of the file that we would write. `None` if this is that file, or there is none.
    pub(super) fn converted(&self) -> Option<&dyn Tokenizer> {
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
        self.remedies.converted.get_or_init(load).as_deref()
    }

    pub(super) fn is_mended_by_converting(&self, sample: &Sample) -> bool {
        self.mends(self.converted(), sample)
    }

    pub(super) fn is_mended_by_renaming(&self, sample: &Sample) -> bool {
        let load = || {
            let name = self.better_name()?;
            let mut file = self.file.clone();
            file.set(general::NAME, name);
            tokenizer::load(&file).ok()
        };
        self.mends(self.remedies.renamed.get_or_init(load).as_deref(), sample)
    }

    pub(super) fn advice_on_renaming(&self) -> String {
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
            Comparison { source, runtime }.difference(sample).is_none()
        })
    }
}
