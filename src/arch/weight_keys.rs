//! Keys that hold trained values: those of the tensor rules with `as_key`.

use indexmap::IndexMap;

use super::repeats::within_repeat_limit;
use super::schema::{OneOrMore, TensorRule};
use super::{Converter, keys, known};
use crate::error::Result;
use crate::gguf::{Array, Metadata, Value};
use crate::source::{Reader, Storage, Tensor};

impl OneOrMore<TensorRule> {
    pub(super) fn gives_key(&self) -> bool {
        self.0.iter().any(|rule| rule.as_key)
    }
}

impl Converter {
    /// Reads those tensors, and moves them into `metadata` as lists, unless llama.cpp reads one value.
    pub fn move_into_keys(
        &self,
        tensors: &mut IndexMap<String, Tensor>,
        storage: &dyn Storage,
        metadata: &mut Metadata,
    ) -> Result<()> {
        let architecture = self.file.architecture.as_deref().unwrap_or_default();
        for (key, _) in self
            .file
            .tensors
            .iter()
            .filter(|(_, rules)| rules.gives_key())
        {
            let Some(tensor) = tensors.shift_remove(key) else {
                continue;
            };
            let len = within_repeat_limit(tensor.len(), "values")
                .map_err(|failure| self.file.error(format!("key {key}: {failure}")))?;
            let mut values = vec![0.0; len as usize];
            Reader::new(storage).read(&tensor, 0, &mut values)?;
            let value = match values[..] {
                [one] if known(key).is_some_and(|known| known.list.is_none()) => Value::F32(one),
                _ => Value::Array(Array::F32(values.into_iter().collect())),
            };
            metadata.set(keys::full_name(architecture, key), value);
        }
        Ok(())
    }
}
