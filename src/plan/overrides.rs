//! Sets the keys that the user gave.

use crate::arch::known;
use crate::error::{Error, Result};
use crate::gguf::{Metadata, Value};
use crate::report::Reporter;

/// A key keeps its type, since the runtime refuses a file in which it has another.
pub fn apply(overrides: &Metadata, metadata: &mut Metadata, reporter: &dyn Reporter) -> Result<()> {
    for (key, value) in overrides.iter() {
        let Some(earlier) = metadata.get(key) else {
            let value = for_new_key(key, value, metadata, reporter);
            metadata.set(key, value);
            continue;
        };
        let Some(value) = in_type_of(earlier, value) else {
            return Err(Error::invalid(
                "--override-kv",
                format!(
                    "{key} has the type {}, which cannot hold {value}",
                    earlier.type_name()
                ),
                "Give a value of the key's type. Arrays cannot be set.",
            ));
        };
        metadata.set(key, value);
    }
    Ok(())
}

/// A key that the runtime is not known to read is most likely misspelt.
fn for_new_key(key: &str, value: &Value, metadata: &Metadata, reporter: &dyn Reporter) -> Value {
    let Some(known) = metadata.without_prefix(key).and_then(known) else {
        let absence = metadata.describe_absence(key);
        reporter.warn(&format!(
            "--override-kv: the model has {absence}. It is added as a new key"
        ));
        return value.clone();
    };
    reporter.note(&format!("{key} is a new key"));
    let example = Value::parse(known.type_name(), "0");
    let converted = example.and_then(|example| in_type_of(&example, value));
    converted.unwrap_or_else(|| value.clone())
}

fn in_type_of(earlier: &Value, value: &Value) -> Option<Value> {
    match (earlier, value) {
        (Value::F32(_), &Value::U32(n)) => Some(Value::F32(n as f32)),
        (Value::F32(_), &Value::I32(n)) => Some(Value::F32(n as f32)),
        (Value::I32(_), &Value::U32(n)) => n.try_into().ok().map(Value::I32),
        (Value::U64(_), &Value::U32(n)) => Some(Value::U64(n.into())),
        _ => (earlier.type_name() == value.type_name()).then(|| value.clone()),
    }
}
