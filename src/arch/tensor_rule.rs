//! Evaluates the shapes and operations of one tensor rule.

use minijinja::Value;

use super::ops;
use super::repeats::Repeats;
use super::schema::TensorRule;
use super::scope::Scope;
use super::value::{Failure, list, number, whole_number};
use crate::source::Tensor;

impl TensorRule {
    /// The shape of each tensor in `from`.
    pub fn source_shapes(&self, scope: &Scope) -> Result<Vec<Vec<u64>>, Failure> {
        let formula = format!("[{}]", self.shape.as_deref().unwrap_or_default());
        let shape = scope.evaluate(&formula)?;
        let shapes = match self.from.0.len() {
            1 => list(&shape, whole_number).map(|one| vec![one]),
            _ => list(&shape, |one| list(one, whole_number)),
        };
        let shapes = shapes.map_err(|failure| format!("its shape is {formula}, but {failure}"))?;
        if shapes.len() != self.from.0.len() {
            return Err(format!("{shape} is not one shape for each name in `from`"));
        }
        Ok(shapes)
    }

    pub fn apply_ops(&self, mut sources: Vec<Tensor>, scope: &Scope) -> Result<Tensor, Failure> {
        let x = match sources.len() {
            1 => Value::from_object(sources.remove(0)),
            _ => sources.into_iter().map(Value::from_object).collect(),
        };
        match &self.ops {
            Some(chain) => ops::as_tensor(&scope.with("x", x).evaluate(&format!("x | {chain}"))?),
            None => ops::as_tensor(&x),
        }
    }

    /// The tensor that the rule gives if every source has its stated shape and holds zeros.
    pub fn without_sources(&self, scope: &Scope, repeats: Repeats) -> Result<Tensor, Failure> {
        if let Some(values) = &self.values {
            let values = list(&scope.evaluate(&values.0)?, |value| {
                Ok(number(value)? as f32)
            })?;
            if values.is_empty() {
                return Err("its `values` are empty".into());
            }
            return self.apply_ops(vec![Tensor::from_values(values)], scope);
        }
        let shapes = self.source_shapes(scope)?;
        let sources = self.from.0.iter().zip(shapes).map(|(name, shape)| {
            let stacked = repeats.stack_len(name, self, scope)?;
            Tensor::zeros(stacked.into_iter().chain(shape).collect())
        });
        self.apply_ops(sources.collect::<Result<_, _>>()?, scope)
    }
}
