//! Sets the keys that the user gave.

use crate::error::{Error, Result};
use crate::gguf::{Metadata, Value};
use crate::report::Reporter;

/// A key keeps its type, since the runtime refuses a file in which it has another.
pub fn apply(overrides: &Metadata, metadata: &mut Metadata, reporter: &dyn Reporter) -> Result<()> {
    for (key, value) in overrides.iter() {
        let Some(earlier) = metadata.get(key) else {
            reporter.note(&format!("{key} is a new key"));
            metadata.set(key, value.clone());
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

fn in_type_of(earlier: &Value, value: &Value) -> Option<Value> {
    match (earlier, value) {
        (Value::F32(_), &Value::U32(n)) => Some(Value::F32(n as f32)),
        (Value::F32(_), &Value::I32(n)) => Some(Value::F32(n as f32)),
        (Value::I32(_), &Value::U32(n)) => n.try_into().ok().map(Value::I32),
        (Value::U64(_), &Value::U32(n)) => Some(Value::U64(n.into())),
        _ => (earlier.type_name() == value.type_name()).then(|| value.clone()),
    }
}
