//! Finds a scope's tensors, checks their shapes, and reads the small ones.

use super::Scope;
use crate::error::{Error, Result};
use crate::graph::refusals::{misfit, unsupported};

impl Scope<'_> {
    /// Whether the model has `stem`'s weight. Asking makes it a known tensor, even if it is not used.
    pub fn has(&self, stem: &str) -> bool {
        self.has_tensor(&format!("{stem}.weight"))
    }

    /// `name` has its ending, if it has one.
    pub fn has_tensor(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    /// The rows of a matrix, or of each matrix in a stack.
    pub fn row_count(&self, stem: &str) -> Result<usize> {
        let name = format!("{stem}.weight");
        match self.shape(&name) {
            Some(&[.., rows @ (1..), _]) => Ok(rows as usize),
            Some([_]) => Ok(1),
            _ => Err(self.bad_tensor(&name)),
        }
    }

    /// For a matrix that text does not go through, but that must have the shape of `twin`'s.
    pub fn require_twin(&self, stem: &str, twin: &str) -> Result<()> {
        let twin = format!("{twin}.weight");
        let shape = self.shape(&twin).ok_or_else(|| self.bad_tensor(&twin))?;
        let shape = Vec::from_iter(shape.iter().map(|&len| len as usize));
        self.require_shape(&format!("{stem}.weight"), &shape)
    }

    /// All the values of a small tensor.
    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.require_shape(name, shape)?;
        let mut values = vec![0.0; shape.iter().product()];
        self.read(name, 0, &mut values)?;
        Ok(values)
    }

    pub fn values_if_present(&self, name: &str, shape: &[usize]) -> Result<Option<Vec<f32>>> {
        let values = self.has_tensor(name).then(|| self.values(name, shape));
        values.transpose()
    }

    /// The refusal of a model that does something which no block does.
    pub fn unsupported(&self, what: &str) -> Error {
        unsupported(&self.pass.network.label, what)
    }

    /// `stem`'s bias, or in a stack that of this scope's matrix.
    pub(super) fn bias(&self, stem: &str, len: usize) -> Result<Option<Vec<f32>>> {
        let name = format!("{stem}.bias");
        if !self.has_tensor(&name) && !self.graph.biased.contains(&stem) {
            return Ok(None);
        }
        self.require_shape(&name, &[self.slice.1, len])?;
        let mut bias = vec![0.0; len];
        self.read(&name, self.slice.0.index() * len, &mut bias)?;
        Ok(Some(bias))
    }

    pub(super) fn full_name(&self, name: &str) -> String {
        [self.prefix, name].concat()
    }

    pub(super) fn shape(&self, name: &str) -> Option<&[u64]> {
        self.pass.weights.shape(&self.full_name(name))
    }

    /// As in ggml, outer axes of length 1 make no difference.
    pub(super) fn require_shape(&self, name: &str, wanted: &[usize]) -> Result<()> {
        let wanted = || {
            wanted
                .iter()
                .map(|&len| len as u64)
                .skip_while(|&len| len == 1)
        };
        let found = self.shape(name).ok_or_else(|| self.bad_tensor(name))?;
        if found
            .iter()
            .copied()
            .skip_while(|&len| len == 1)
            .eq(wanted())
        {
            return Ok(());
        }
        let (name, wanted) = (self.full_name(name), Vec::from_iter(wanted()));
        let cause =
            format!("its tensor {name} has the shape {found:?}, and the model needs {wanted:?}");
        Err(misfit(&self.pass.network.label, cause))
    }

    pub(super) fn read(&self, name: &str, start: usize, out: &mut [f32]) -> Result<()> {
        (self.pass.weights).read(&self.full_name(name), start as u64, out)
    }

    pub(super) fn bad_tensor(&self, name: &str) -> Error {
        let full_name = self.full_name(name);
        let cause = match self.shape(name) {
            None => format!("it lacks the tensor {full_name}"),
            Some(shape) => {
                format!("the shape {shape:?} of its tensor {full_name} does not fit the model")
            }
        };
        misfit(&self.pass.network.label, cause)
    }
}
