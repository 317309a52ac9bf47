//! Replaces a checkpoint's tensors by what adapters make of them, as peft computes with all of
//! them active: saved weights first, then each adapter's factors in turn.

use std::collections::{BTreeMap, BTreeSet};

use super::Adapters;
use super::changes::{Changes, Kind, Update};
use super::names::{BaseModel, Names};
use super::parts::{Parts, Role, WRONG_BASE};
use super::sum::{Sum, Term};
use super::values::{ColumnsRescaled, RowsReplaced, RowsRescaled};
use crate::error::{Problems, Result};
use crate::report::Reporter;
use crate::source::{Checkpoint, Reader, Tensor};

const MERGE_ONE: &str = "Two trained versions of a weight cannot be added. Merge only one of them.";

impl<'a> Adapters<'a> {
    /// Every tensor of the adapters that are folders goes into one of the checkpoint's, or is an
    /// error.
    pub fn merge_into(
        &'a self,
        checkpoint: &mut Checkpoint<'a>,
        base: &BaseModel,
        reporter: &dyn Reporter,
    ) -> Result<Changes> {
        if self.folders.is_empty() {
            return Ok(Changes::default());
        }
        let names = Names::new(checkpoint, base);
        let (mut weights, mut tied_parts) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for adapter in &self.folders {
            let tensors = checkpoint.attach(&*adapter.repository, adapter.weight_file)?;
            let mut grouped = adapter.group(tensors, checkpoint, &names, reporter)?;
            adapter.warn_of_unscaled(grouped.values(), reporter);
            let mut take = |name| grouped.remove(name).unwrap_or(Parts::new(adapter, ""));
            tied_parts.extend(
                names
                    .tied
                    .as_ref()
                    .map(|tied| tied.each_ref().map(&mut take)),
            );
            for (name, parts) in grouped {
                weights.entry(name).or_default().push(parts);
            }
        }
        let mut merger = Merger {
            checkpoint,
            names: &names,
            changes: Changes::default(),
        };
        merger.changes.label = self.label();
        let mut problems = Problems::default();
        let mut merged = problems
            .keep(merger.merge_tied(&tied_parts))
            .unwrap_or_default();
        for (name, stack) in weights {
            let tensor = (checkpoint.tensor(&name))
                .and_then(|stored| merger.replace(&name, stored, &stack, Role::Shared))
                .and_then(|shared| merger.merge(&name, shared, &stack));
            merged.extend(problems.keep(tensor).map(|tensor| (name, tensor)));
        }
        problems.into_result()?;
        let changes = merger.changes;
        for (name, tensor) in merged {
            checkpoint.set(&name, tensor);
        }
        Ok(changes)
    }
}

/// A `stack` is what each adapter holds for one weight, in the adapters' order.
struct Merger<'a> {
    checkpoint: &'a Checkpoint<'a>,
    names: &'a Names<'a>,
    changes: Changes,
}

impl Merger<'_> {
    /// As peft computes in training: each of the two modules sees its own factors or copy alone.
    /// `pairs` has each adapter's parts for the embedding and for the head.
    fn merge_tied(&mut self, pairs: &[[Parts; 2]]) -> Result<Vec<(String, Tensor)>> {
        let is_changed = pairs
            .iter()
            .flatten()
            .any(|parts| !parts.tensors.is_empty());
        let Some(names) = self.names.tied.clone().filter(|_| is_changed) else {
            return Ok(Vec::new());
        };
        let checkpoint = self.checkpoint;
        let is_stored = |name: &&String| checkpoint.names().any(|stored| stored == *name);
        let mut shared = |index: usize| {
            let name = Some(&names[index]).filter(is_stored);
            let stored = checkpoint.tensor(name.unwrap_or(&names[1 - index]))?;
            let saving = pairs
                .iter()
                .map(|pair| match pair[index].get(Role::Shared) {
                    Some(_) => pair[index].clone(),
                    None => pair[1 - index].clone(),
                });
            self.replace(&names[index], stored, &Vec::from_iter(saving), Role::Shared)
        };
        let (under_embedding, under_head) = (shared(0)?, shared(1)?);
        for parts in pairs.iter().flatten() {
            if parts.get(Role::A).or(parts.get(Role::EmbeddingA)).is_some() {
                self.changes.mark(Kind::TiedFactors, &parts.module);
            }
        }

        let mut for_head = Vec::new();
        for [embedding, head] in pairs {
            let has_own = head.unties() || head.get(Role::Tokens).is_some();
            if !has_own && (head.adapter.settings.keeps_head_tied || !embedding.unties()) {
                for_head.push(embedding.clone());
                continue;
            }
            self.changes.unties_head = true;
            if head.get(Role::Tokens).or(head.get(Role::Copy)).is_none() {
                let mut tokens = embedding.clone();
                tokens.tensors.retain(|&role, _| role == Role::Tokens);
                for_head.push(tokens);
            }
            for_head.push(head.clone());
        }
        let for_embedding = Vec::from_iter(pairs.iter().map(|[embedding, _]| embedding.clone()));
        let embedding = self.merge(&names[0], under_embedding, &for_embedding)?;
        let head = match self.changes.unties_head {
            true => Some(self.merge(&names[1], under_head, &for_head)?),
            false => is_stored(&&names[1]).then(|| embedding.clone()),
        };
        let tensors = names.into_iter().zip([Some(embedding), head]);
        Ok((tensors.filter_map(|(name, tensor)| Some((name, tensor?)))).collect())
    }

    /// The weight that was saved in `role`, or else `base`. Only the vocabulary may change size.
    fn replace(&mut self, name: &str, base: Tensor, stack: &[Parts], role: Role) -> Result<Tensor> {
        let free = usize::from(self.names.has_a_row_for_each_token(name));
        let mut reader = Reader::new(self.checkpoint);
        let mut equal =
            |one: &Tensor, other: &Tensor| reader.are_equal([one, other], one.batches());
        let mut chosen: Option<(&Parts, &Tensor)> = None;
        for (parts, saved) in stack.iter().filter_map(|p| Some((p, p.get(role)?))) {
            let (found, wanted) = (saved.shape(), base.shape());
            if found.get(free..) != wanted.get(free..) {
                let cause =
                    format!("its {name} has the shape {found:?}, the base model's {wanted:?}");
                return Err(parts.adapter.refusal(cause, WRONG_BASE));
            }
            // peft also saves weights that training left as they were.
            if let Some((earlier, kept)) = chosen {
                if equal(saved, kept)? || equal(saved, &base)? {
                    continue;
                } else if !equal(kept, &base)? {
                    let other = earlier.adapter.repository.label();
                    let cause = format!("it holds a whole {name}, and {other} holds another");
                    return Err(parts.adapter.refusal(cause, MERGE_ONE));
                }
            }
            chosen = Some((parts, saved));
        }
        let Some((_, saved)) = chosen else {
            return Ok(base);
        };
        (self.changes.replaced).push((name.into(), saved.clone(), base));
        Ok(saved.clone())
    }

    fn merge(&mut self, name: &str, shared: Tensor, stack: &[Parts]) -> Result<Tensor> {
        let base = self.replace(name, shared, stack, Role::Copy)?;
        refuse_shared_tokens(stack)?;
        let mut sum = Sum::over(&base);
        for parts in stack {
            for (matrix, term) in &parts.terms {
                sum.terms[*matrix as usize].push(term.clone());
            }
            if let Some((term, by_columns)) = self.factors(name, &base, parts)? {
                sum.terms[0].push(term);
                if let Some(lengths) = parts.get(Role::Magnitude) {
                    self.changes.mark(Kind::Magnitudes, &parts.module);
                    sum = Sum::over(&rescaled(&sum, &base, lengths, by_columns));
                }
            }
            if let Some(bias) = parts.get(Role::BiasB) {
                parts.expect_shape("lora_B.bias", bias, &[base.len()])?;
                self.changes.mark(Kind::Biases, &parts.module);
                sum.terms[0].push(parts.term(Tensor::from_values(vec![1.0]), bias.clone()));
            }
            if let Some(rows) = parts.get(Role::Tokens) {
                self.changes.mark(Kind::Tokens, &parts.module);
                sum = Sum::over(&with_tokens(sum.tensor(), rows, parts)?);
            }
        }
        let merged = sum.tensor();
        if sum.has_terms() {
            self.changes.updates.push(Update {
                module: stack[0].module.clone(),
                merged: merged.clone(),
                sum,
            });
        }
        Ok(merged)
    }

    /// A module's factors in the layout of `base`, and whether its outputs lie in columns.
    fn factors(&self, name: &str, base: &Tensor, parts: &Parts) -> Result<Option<(Term, bool)>> {
        use Role::*;
        let (lengths, settings) = (parts.get(Magnitude), &parts.adapter.settings);
        let (a, b, by_columns) = match [A, B, EmbeddingA, EmbeddingB].map(|role| parts.get(role)) {
            [None, None, None, None] if lengths.is_none() => return Ok(None),
            [Some(a), Some(b), None, None] => (a, b, self.names.is_transposed(name)),
            [None, None, Some(a), Some(b)] => (a, b, true),
            _ => return Err(parts.misfit("lacks lora_A or lora_B")),
        };
        let (outputs, inputs) = match *base.shape() {
            [rows, columns] if by_columns => (columns, rows),
            [rows, columns] => (rows, columns),
            _ => {
                let cause = format!("{} is adapted, but is not a matrix", parts.module);
                return Err(parts.adapter.refusal(cause, settings.merge_elsewhere()));
            }
        };
        parts.expect_shape("lora_A", a, &[parts.rank(), inputs])?;
        parts.expect_shape("lora_B", b, &[outputs, parts.rank()])?;
        if lengths.is_some() != settings.has_magnitudes {
            return Err(
                parts.misfit("disagrees with use_dora on whether it has a magnitude vector")
            );
        }
        if let Some(lengths) = lengths {
            parts.expect_shape("magnitude vector", lengths, &[outputs])?;
        }
        let term = match by_columns {
            true => parts.term(a.transposed(), b.transposed()),
            false => parts.term(b.clone(), a.clone()),
        };
        Ok(Some((term, by_columns)))
    }
}

/// DoRA, for the adapter that gave `sum` its last term.
fn rescaled(sum: &Sum, base: &Tensor, lengths: &Tensor, by_columns: bool) -> Tensor {
    let (direction, lengths) = (sum.tensor(), lengths.clone());
    let own = sum.terms[0].last().expect("it was just added");
    let mut alone = Sum::over(base);
    alone.terms[0].push(own.clone());
    let measured = match sum.base.is(base) && sum.terms[0].len() == 1 {
        true => direction.clone(),
        false => alone.tensor(),
    };
    match by_columns {
        true => base.recomputed(ColumnsRescaled {
            direction,
            measured,
            lengths,
            factors: Default::default(),
        }),
        false => base.recomputed(RowsRescaled {
            direction,
            measured,
            lengths,
            recent: own.recent.clone(),
        }),
    }
}

fn with_tokens(base: Tensor, rows: &Tensor, parts: &Parts) -> Result<Tensor> {
    let tokens = parts.adapter.settings.tokens(&parts.module);
    let wanted = [tokens.len() as u64, base.row_len()];
    parts.expect_shape("trainable_tokens_delta", rows, &wanted)?;
    let row_count = base.len() / base.row_len();
    if let Some(token) = tokens.iter().find(|&&token| token >= row_count) {
        return Err(parts.misfit(&format!(
            "trains token {token}, but has only {row_count} rows"
        )));
    }
    Ok(base.recomputed(RowsReplaced {
        base: base.clone(),
        rows: rows.clone(),
        places: tokens.iter().copied().zip(0..).collect(),
    }))
}

fn refuse_shared_tokens(stack: &[Parts]) -> Result<()> {
    let mut trained = BTreeSet::new();
    for parts in stack.iter().filter(|p| p.get(Role::Tokens).is_some()) {
        let tokens = parts.adapter.settings.tokens(&parts.module);
        if let Some(token) = tokens.iter().find(|token| trained.contains(*token)) {
            let cause = format!("it trains token {token}, and so does an earlier adapter");
            return Err(parts.adapter.refusal(cause, MERGE_ONE));
        }
        trained.extend(tokens.iter().copied());
    }
    Ok(())
}
