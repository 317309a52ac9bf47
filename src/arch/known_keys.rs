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
    most: Option<f64>,
    #[serde(default)]
    choices: Vec<String>,
    pub list: Option<List>,
    /// Of the list.
    length: Option<u64>,
}

/// When the runtime reads a list for a key.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum List {
    /// One value for all layers, or a list with one for each.
    PerLayer,
    Always,
}

impl KnownKey {
    /// As `Value::type_name` gives it for one value.
    pub fn type_name(&self) -> &'static str {
        match self.r#type {
            ValueType::U32 => "u32",
            ValueType::I32 => "i32",
            ValueType::F32 => "f32",
            ValueType::Bool => "bool",
            ValueType::String => "string",
        }
    }

    /// What the runtime needs in place of `value`, if it refuses that.
    pub fn fault(&self, value: &Value, layers: Option<u64>) -> Option<String> {
        let (wanted, found) = (self.type_name(), value.type_name());
        let Value::Array(items) = value else {
            return match self.list {
                Some(List::Always) => Some(format!("a list of {wanted}")),
                _ if found != wanted => Some(format!("the type {wanted}, not {found}")),
                _ => self.out_of_range(value),
            };
        };
        let length = match self.list {
            None => return Some(format!("one {wanted}, not a list")),
            Some(List::PerLayer) => layers,
            Some(List::Always) => self.length,
        };
        // In a list, the runtime takes any of these for another.
        let whole = ["u32", "i32", "bool"];
        let item = found.trim_matches(['[', ']']);
        if item != wanted && !(whole.contains(&item) && whole.contains(&wanted)) {
            return Some(format!("the type {wanted}, not {item}"));
        }
        if let Some(length) = length.filter(|&length| length != items.len() as u64) {
            return Some(format!("a list of {length} values"));
        }
        items.iter().find_map(|item| self.out_of_range(&item))
    }

    fn out_of_range(&self, value: &Value) -> Option<String> {
        let number = match *value {
            Value::U32(number) => f64::from(number),
            Value::I32(number) => f64::from(number),
            Value::F32(number) => f64::from(number),
            Value::String(_) if !self.choices.is_empty() => {
                let is_choice = self.choices.iter().any(|c| value.as_str() == Some(c));
                return (!is_choice).then(|| format!("one of {}", self.choices.join(", ")));
            }
            _ => return None,
        };
        let unsigned = matches!(self.r#type, ValueType::U32).then_some(0.0);
        match (self.least.or(unsigned), self.most) {
            _ if !number.is_finite() => Some("a finite number".into()),
            (Some(least), _) if number < least => Some(format!("at least {least}")),
            (_, Some(most)) if number > most => Some(format!("at most {most}")),
            _ => None,
        }
    }
}

static KNOWN: LazyLock<HashMap<String, KnownKey>> = LazyLock::new(|| {
    let tables = concat!(
        include_str!("known_keys.toml"),
        include_str!("known_projector_keys.toml")
    );
    toml::from_str(tables).expect("the embedded tables are valid")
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
