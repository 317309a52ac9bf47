//! The keys under the architecture's prefix.

use std::collections::HashMap;

use super::refusals::misfit;
use crate::error::{Error, Result};
use crate::gguf::{Metadata, Value};

/// Far past any real count, and small enough that a product of two cannot overflow.
const MAX_COUNT: u64 = 1 << 30;

pub struct Keys {
    /// What messages call the model.
    label: String,
    values: HashMap<String, Value>,
}

impl Keys {
    pub fn new(label: &str, metadata: &Metadata) -> Self {
        let owned = |(key, value): (&str, &Value)| (key.to_owned(), value.clone());
        Self {
            label: label.into(),
            values: metadata.architecture_keys().map(owned).collect(),
        }
    }

    pub fn integer(&self, key: &str) -> Option<usize> {
        as_integer(self.values.get(key)?)
    }

    /// Zero counts as absent.
    pub fn count(&self, key: &str) -> Option<usize> {
        self.integer(key).filter(|&count| count > 0)
    }

    pub fn required(&self, key: &str) -> Result<usize> {
        self.count(key).ok_or_else(|| self.bad(key))
    }

    /// An item of a list of integers or flags.
    pub fn item(&self, key: &str, index: usize) -> Option<usize> {
        match self.values.get(key)? {
            Value::Array(items) => as_integer(&items.get(index)?),
            _ => None,
        }
    }

    /// For a key that holds one value for all layers, or a list with one for each.
    pub fn in_layer(&self, key: &str, layer: usize) -> Option<usize> {
        self.integer(key).or_else(|| self.item(key, layer))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.integer(key).map(|flag| flag != 0)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key)?.as_str()
    }

    pub fn number(&self, key: &str) -> Option<f32> {
        match self.values.get(key)? {
            Value::F32(number) => Some(*number),
            _ => None,
        }
    }

    /// As `in_layer`, for a number.
    pub fn number_in_layer(&self, key: &str, layer: usize) -> Option<f32> {
        match self.values.get(key)? {
            Value::Array(items) => match items.get(layer)? {
                Value::F32(number) => Some(number),
                _ => None,
            },
            _ => self.number(key),
        }
    }

    /// Zero counts as absent.
    pub fn positive(&self, key: &str) -> Option<f32> {
        self.number(key).filter(|&number| number > 0.0)
    }

    pub fn bad(&self, key: &str) -> Error {
        let cause = format!("its key {key} is missing, or does not fit the model");
        misfit(&self.label, cause)
    }
}

fn as_integer(value: &Value) -> Option<usize> {
    match value {
        Value::Bool(flag) => Some((*flag).into()),
        _ => Some(value.as_u64()?.min(MAX_COUNT) as usize),
    }
}
