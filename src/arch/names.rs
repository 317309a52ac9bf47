//! Finds a checkpoint's tensors by the names in rules, whatever wrapper saved them.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::source::save::{bare_name, usual_name};
use crate::source::{Checkpoint, Tensor};

pub struct SourceNames<'a> {
    checkpoint: &'a Checkpoint<'a>,
    base_prefix: Option<&'a str>,
    /// From bare names to the names in the files.
    actual: BTreeMap<String, &'a str>,
    unused: BTreeSet<&'a str>,
    /// The first name in the files that differed from its rule's, with the rule's.
    pub renamed: Option<(&'a str, String)>,
}

impl<'a> SourceNames<'a> {
    pub fn new(checkpoint: &'a Checkpoint, base_prefix: Option<&'a str>) -> Result<Self> {
        let mut actual = BTreeMap::new();
        for name in checkpoint.names() {
            if let Some(twin) = actual.insert(bare_name(name, base_prefix), name) {
                return Err(Error::invalid(
                    checkpoint.label(),
                    format!("the tensors {twin} and {name} are the same weight under two names"),
                    "Save the model again without its training wrapper.",
                ));
            }
        }
        Ok(Self {
            checkpoint,
            base_prefix,
            actual,
            unused: checkpoint.names().collect(),
            renamed: None,
        })
    }

    pub fn label(&self) -> &'a str {
        self.checkpoint.label()
    }

    pub fn has(&self, name: &str) -> bool {
        self.actual.contains_key(&bare_name(name, self.base_prefix))
    }

    /// In a pattern, `*` stands for any text.
    pub fn has_any(&self, pattern: &str) -> bool {
        let pattern = bare_name(pattern, self.base_prefix);
        self.actual.keys().any(|name| matches(&pattern, name))
    }

    /// Counts every tensor as used, except those that match a pattern.
    pub fn ignore_all_but(&mut self, patterns: &[String]) {
        let patterns = Vec::from_iter(patterns.iter().map(|it| bare_name(it, self.base_prefix)));
        for (bare, actual) in &self.actual {
            if !patterns.iter().any(|pattern| matches(pattern, bare)) {
                self.unused.remove(actual);
            }
        }
    }

    pub fn peek(&self, name: &str) -> Option<Result<Tensor>> {
        Some(
            self.checkpoint
                .tensor(self.actual.get(&bare_name(name, self.base_prefix))?),
        )
    }

    /// As `peek`, and counts the tensor as used.
    pub fn take(&mut self, name: &str) -> Option<Result<Tensor>> {
        let actual = *self.actual.get(&bare_name(name, self.base_prefix))?;
        self.unused.remove(actual);
        if usual_name(actual, self.base_prefix) != usual_name(name, self.base_prefix) {
            self.renamed.get_or_insert_with(|| (actual, name.into()));
        }
        Some(self.checkpoint.tensor(actual))
    }

    /// Takes the unused tensors that match a pattern, in which `*` stands for any text.
    pub fn take_unused(&mut self, pattern: &str) -> Vec<Result<Tensor>> {
        let pattern = bare_name(pattern, self.base_prefix);
        let taken = self.unused.extract_if(.., |name| {
            matches(&pattern, &bare_name(name, self.base_prefix))
        });
        taken.map(|name| self.checkpoint.tensor(name)).collect()
    }

    pub fn unused(&self) -> &BTreeSet<&'a str> {
        &self.unused
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let between = name
        .strip_prefix(head)
        .and_then(|rest| rest.strip_suffix(last));
    between.is_some_and(|between| {
        let mut pieces = middle.split('*');
        let rest = pieces.try_fold(between, |rest, piece| Some(rest.split_once(piece)?.1));
        rest.is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_stand_for_any_text() {
        assert!(matches("*.bias", "layers.0.q.bias"));
        assert!(matches("layers.*.mlp.*", "layers.12.mlp.up.weight"));
        assert!(!matches("layers.*.mlp.*", "layers.12.attn.weight"));
        assert!(!matches("layers.1.*", "layers.12.attn.weight"));
        assert!(!matches("ab*ba", "aba"));
    }
}
