//! Replaces a checkpoint's tensors by what an adapter makes of them.

use std::collections::BTreeMap;

use super::Adapter;
use super::names::{BaseModel, Names};
use super::parts::{Part, Parts, Role};
use super::settings::{MERGE_WITH_PEFT, Settings};
use super::values::{ColumnsRescaled, Recent, RowsReplaced, RowsRescaled, Sum};
use crate::error::{Error, Problems, Result, abridged};
use crate::source::{Checkpoint, Tensor};

const WRONG_BASE: &str = "Check that --model names the model that the adapter was trained on.";

/// What a merge did, from which an adapter file can be made instead.
#[derive(Default)]
pub struct Changes {
    pub(super) label: String,
    pub(super) updates: Vec<Update>,
    /// The name of each weight that was saved whole, then the adapter's and the base's.
    pub(super) replaced: Vec<(String, Tensor, Tensor)>,
    /// The kinds of change that no pair of factors can stand for, with the modules.
    pub(super) beyond_factors: BTreeMap<&'static str, Vec<String>>,
}

pub(super) struct Update {
    pub module: String,
    pub merged: Tensor,
    pub sum: Sum,
}

impl Adapter<'_> {
    /// Every tensor of the adapter goes into one of the checkpoint's, or is an error.
    pub fn merge_into<'a>(
        &'a self,
        checkpoint: &mut Checkpoint<'a>,
        base: &BaseModel,
    ) -> Result<Changes> {
        let tensors = checkpoint.attach(&*self.repository, self.weight_file)?;
        let label = self.repository.describe(self.weight_file);
        let mut merger = Merger {
            settings: &self.settings,
            names: Names::new(checkpoint, base),
            is_transposed: base.is_transposed,
            recent: Recent::default(),
            changes: Changes {
                label,
                ..Changes::default()
            },
        };
        let mut weights = merger.group(tensors)?;
        let (mut merged, mut problems) = (Vec::new(), Problems::default());
        if let Some(tied) = merger.names.tied.clone() {
            let parts = tied.each_ref().map(|name| weights.remove(name));
            let pair = merger.merge_tied(checkpoint, tied, parts.map(Option::unwrap_or_default));
            merged.extend(problems.keep(pair).unwrap_or_default());
        }
        for (name, parts) in weights {
            let tensor = (checkpoint.tensor(&name))
                .and_then(|stored| merger.replace(&name, stored, parts.get(Role::Shared)))
                .and_then(|shared| merger.merge(&name, shared, &parts));
            merged.extend(problems.keep(tensor).map(|tensor| (name, tensor)));
        }
        problems.into_result()?;
        for (name, tensor) in merged {
            checkpoint.set(&name, tensor);
        }
        Ok(merger.changes)
    }
}

struct Merger<'a> {
    settings: &'a Settings,
    names: Names<'a>,
    is_transposed: bool,
    recent: Recent,
    changes: Changes,
}

impl Merger<'_> {
    /// By the checkpoint's name of the weight that they change.
    fn group(&self, tensors: BTreeMap<String, Tensor>) -> Result<BTreeMap<String, Parts>> {
        let refuse =
            |cause: String, remedy: &str| Err(Error::invalid(&self.changes.label, cause, remedy));
        let (mut weights, mut unknown) = (BTreeMap::<String, Parts>::new(), Vec::new());
        for (name, tensor) in tensors {
            let part = Part::named(&name, self.settings);
            let weight = format!("{}.{}", part.module, part.parameter);
            let Some(weight) = self.names.actual(&weight) else {
                unknown.push(name);
                continue;
            };
            let parts = weights.entry(weight.clone()).or_default();
            parts.module = part.module;
            // peft saves a resized module both as a trained copy and as an embedding.
            if parts.tensors.insert(part.role, tensor).is_some() && part.role != Role::Copy {
                let cause = format!("it holds {name} under two names");
                return refuse(cause, "Save the adapter again.");
            }
        }
        if !unknown.is_empty() {
            let cause = format!("the base model has no weight for {}", abridged(unknown));
            let remedy = format!("{WRONG_BASE} If it is: {MERGE_WITH_PEFT}");
            return refuse(cause, &remedy);
        }
        if weights.is_empty() {
            let remedy = "If training spread the weights over devices, gather them and save again.";
            return refuse("it holds no tensors".into(), remedy);
        }
        Ok(weights)
    }

    /// As peft computes in training: each of the two modules sees its own factors or copy alone.
    fn merge_tied(
        &mut self,
        checkpoint: &Checkpoint,
        names: [String; 2],
        [embedding, head]: [Parts; 2],
    ) -> Result<Vec<(String, Tensor)>> {
        if embedding.tensors.is_empty() && head.tensors.is_empty() {
            return Ok(Vec::new());
        }
        let is_stored = |name: &&String| checkpoint.names().any(|stored| stored == *name);
        let saved = embedding.get(Role::Shared).or(head.get(Role::Shared));
        let mut shared = |index: usize, parts: &Parts| {
            let name = Some(&names[index]).filter(is_stored);
            let stored = checkpoint.tensor(name.unwrap_or(&names[1 - index]))?;
            self.replace(&names[index], stored, parts.get(Role::Shared).or(saved))
        };
        let (under_embedding, mut under_head) = (shared(0, &embedding)?, shared(1, &head)?);
        for parts in [&embedding, &head] {
            if parts.get(Role::A).or(parts.get(Role::EmbeddingA)).is_some() {
                self.mark("factors for a tied embedding or head", parts);
            }
        }

        let new_embedding = self.merge(&names[0], under_embedding, &embedding)?;
        let has_own = head.unties() || head.get(Role::Tokens).is_some();
        let follows = !has_own && (self.settings.keeps_head_tied || !embedding.unties());
        let new_head = if follows {
            is_stored(&&names[1]).then(|| new_embedding.clone())
        } else {
            if head.get(Role::Tokens).is_none() {
                under_head = self.replace_tokens(under_head, &embedding)?;
            }
            Some(self.merge(&names[1], under_head, &head)?)
        };
        let tensors = names.into_iter().zip([Some(new_embedding), new_head]);
        Ok((tensors.filter_map(|(name, tensor)| Some((name, tensor?)))).collect())
    }

    /// `saved` in place of `base`, if there is one. Only the vocabulary may have another size.
    fn replace(&mut self, name: &str, base: Tensor, saved: Option<&Tensor>) -> Result<Tensor> {
        let Some(saved) = saved else { return Ok(base) };
        let free = usize::from(self.names.has_a_row_for_each_token(name));
        let (found, wanted) = (saved.shape(), base.shape());
        if found.get(free..) != wanted.get(free..) {
            let cause = format!("its {name} has the shape {found:?}, the base model's {wanted:?}");
            return Err(Error::invalid(&self.changes.label, cause, WRONG_BASE));
        }
        (self.changes.replaced).push((name.into(), saved.clone(), base));
        Ok(saved.clone())
    }

    fn merge(&mut self, name: &str, shared: Tensor, parts: &Parts) -> Result<Tensor> {
        let tensor = self.replace(name, shared, parts.get(Role::Copy))?;
        let tensor = self.add_factors(name, tensor, parts)?;
        let tensor = self.add_bias(tensor, parts)?;
        self.replace_tokens(tensor, parts)
    }

    fn add_factors(&mut self, name: &str, base: Tensor, parts: &Parts) -> Result<Tensor> {
        use Role::*;
        let lengths = parts.get(Magnitude);
        let (a, b, by_columns) = match [A, B, EmbeddingA, EmbeddingB].map(|role| parts.get(role)) {
            [None, None, None, None] if lengths.is_none() => return Ok(base),
            [Some(a), Some(b), None, None] => {
                (a, b, self.is_transposed && !self.names.is_head(name))
            }
            [None, None, Some(a), Some(b)] => (a, b, true),
            _ => return Err(self.misfit(parts, "lacks lora_A or lora_B".into())),
        };
        let (outputs, inputs) = match *base.shape() {
            [rows, columns] if by_columns => (columns, rows),
            [rows, columns] => (rows, columns),
            _ => {
                let cause = format!("{} is adapted, but is no matrix", parts.module);
                return Err(Error::invalid(&self.changes.label, cause, MERGE_WITH_PEFT));
            }
        };
        let rank = self.settings.rank(&parts.module);
        self.expect_shape(parts, "lora_A", a, &[rank, inputs])?;
        self.expect_shape(parts, "lora_B", b, &[outputs, rank])?;
        if lengths.is_some() != self.settings.has_magnitudes {
            let cause = "disagrees with use_dora on whether it has a magnitude vector";
            return Err(self.misfit(parts, cause.into()));
        }
        let (left, right) = match by_columns {
            true => (a.transposed(), b.transposed()),
            false => (b.clone(), a.clone()),
        };
        let sum = self.sum(&base, left, right, parts);
        let direction = base.recomputed(sum.clone());
        let Some(lengths) = lengths.cloned() else {
            self.changes.updates.push(Update {
                module: parts.module.clone(),
                merged: direction.clone(),
                sum,
            });
            return Ok(direction);
        };
        self.expect_shape(parts, "magnitude vector", &lengths, &[outputs])?;
        self.mark("DoRA magnitudes (use_dora)", parts);
        Ok(match by_columns {
            true => base.recomputed(ColumnsRescaled {
                direction,
                lengths,
                factors: Default::default(),
            }),
            false => base.recomputed(RowsRescaled {
                direction,
                lengths,
                recent: self.recent.clone(),
            }),
        })
    }

    fn add_bias(&mut self, base: Tensor, parts: &Parts) -> Result<Tensor> {
        let Some(bias) = parts.get(Role::BiasB) else {
            return Ok(base);
        };
        self.expect_shape(parts, "lora_B.bias", bias, &[base.len()])?;
        self.mark("biases (lora_bias)", parts);
        let sum = self.sum(&base, Tensor::from_values(vec![1.0]), bias.clone(), parts);
        Ok(base.recomputed(sum))
    }

    fn replace_tokens(&mut self, base: Tensor, parts: &Parts) -> Result<Tensor> {
        let Some(rows) = parts.get(Role::Tokens).cloned() else {
            return Ok(base);
        };
        let tokens = self.settings.tokens(&parts.module);
        let wanted = [tokens.len() as u64, base.row_len()];
        self.expect_shape(parts, "trainable_tokens_delta", &rows, &wanted)?;
        let row_count = base.len() / base.row_len();
        if let Some(token) = tokens.iter().find(|&&token| token >= row_count) {
            let cause = format!("trains token {token}, but has only {row_count} rows");
            return Err(self.misfit(parts, cause));
        }
        self.mark("trained tokens (trainable_token_indices)", parts);
        let places = tokens.iter().copied().zip(0..).collect();
        Ok(base.recomputed(RowsReplaced {
            base: base.clone(),
            rows,
            places,
        }))
    }

    fn sum(&self, base: &Tensor, left: Tensor, right: Tensor, parts: &Parts) -> Sum {
        Sum {
            base: base.clone(),
            left,
            right,
            scale: self.settings.scale(&parts.module),
            recent: self.recent.clone(),
        }
    }

    fn mark(&mut self, kind: &'static str, parts: &Parts) {
        let modules = self.changes.beyond_factors.entry(kind).or_default();
        modules.push(parts.module.clone());
    }

    fn expect_shape(&self, parts: &Parts, what: &str, found: &Tensor, shape: &[u64]) -> Result<()> {
        if found.shape() == shape {
            return Ok(());
        }
        let cause = format!(
            "has a {what} of the shape {:?}, but the base model and the adapter's settings give \
             {shape:?}",
            found.shape()
        );
        Err(self.misfit(parts, cause))
    }

    fn misfit(&self, parts: &Parts, cause: String) -> Error {
        let cause = format!("{} {cause}", parts.module);
        let remedy = format!("{WRONG_BASE} If it is, save the adapter again.");
        Error::invalid(&self.changes.label, cause, remedy)
    }
}
