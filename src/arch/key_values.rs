//! Converts between the values of expressions and those of GGUF keys.

use minijinja::Value as Dynamic;

use super::schema::ValueType;
use super::value::{Failure, is_not, list, number, whole_number};
use crate::gguf::{Array, Value};

pub fn to_gguf(value: &Dynamic, ty: ValueType) -> Result<Value, Failure> {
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
    i32::try_from(value.clone()).map_err(|_| is_not(value, "a 32-bit integer"))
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
pub fn to_dynamic(value: &Value) -> Option<Dynamic> {
    match value {
        Value::F32(number) => Some((*number).into()),
        Value::I32(number) => Some((*number).into()),
        Value::Bool(flag) => Some((*flag).into()),
        Value::String(_) => value.as_str().map(Dynamic::from),
        _ => value.as_u64().map(Dynamic::from),
    }
}
