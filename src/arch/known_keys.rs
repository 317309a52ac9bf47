//! What the runtime does with each key, from `known_keys.toml`. Keys are without their prefix.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::key_values::{to_dynamic, to_gguf};
use super::schema::{Expression, ValueType};
use super::scope::Scope;
use crate::gguf::{Metadata, Value};

/// How much a key matters to the runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    Required,
    /// The file loads without it, but may compute something else.
    #[default]
    Significant,
    Advisory,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownKey {
    pub r#type: ValueType,
    #[serde(default)]
    need: Need,
    assumed: Option<Expression>,
    pub least: Option<f64>,
}

static KNOWN: LazyLock<HashMap<String, KnownKey>> = LazyLock::new(|| {
    toml::from_str(include_str!("known_keys.toml")).expect("the embedded table is valid")
});

pub fn known(key: &str) -> Option<&'static KnownKey> {
    KNOWN.get(key)
}

pub fn need_of(key: &str) -> Need {
    known(key).map(|known| known.need).unwrap_or_default()
}

/// What the runtime takes for a key that `metadata` lacks.
pub fn assumed_value(key: &str, metadata: &Metadata) -> Option<Value> {
    let known = known(key)?;
    let mut scope = Scope::default();
    for other in KNOWN.keys() {
        if let Some(value) = metadata.architecture_key(other).and_then(to_dynamic) {
            scope.set(&other.replace('.', "_"), value);
        }
    }
    let value = scope.evaluate(&known.assumed.as_ref()?.0).ok()?;
    to_gguf(&value, known.r#type).ok()
}
