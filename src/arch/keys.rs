//! Turns key rules into GGUF keys of the types that the runtime expects.

use minijinja::Value as Dynamic;

use super::key_values::{to_dynamic, to_gguf};
use super::known_keys::{List, Need, known, need_of};
use super::repeats::{MAX_REPEATS, block_count, within_repeat_limit};
use super::schema::{Architecture, Expression, KeyRule};
use super::scope::Scope;
use super::size;
use super::value::{Failure, number};
use crate::gguf::{self, Metadata, Value};

pub fn full_name(architecture: &str, key: &str) -> String {
    if gguf::keys::has_no_prefix(key) {
        key.into()
    } else {
        format!("{architecture}.{key}")
    }
}

/// `None` if the rule gives none, which leaves the key out.
pub fn evaluate(
    key: &str,
    rule: &KeyRule,
    scope: &Scope,
    layers: u64,
) -> Result<Option<Value>, Failure> {
    if !scope.holds(rule.when.as_ref())? {
        return Ok(None);
    }
    let known = known(key);
    let Some(ty) = rule.ty.or(known.map(|known| known.r#type)) else {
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
    let least = known.and_then(|known| known.least);
    if let (Some(least), Ok(found)) = (least, number(&value))
        && found < least
    {
        return Err(explain(format!("{value} is less than {least}")));
    }
    if let Some(known) = known.filter(|_| !rule.per_layer) {
        refuse_misplaced_list(known.list, &value, layers).map_err(explain)?;
    }
    to_gguf(&value, ty).map(Some).map_err(explain)
}

fn refuse_misplaced_list(list: Option<List>, value: &Dynamic, layers: u64) -> Result<(), Failure> {
    let Some(len) = value.as_object().and(value.len()) else {
        return Ok(());
    };
    match list {
        Some(List::PerLayer) if len as u64 != layers => Err(format!(
            "{value} is a list of {len}, and the model has {layers} layers"
        )),
        None => Err(format!(
            "{value} is a list, and llama.cpp reads a single value here"
        )),
        _ => Ok(()),
    }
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

/// Gives tensor rules the keys that have a `name`, arrays included.
pub fn define_named(file: &Architecture, metadata: &Metadata, scope: &mut Scope) {
    let layers = block_count(metadata).min(MAX_REPEATS);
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
