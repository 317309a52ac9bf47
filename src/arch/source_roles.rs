//! Tells the code that reads saves and adapters which source tensors are the embedding, the head
//! and the final norm.

use minijinja::Value;

use super::schema::Architecture;
use super::{Converter, OUTPUT, TOKEN_EMBEDDING};
use crate::source::BaseModel;
use crate::source::save::{Rules, bare_name};

const FINAL_NORM: &str = "output_norm.weight";

impl Converter {
    /// What unwrapping a save must know about the names that the file reads.
    pub fn save_rules(&self) -> Rules<'_> {
        let sources = |target: Option<&str>| {
            let tensors = self.file.tensors.iter();
            let wanted = tensors.filter(|(name, _)| target.is_none_or(|target| target == *name));
            let rules = wanted.flat_map(|(_, rules)| &rules.0);
            Vec::from_iter(rules.flat_map(|rule| &rule.from.0).map(String::as_str))
        };
        Rules {
            architecture: self.file.architecture.as_deref().unwrap_or_default(),
            base_prefix: self.file.base_prefix.as_deref(),
            sources: sources(None),
            embedding: sources(Some(TOKEN_EMBEDDING)),
            final_norm: sources(Some(FINAL_NORM)),
        }
    }

    /// What an adapter must know about the checkpoint's names.
    pub fn base_model(&self) -> BaseModel<'_> {
        let is_tied = (self.scope.get("tie_word_embeddings")).is_some_and(Value::is_true);
        self.file.base_model(is_tied)
    }
}

impl Architecture {
    pub(super) fn base_model(&self, is_tied: bool) -> BaseModel<'_> {
        const HEAD: &str = "lm_head.weight";
        let sources = |name: &str| {
            let rules = self.tensors.get(name).into_iter();
            let rules = rules.flat_map(|rules| &rules.0);
            rules.filter_map(|rule| rule.from.0.first().map(String::as_str))
        };
        let dropped_head = self.drop.contains_key(HEAD).then_some(HEAD);
        let head = Vec::from_iter(sources(OUTPUT).chain(dropped_head));
        let embedding = sources(TOKEN_EMBEDDING).filter(|name| !head.contains(name));
        BaseModel {
            bare: Box::new(|name| bare_name(name, self.base_prefix.as_deref())),
            embedding: embedding.collect(),
            head,
            is_tied,
            architecture: self.architecture.as_deref().unwrap_or_default(),
            left_out: Vec::new(),
        }
    }
}
