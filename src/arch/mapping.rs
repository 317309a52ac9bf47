//! Applies the tensor and drop rules to a checkpoint.

use indexmap::IndexMap;
use minijinja::Value;

use super::guards::{Guard, Guards};
use super::names::SourceNames;
use super::repeats::{Repeats, in_layer, nth};
use super::schema::{Architecture, DropRule, TensorRule, WhenTied};
use super::scope::Scope;
use super::value::Failure;
use super::{OUTPUT, TOKEN_EMBEDDING};
use crate::error::{Error, Problems, Result, abridged};
use crate::source::{Tensor, save};

/// What transformers calls the head in nearly every family.
const HEAD: &str = "lm_head.weight";

/// The state of one pass over the rules.
pub struct Mapping<'a> {
    pub file: &'a Architecture,
    pub scope: &'a Scope,
    pub repeats: Repeats,
    pub names: SourceNames<'a>,
    pub guards: Guards,
}

impl Mapping<'_> {
    /// The GGUF tensors. Every tensor of the checkpoint is used, dropped by a rule, or an error.
    pub fn run(&mut self) -> Result<IndexMap<String, Tensor>> {
        let mut problems = Problems::default();
        let mut tensors = IndexMap::new();
        let mut rules = Vec::from_iter(&self.file.tensors);
        // A tied head refers to it.
        rules.sort_by_key(|(pattern, _)| *pattern != TOKEN_EMBEDDING);
        for (pattern, alternatives) in rules {
            let mut failures = Vec::new();
            let layers = (self.repeats.by_layer(pattern, &alternatives.0, self.scope))
                .map_err(|failure| self.file.error(format!("tensor {pattern}: {failure}")));
            for (layer, alternatives) in problems.keep(layers).unwrap_or_default() {
                let name = in_layer(pattern, layer);
                match self.make(&name, &alternatives, layer, tensors.get(TOKEN_EMBEDDING)) {
                    Ok(made) => tensors.extend(made.map(|tensor| (name, tensor))),
                    Err(error) => failures.push(error),
                }
            }
            problems.keep(first_of(failures));
        }
        problems.keep(self.refuse_lost_head());
        let mut drops = Vec::from_iter(&self.file.drop);
        // A part that is left out whole need not pass a guard such as the one on `*.bias`.
        drops.sort_by_key(|(_, rule)| rule.if_zero || rule.if_equal.is_some());
        for (pattern, rule) in drops {
            problems.keep(self.drop(pattern, rule));
        }
        problems.keep(self.refuse_unused());
        problems.into_result().map(|()| tensors)
    }

    /// Uses the first alternative that applies and whose source exists.
    fn make(
        &mut self,
        name: &str,
        alternatives: &[&TensorRule],
        layer: Option<u64>,
        embedding: Option<&Tensor>,
    ) -> Result<Option<Tensor>> {
        let (file, scope) = (self.file, self.scope.with("layer", layer));
        let faulty = |failure: Failure| file.error(format!("tensor {name}: {failure}"));
        let is_tied = scope.get("tie_word_embeddings").is_some_and(Value::is_true);
        let mut otherwise = None;
        for (index, rule) in alternatives.iter().enumerate() {
            if !scope.holds(rule.when.as_ref()).map_err(faulty)? {
                continue;
            }
            let Some(first) = rule.from.0.first() else {
                let generated = rule.without_sources(&scope, self.repeats);
                return generated.map(Some).map_err(faulty);
            };
            let first = nth(&in_layer(first, layer), 0);
            let when_tied = rule.when_tied.filter(|_| is_tied);
            if !self.names.has(&first) {
                otherwise.get_or_insert_with(|| match when_tied {
                    Some(WhenTied::Copy) => Ok(embedding.cloned()),
                    None if !rule.optional => Err(self.missing(&first, rule)),
                    _ => Ok(None),
                });
                continue;
            }
            let shapes = rule.source_shapes(&scope).map_err(faulty)?;
            // Some families store two layouts under one name.
            let later = &alternatives[index + 1..];
            if later.iter().any(|other| other.from.0 == rule.from.0)
                && matches!(self.names.peek(&first), Some(Ok(found)) if found.shape() != shapes[0])
            {
                continue;
            }
            let sources: Vec<Result<Tensor>> = (rule.from.0.iter().zip(shapes))
                .map(|(pattern, shape)| {
                    let count = self.repeats.stack_len(pattern, rule, &scope);
                    self.take(
                        &in_layer(pattern, layer),
                        count.map_err(faulty)?,
                        &shape,
                        rule,
                    )
                })
                .collect();
            let sources = sources.into_iter().collect::<Result<_>>()?;
            let tensor = rule.apply_ops(sources, &scope).map_err(faulty)?;
            if let (Some(when_tied), Some(embedding)) = (when_tied, embedding) {
                self.guards.push(Guard::TiedHead {
                    name: name.into(),
                    head: tensor.clone(),
                    embedding: embedding.clone(),
                    when_tied,
                });
            }
            return Ok(Some(tensor));
        }
        otherwise.unwrap_or(Ok(None))
    }

    /// One source, or `count` of them, stacked.
    fn take(
        &mut self,
        pattern: &str,
        count: Option<u64>,
        shape: &[u64],
        rule: &TensorRule,
    ) -> Result<Tensor> {
        let Some(count) = count else {
            return self.take_one(pattern, shape, rule);
        };
        // All are taken before any fails, so that the rest are not reported as unknown.
        let experts: Vec<Result<Tensor>> = (0..count)
            .map(|index| self.take_one(&nth(pattern, index), shape, rule))
            .collect();
        Tensor::stack(&experts.into_iter().collect::<Result<Vec<_>>>()?)
            .map_err(|failure| self.file.error(format!("{pattern}: {failure}")))
    }

    fn take_one(&mut self, name: &str, shape: &[u64], rule: &TensorRule) -> Result<Tensor> {
        let tensor = self
            .names
            .take(name)
            .ok_or_else(|| self.missing(name, rule))??;
        if tensor.shape() == shape {
            return Ok(tensor);
        }
        if let (&[len], [(2..), _, ..]) = (tensor.shape(), shape) {
            return Err(save::flattened(self.names.label(), name, len));
        }
        let (found, formula) = (tensor.shape(), rule.shape.as_deref().unwrap_or_default());
        Err(Error::invalid(
            self.names.label(),
            format!("tensor {name} has the shape {found:?}, but config.json gives {shape:?}"),
            format!(
                "Use the config.json that belongs to these weights. The rule expects [{formula}]."
            ),
        ))
    }

    fn missing(&self, name: &str, rule: &TensorRule) -> Error {
        if rule.when_tied.is_some() {
            return self.head_not_saved(name);
        }
        Error::invalid(
            self.names.label(),
            format!("tensor {name} is missing"),
            "Check that every shard is there, and that config.json belongs to them.",
        )
    }

    /// Where the runtime always uses the embedding as the head, an untied head must be there to
    /// show that the two are equal.
    fn refuse_lost_head(&self) -> Result<()> {
        let is_compared = (self.file.drop.get(HEAD)).is_some_and(|rule| rule.if_equal.is_some());
        let is_untied = self.scope.get("tie_word_embeddings") == Some(&false.into());
        let is_lost = !self.file.tensors.contains_key(OUTPUT) && !self.names.has(HEAD);
        match is_compared && is_untied && is_lost {
            true => Err(self.head_not_saved(HEAD)),
            false => Ok(()),
        }
    }

    fn head_not_saved(&self, name: &str) -> Error {
        let classes = self.scope.get("architectures");
        let class = classes.and_then(|classes| classes.get_item_by_index(0).ok());
        let reason = match class.as_ref().and_then(Value::as_str) {
            Some(class) if class.ends_with("Model") && !class.contains("Head") => {
                format!("the class {class} has none")
            }
            _ => "tie_word_embeddings says that it is not the embedding".into(),
        };
        Error::invalid(
            self.names.label(),
            format!("tensor {name} is missing: the model's head was not saved, and {reason}"),
            format!(
                "To generate text, save the whole model again, or add {name} from the model that \
                 it was trained from. For embeddings, save it with sentence-transformers, which \
                 records how they are pooled."
            ),
        )
    }

    fn drop(&mut self, pattern: &str, rule: &DropRule) -> Result<()> {
        let (file, scope) = (self.file, self.scope);
        let faulty = |failure: Failure| file.error(format!("drop {pattern}: {failure}"));
        let layers = self.repeats.layers_of(pattern, rule.layers.as_ref(), scope);
        for layer in layers.map_err(faulty)? {
            let applies = scope.with("layer", layer).holds(rule.when.as_ref());
            if !applies.map_err(faulty)? {
                continue;
            }
            for dropped in self.names.take_unused(&in_layer(pattern, layer)) {
                if let Some(other) = &rule.if_equal {
                    let absent = || faulty(format!("there is no {other} to compare with"));
                    let other = self
                        .names
                        .peek(&in_layer(other, layer))
                        .ok_or_else(absent)??;
                    self.guards.push(Guard::Equal(dropped?, other));
                } else if rule.if_zero {
                    self.guards.push(Guard::Zero(dropped?));
                }
            }
        }
        Ok(())
    }

    fn refuse_unused(&self) -> Result<()> {
        let unused = self.names.unused();
        if unused.is_empty() {
            return Ok(());
        }
        let remedy = if unused.iter().any(|name| name.contains(".lora_")) {
            "These are LoRA weights. Merge them with peft's merge_and_unload, and save again."
        } else {
            "Leaving weights out would change the model. Check that config.json belongs to them, \
             or add rules with --arch-dir."
        };
        let cause = format!("no rule of {} uses {}", self.file.label, abridged(unused));
        Err(Error::invalid(self.names.label(), cause, remedy))
    }
}

/// One problem for a rule that fails in many layers.
fn first_of(failures: Vec<Error>) -> Result<()> {
    let others = failures.len().saturating_sub(1);
    let Some(mut first) = failures.into_iter().next() else {
        return Ok(());
    };
    if let (Error::Invalid { cause, .. }, 1..) = (&mut first, others) {
        *cause += &format!(" (the same goes for {others} more of the layers)");
    }
    Err(first)
}
