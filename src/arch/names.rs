//! Finds a checkpoint's tensors by the names in rules, whatever wrapper saved them.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::source::{Checkpoint, Tensor};

/// What training wrappers and multimodal models put before a name. `model.` itself is among them,
/// since a model saved without its head lacks it.
const WRAPPERS: &[&str] = &["module.", "base_model.", "language_model.", "model."];
/// `torch.compile` inserts this wherever it wraps a module.
const COMPILED: &str = "_orig_mod.";
/// Endings from TensorFlow checkpoints, which transformers still renames as it loads.
const OLD_ENDINGS: &[(&str, &str)] = &[
    ("LayerNorm.gamma", "LayerNorm.weight"),
    ("LayerNorm.beta", "LayerNorm.bias"),
];

pub struct SourceNames<'a> {
    checkpoint: &'a Checkpoint<'a>,
    spelling: Spelling<'a>,
    /// From bare names to the names in the files.
    actual: BTreeMap<String, &'a str>,
    unused: BTreeSet<&'a str>,
    /// The first name in the files that differed from its rule's, with the rule's.
    pub renamed: Option<(&'a str, String)>,
}

impl<'a> SourceNames<'a> {
    pub fn new(checkpoint: &'a Checkpoint, base_prefix: Option<&'a str>) -> Result<Self> {
        let spelling = Spelling { base_prefix };
        let mut actual = BTreeMap::new();
        for name in checkpoint.names() {
            if let Some(twin) = actual.insert(spelling.bare(name), name) {
                return Err(Error::invalid(
                    checkpoint.label(),
                    format!("the tensors {twin} and {name} are the same weight under two names"),
                    "Save the model again without its training wrapper.",
                ));
            }
        }
        Ok(Self {
            checkpoint,
            spelling,
            actual,
            unused: checkpoint.names().collect(),
            renamed: None,
        })
    }

    pub fn label(&self) -> &'a str {
        self.checkpoint.label()
    }

    pub fn has(&self, name: &str) -> bool {
        self.actual.contains_key(&self.spelling.bare(name))
    }

    pub fn peek(&self, name: &str) -> Option<Result<Tensor>> {
        Some(
            self.checkpoint
                .tensor(self.actual.get(&self.spelling.bare(name))?),
        )
    }

    /// As `peek`, and counts the tensor as used.
    pub fn take(&mut self, name: &str) -> Option<Result<Tensor>> {
        let actual = *self.actual.get(&self.spelling.bare(name))?;
        self.unused.remove(actual);
        if self.spelling.usual(actual) != self.spelling.usual(name) {
            self.renamed.get_or_insert_with(|| (actual, name.into()));
        }
        Some(self.checkpoint.tensor(actual))
    }

    /// Takes the unused tensors that match a pattern, in which `*` stands for any text.
    pub fn take_unused(&mut self, pattern: &str) -> Vec<Result<Tensor>> {
        let pattern = self.spelling.bare(pattern);
        let taken = self
            .unused
            .extract_if(.., |name| matches(&pattern, &self.spelling.bare(name)));
        taken.map(|name| self.checkpoint.tensor(name)).collect()
    }

    pub fn unused(&self) -> &BTreeSet<&'a str> {
        &self.unused
    }
}

/// The spelling that all names of one weight share.
pub fn bare_name(name: &str, base_prefix: Option<&str>) -> String {
    Spelling { base_prefix }.bare(name)
}

struct Spelling<'a> {
    base_prefix: Option<&'a str>,
}

impl Spelling<'_> {
    /// Without the differences that a family's own checkpoints have among themselves.
    fn usual(&self, name: &str) -> String {
        let name = (self.base_prefix.and_then(|base| name.strip_prefix(base))).unwrap_or(name);
        let renewed = (OLD_ENDINGS.iter())
            .find_map(|(old, new)| Some(name.strip_suffix(old)?.to_owned() + new));
        renewed.unwrap_or_else(|| name.into())
    }

    /// Without wrappers too.
    fn bare(&self, name: &str) -> String {
        let name = name.replace(COMPILED, "");
        let mut rest = name.as_str();
        while let Some(inner) = WRAPPERS
            .iter()
            .find_map(|wrapper| rest.strip_prefix(wrapper))
        {
            rest = inner;
        }
        self.usual(rest)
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
    fn a_base_prefix_and_old_endings_are_no_part_of_a_name() {
        let spelling = Spelling {
            base_prefix: Some("trunk."),
        };
        assert_eq!(spelling.usual("trunk.LayerNorm.beta"), "LayerNorm.bias");
        assert_eq!(spelling.usual("module.trunk.up"), "module.trunk.up");
        assert_eq!(spelling.bare("module.trunk.up"), "up");
        assert_eq!(spelling.bare("head.trunk.gamma"), "head.trunk.gamma");
    }

    #[test]
    fn stars_stand_for_any_text() {
        assert!(matches("*.bias", "layers.0.q.bias"));
        assert!(matches("layers.*.mlp.*", "layers.12.mlp.up.weight"));
        assert!(!matches("layers.*.mlp.*", "layers.12.attn.weight"));
        assert!(!matches("layers.1.*", "layers.12.attn.weight"));
        assert!(!matches("ab*ba", "aba"));
    }
}
