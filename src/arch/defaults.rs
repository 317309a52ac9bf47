//! Fills in the settings that a config leaves to transformers' defaults.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use minijinja::value::{Value, ValueKind};

use super::schema::Expression;
use super::scope::Scope;
use super::value::Failure;

/// A name with dots, such as `vision_config.patch_size`, is a setting inside a map.
pub fn define(scope: &mut Scope, defaults: &IndexMap<String, Expression>) -> Vec<Failure> {
    let (nested, flat): (IndexMap<_, _>, IndexMap<_, _>) =
        (defaults.clone().into_iter()).partition(|(name, _)| name.contains('.'));
    // Each kind may use the other, so the nested ones are tried before the flat ones and after.
    for (name, default) in &nested {
        let map = name.split('.').next().unwrap_or_default();
        if scope.get(map).is_some() || !flat.contains_key(map) {
            define_nested(scope, name, default).ok();
        }
    }
    let mut failures = scope.define_absent(&flat);
    for (name, default) in &nested {
        failures.extend(define_nested(scope, name, default).err());
    }
    failures
}

fn define_nested(scope: &mut Scope, name: &str, default: &Expression) -> Result<(), Failure> {
    let path = Vec::from_iter(name.split('.'));
    let map = scope.get(path[0]).cloned();
    if let Some(filled) = filled(map, &path[1..], &|| scope.evaluate(&default.0))? {
        scope.set(path[0], filled);
    }
    Ok(())
}

/// `None` if `value` stays as it is. A null stays null, in place of a map too.
fn filled(
    value: Option<Value>,
    path: &[&str],
    default: &dyn Fn() -> Result<Value, Failure>,
) -> Result<Option<Value>, Failure> {
    let Some((name, rest)) = path.split_first() else {
        return value.is_none().then(default).transpose();
    };
    let mut entries = BTreeMap::new();
    if let Some(map) = value {
        if map.kind() != ValueKind::Map {
            return Ok(None);
        }
        for key in map.try_iter().into_iter().flatten() {
            entries.insert(key.to_string(), map.get_item(&key).unwrap_or_default());
        }
    }
    let entry = filled(entries.get(*name).cloned(), rest, default)?;
    Ok(entry.map(|entry| {
        entries.insert((*name).into(), entry);
        Value::from(entries)
    }))
}
