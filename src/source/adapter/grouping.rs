//! Sorts an adapter's tensors by the weight of the base model that they change.

use std::collections::BTreeMap;

use super::Adapter;
use super::changes::TOWER_ADVICE;
use super::expert_weights::ExpertWeights;
use super::experts::{experts_of, spread};
use super::names::Names;
use super::parts::{Part, Parts, Role, WRONG_BASE};
use super::settings::SAVE_AGAIN;
use crate::error::{Result, abridged};
use crate::report::Reporter;
use crate::source::{Checkpoint, Tensor, save};

impl<'a> Adapter<'a> {
    /// By the checkpoint's name of the weight. A tensor that belongs to none is an error.
    pub(super) fn group(
        &'a self,
        tensors: BTreeMap<String, Tensor>,
        checkpoint: &Checkpoint,
        names: &Names,
        reporter: &dyn Reporter,
    ) -> Result<BTreeMap<String, Parts<'a>>> {
        if tensors.is_empty() {
            let remedy = "If training spread the weights over devices, gather them and save again.";
            return Err(self.refusal("it holds no tensors".into(), remedy));
        }
        let mut weights = BTreeMap::new();
        // By module and depth.
        let mut for_experts = BTreeMap::<String, BTreeMap<usize, Parts>>::new();
        let (mut unknown, mut left_out, mut critics) = (Vec::new(), Vec::new(), Vec::new());
        for (name, tensor) in tensors {
            let part = Part::named(&name, &self.settings);
            let named = format!("{}.{}", part.module, part.parameter);
            let weight = names.actual(&named);
            let is_factor = matches!(part.role, Role::A | Role::B);
            if let (true, &[len]) = (is_factor, tensor.shape()) {
                return Err(save::flattened(&self.label(), &name, len));
            }
            let new = || Parts::new(self, &part.module);
            let parts = if let Some(weight) = weight {
                weights.entry(weight.clone()).or_insert_with(new)
            } else if names.is_left_out(&named) {
                left_out.push(name);
                continue;
            } else if save::is_critic(&name) {
                critics.push(name);
                continue;
            } else if is_factor && experts_of(&part.module, &self.settings).is_some() {
                let wrappers = for_experts.entry(part.module.clone()).or_default();
                wrappers.entry(part.depth).or_insert_with(new)
            } else {
                unknown.push(name);
                continue;
            };
            let (role, tensor) = match is_factor && self.settings.is_mlx {
                true => from_mlx(
                    part.role,
                    tensor,
                    weight.is_some_and(|w| names.is_embedding(w)),
                ),
                false => (part.role, tensor),
            };
            // peft saves a resized module both as a trained copy and as an embedding.
            if parts.tensors.insert(role, tensor).is_some() && role != Role::Copy {
                return Err(self.refusal(format!("it holds {name} under two names"), SAVE_AGAIN));
            }
        }
        for (module, wrappers) in &for_experts {
            let (experts, target) = experts_of(module, &self.settings).expect("it was sorted so");
            let Some(experts) = ExpertWeights::find(checkpoint, names, &experts) else {
                unknown.push(module.clone());
                continue;
            };
            for (weight, matrix, term) in spread(&experts, target, wrappers)? {
                let parts = weights.entry(weight);
                let parts = parts.or_insert_with(|| Parts::new(self, module));
                parts.terms.push((matrix, term));
            }
        }
        if !unknown.is_empty() {
            let cause = format!("the base model has no weight for {}", abridged(unknown));
            let merge = self.settings.merge_elsewhere();
            let remedy =
                format!("{WRONG_BASE} If it is, only its own library can apply it. {merge}");
            return Err(self.refusal(cause, &remedy));
        }
        save::note_critics(&critics, reporter);
        if !left_out.is_empty() {
            let names = abridged(left_out);
            reporter.warn(&format!(
                "{names} are left out, as the GGUF base lacks that part. {TOWER_ADVICE}"
            ));
        }
        Ok(weights)
    }
}

/// mlx-lm multiplies `lora_a` by `lora_b`, which gives the transpose of a linear layer's weight.
/// Its stacks for experts are the other way round already.
fn from_mlx(role: Role, factor: Tensor, is_embedding: bool) -> (Role, Tensor) {
    match role {
        Role::A if is_embedding => (Role::B, factor),
        _ if is_embedding => (Role::A, factor),
        _ if factor.shape().len() == 2 => (role, factor.transposed()),
        _ => (role, factor),
    }
}
