//! Turns key rules into GGUF keys of the types that the runtime expects.

use std::collections::HashMap;
use std::sync::LazyLock;

use minijinja::Value as Dynamic;
use serde::Deserialize;

use super::schema::{Architecture, Expression, KeyRule};
use super::scope::{Failure, MAX_REPEATS, Scope, list, number, whole_number, within_repeat_limit};
use super::size;
use crate::gguf::{Array, Metadata, Value};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    U32,
    I32,
    F32,
    Bool,
    String,
}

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
struct KnownKey {
    r#type: ValueType,
    #[serde(default)]
    need: Need,
    assumed: Option<Expression>,
    least: Option<f64>,
}

static KNOWN: LazyLock<HashMap<String, KnownKey>> = LazyLock::new(|| {
    toml::from_str(include_str!("known_keys.toml")).expect("the embedded table is valid")
});

/// `key` is without the architecture's prefix, here and below.
pub fn need_of(key: &str) -> Need {
    KNOWN.get(key).map(|known| known.need).unwrap_or_default()
}

/// What the runtime takes for a key that `metadata` lacks.
pub fn assumed_value(key: &str, metadata: &Metadata) -> Option<Value> {
    let known = KNOWN.get(key)?;
    let mut scope = Scope::default();
    for other in KNOWN.keys() {
        if let Some(value) = metadata.architecture_key(other).and_then(to_dynamic) {
            scope.set(&other.replace('.', "_"), value);
        }
    }
    let value = scope.evaluate(&known.assumed.as_ref()?.0).ok()?;
    to_gguf(&value, known.r#type).ok()
}

pub(super) fn full_name(architecture: &str, key: &str) -> String {
    if key.starts_with("general.") || key.starts_with("tokenizer.") {
        key.into()
    } else {
        format!("{architecture}.{key}")
    }
}

/// `None` if the rule gives none, which leaves the key out.
pub(super) fn evaluate(
    key: &str,
    rule: &KeyRule,
    scope: &Scope,
    layers: u64,
) -> Result<Option<Value>, Failure> {
    if !scope.holds(rule.when.as_ref())? {
        return Ok(None);
    }
    let known = KNOWN.get(key).map(|known| known.r#type);
    let Some(ty) = rule.ty.or(known) else {
        return Err(format!(
            "the type of {key} is not known; write {{ value = \"...\", type = \"u32\" }}"
        ));
    };
    let value = match rule.per_layer {
        true => in_each_layer(&rule.value, scope, layers)?,
        false => scope.evaluate(&rule.value.0)?,
    };
    if value.is_none() && need_of(key) != Need::Required {
        return Ok(None);
    }
    let explain = |failure| format!("{key} comes from `{}`, but {failure}", rule.value.0);
    let least = KNOWN.get(key).and_then(|known| known.least);
    if let (Some(least), Ok(found)) = (least, number(&value))
        && found < least
    {
        return Err(explain(format!("{value} is less than {least}")));
    }
    to_gguf(&value, ty).map(Some).map_err(explain)
}

fn in_each_layer(value: &Expression, scope: &Scope, layers: u64) -> Result<Dynamic, Failure> {
    let layers = 0..within_repeat_limit(layers, "layers")?;
    let mut total = 0;
    let values = layers.map(|layer| {
        let item = scope.with("layer", layer).evaluate(&value.0)?;
        size::add(&item, &mut total).map_err(|error| format!("`{}`: {error}", value.0))?;
        Ok(item)
    });
    let values: Vec<Dynamic> = values.collect::<Result<_, Failure>>()?;
    Ok(match values.first() {
        Some(size) if size.is_integer() && values.iter().all(|other| other == size) => size.clone(),
        _ => values.into(),
    })
}

fn to_gguf(value: &Dynamic, ty: ValueType) -> Result<Value, Failure> {
    let is_list = value.as_object().is_some();
    macro_rules! one_or_list {
        ($item:expr, $array:expr) => {
            Ok(match is_list {
                true => Value::Array($array(list(value, $item)?.into_iter().collect())),
                false => $item(value)?.into(),
            })
        };
    }
    match ty {
        ValueType::U32 if !is_list => Ok(to_u32(value)?.into()),
        // llama.cpp's converter writes these arrays signed, and Ollama reads no other kind.
        ValueType::U32 => one_or_list!(|size| to_u32(size).and_then(|_| to_i32(size)), Array::I32),
        ValueType::I32 => one_or_list!(to_i32, Array::I32),
        ValueType::F32 => one_or_list!(to_f32, Array::F32),
        ValueType::Bool => one_or_list!(to_bool, Array::Bool),
        ValueType::String => one_or_list!(to_text, Array::String),
    }
}

fn to_u32(value: &Dynamic) -> Result<u32, Failure> {
    u32::try_from(whole_number(value)?).map_err(|_| format!("{value} is too large"))
}

fn to_i32(value: &Dynamic) -> Result<i32, Failure> {
    i32::try_from(value.clone()).map_err(|_| format!("{value:?} is not a 32-bit integer"))
}

fn to_f32(value: &Dynamic) -> Result<f32, Failure> {
    let narrowed = Some(number(value)? as f32).filter(|number| number.is_finite());
    narrowed.ok_or_else(|| format!("{value} is past the range of f32"))
}

fn to_bool(value: &Dynamic) -> Result<bool, Failure> {
    bool::try_from(value.clone()).map_err(|_| format!("{value:?} is neither true nor false"))
}

fn to_text(value: &Dynamic) -> Result<String, Failure> {
    (value.as_str().map(String::from)).ok_or_else(|| format!("{value:?} is not a string"))
}

/// Scalars only.
pub(super) fn to_dynamic(value: &Value) -> Option<Dynamic> {
    match value {
        Value::F32(number) => Some((*number).into()),
        Value::Bool(flag) => Some((*flag).into()),
        Value::String(_) => value.as_str().map(Dynamic::from),
        _ => value.as_u64().map(Dynamic::from),
    }
}

/// Gives tensor rules the keys that have a `name`, arrays included.
pub(super) fn define_named(file: &Architecture, metadata: &Metadata, scope: &mut Scope) {
    let layers = metadata.architecture_key("block_count");
    let layers = layers.and_then(Value::as_u64).unwrap_or(0).min(MAX_REPEATS);
    let named = |(key, rule): (&String, &KeyRule)| {
        let name = rule.name.clone()?;
        let value = match metadata.architecture_key(key)? {
            Value::Array(array) if array.len() as u64 <= MAX_REPEATS => (0..array.len())
                .map(|index| to_dynamic(&array.get(index)?))
                .collect::<Option<_>>(),
            scalar if rule.per_layer => Some(vec![to_dynamic(scalar)?; layers as usize].into()),
            scalar => to_dynamic(scalar),
        };
        Some((name, value?))
    };
    for (name, value) in file.keys.iter().filter_map(named) {
        scope.set(&name, value);
    }
}
