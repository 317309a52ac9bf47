//! The keys of a file, in their order.

use indexmap::IndexMap;

use super::{DEFAULT_ALIGNMENT, Value, keys};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(IndexMap<String, Value>);

impl Metadata {
    /// A key that exists keeps its place. Returns its earlier value.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) -> Option<Value> {
        self.0.insert(key.into(), value.into())
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(key)
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub fn integer(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    pub fn architecture(&self) -> Option<&str> {
        self.text(keys::ARCHITECTURE)
    }

    /// A key under the architecture's prefix, such as `block_count`.
    pub fn architecture_key(&self, suffix: &str) -> Option<&Value> {
        self.get(&format!("{}.{suffix}", self.architecture()?))
    }

    pub(super) fn alignment(&self) -> u64 {
        self.integer(keys::ALIGNMENT).unwrap_or(DEFAULT_ALIGNMENT)
    }
}
