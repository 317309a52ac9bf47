//! The keys under the architecture's prefix.

use super::refusals::misfit;
use crate::error::{Error, Result};
use crate::gguf::{Metadata, Value};

pub struct Keys<'a> {
    /// What messages call the model.
    pub label: &'a str,
    pub metadata: &'a Metadata,
}

impl Keys<'_> {
    /// Far past any real count, and small enough that a product of two cannot overflow.
    const MAX_COUNT: u64 = 1 << 30;

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.architecture_key(key)
    }

    pub fn integer(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    /// Zero counts as absent.
    pub fn count(&self, key: &str) -> Option<usize> {
        let count = self.integer(key).filter(|&count| count > 0)?;
        Some(count.min(Self::MAX_COUNT) as usize)
    }

    pub fn required(&self, key: &str) -> Result<usize> {
        self.count(key).ok_or_else(|| self.bad(key))
    }

    pub fn number(&self, key: &str) -> Option<f32> {
        match self.get(key)? {
            Value::F32(number) => Some(*number),
            _ => None,
        }
    }

    /// Zero counts as absent.
    pub fn positive(&self, key: &str) -> Option<f32> {
        self.number(key).filter(|&number| number > 0.0)
    }

    pub fn bad(&self, key: &str) -> Error {
        misfit(
            self.label,
            format!("its key {key} is missing, or does not fit the model"),
        )
    }
}
