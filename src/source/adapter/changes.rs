//! What a merge did, and how that is restated for GGUF tensors without the base model's values.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;

use super::factorize::factorize;
use super::factors::{Factors, MERGE_INSTEAD};
use super::sum::Sum;
use super::values::Detached;
use crate::error::{Error, Problems, Result, abridged};
use crate::report::Reporter;
use crate::source::{OpenFiles, Reader, Storage, Tensor};

pub const USE_THE_FOLDER: &str =
    "Merge it into the base model's folder or Hub id instead: --model BASE --lora ADAPTER.";

/// llama.cpp applies no adapter to a projector.
pub(super) const TOWER_ADVICE: &str = "If they belong to a vision or audio tower, merge them into \
    the projector with --model BASE --lora ADAPTER --mmproj";

#[derive(Default)]
pub struct Changes {
    pub(super) label: String,
    pub(super) updates: Vec<Update>,
    /// The name of each weight that was saved whole, then the adapter's and the base's.
    pub(super) replaced: Vec<(String, Tensor, Tensor)>,
    pub(super) unties_head: bool,
    modules: BTreeMap<Kind, Vec<String>>,
}

pub(super) struct Update {
    pub module: String,
    pub merged: Tensor,
    pub sum: Sum,
}

/// The changes that a GGUF adapter cannot hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Magnitudes,
    Biases,
    TiedFactors,
    Tokens,
    WholeWeights,
}

impl Kind {
    fn description(self) -> &'static str {
        match self {
            Self::Magnitudes => "DoRA magnitudes (use_dora)",
            Self::Biases => "biases (lora_bias)",
            Self::TiedFactors => "factors for a tied embedding or head",
            Self::Tokens => "trained tokens (trainable_token_indices)",
            Self::WholeWeights => "whole weights (modules_to_save, bias or a resized vocabulary)",
        }
    }
}

impl Changes {
    pub(super) fn mark(&mut self, kind: Kind, module: &str) {
        self.modules.entry(kind).or_default().push(module.into());
    }

    /// The whole change to `tensors`, which the architecture's rules made of the merged weights.
    pub fn into_factors(
        mut self,
        tensors: &IndexMap<String, Tensor>,
        storage: &dyn Storage,
        reporter: &dyn Reporter,
    ) -> Result<Factors> {
        for (name, saved, base) in std::mem::take(&mut self.replaced) {
            // peft saves an embedding that has factors, though training left it as it was.
            if !Reader::new(storage).are_equal([&saved, &base], saved.batches())? {
                self.mark(Kind::WholeWeights, &name);
            }
        }
        self.refuse_marked("a GGUF adapter cannot hold", MERGE_INSTEAD)?;
        let factors = self.factorize_all(tensors.iter(), MERGE_INSTEAD)?;
        let used = tensors.values().flat_map(Tensor::leaves);
        let mut unused = IndexMap::<_, _>::from_iter(self.by_identity());
        for leaf in used {
            unused.swap_remove(&leaf.identity());
        }
        if !unused.is_empty() {
            unused.sort_by(|_, one, _, other| one.module.cmp(&other.module));
            reporter.warn(&format!(
                "the model's GGUF has no {}, so their factors are left out. {TOWER_ADVICE}",
                abridged(unused.values().map(|update| &update.module))
            ));
        }
        Ok(factors)
    }

    /// For a merge into zeros that stood for a GGUF model's weights: the tensors that were saved
    /// whole, and the factors for the rest. They are read from `storage`.
    pub fn into_replacements(
        mut self,
        tensors: &IndexMap<String, Tensor>,
        storage: &Arc<OpenFiles>,
    ) -> Result<(IndexMap<String, Tensor>, Factors)> {
        self.modules.remove(&Kind::TiedFactors);
        self.refuse_marked("a GGUF base cannot take", USE_THE_FOLDER)?;
        if self.unties_head {
            let cause = "it makes the embedding and the head differ, which the GGUF base ties";
            return Err(Error::invalid(&self.label, cause, USE_THE_FOLDER));
        }
        let (saved, rest): (Vec<_>, Vec<_>) =
            tensors.iter().partition(|(_, t)| t.origin().is_some());
        let mut whole = IndexMap::new();
        for (name, tensor) in saved {
            if tensor.leaves().iter().any(|leaf| leaf.origin().is_none()) {
                let cause = format!("it replaces only a part of {name}");
                return Err(Error::invalid(&self.label, cause, USE_THE_FOLDER));
            }
            whole.insert(name.clone(), Detached::wrap(tensor, storage));
        }
        let factors = self.factorize_all(rest.into_iter(), USE_THE_FOLDER)?;
        Ok((whole, factors.reading_from(storage)))
    }

    fn by_identity(&self) -> impl Iterator<Item = (usize, &Update)> {
        (self.updates.iter()).map(|update| (update.merged.identity(), update))
    }

    fn factorize_all<'a>(
        &self,
        tensors: impl Iterator<Item = (&'a String, &'a Tensor)>,
        remedy: &str,
    ) -> Result<Factors> {
        let updates = HashMap::<_, _>::from_iter(self.by_identity());
        let (mut factors, mut scrambled) = (Factors::default(), Vec::new());
        for (name, tensor) in tensors {
            let leaves = tensor.leaves().into_iter().map(Tensor::identity);
            let used = Vec::from_iter(leaves.filter_map(|leaf| updates.get(&leaf).copied()));
            if !used.is_empty() {
                match factorize(tensor, &used) {
                    Some(pair) => factors.push(name, pair),
                    None => scrambled.push(name),
                }
            }
        }
        if !scrambled.is_empty() {
            let names = abridged(scrambled);
            let cause = format!("its change to {names} cannot be written as a pair of factors");
            return Err(Error::invalid(&self.label, cause, remedy));
        }
        Ok(factors)
    }

    fn refuse_marked(&self, lack: &str, remedy: &str) -> Result<()> {
        let mut problems = Problems::default();
        for (kind, modules) in &self.modules {
            let cause = format!("{lack} {}: {}", kind.description(), abridged(modules));
            problems.push(Error::invalid(&self.label, cause, remedy));
        }
        problems.into_result()
    }
}
