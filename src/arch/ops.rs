//! The tensor operations, as filters that expressions can use.

use minijinja::value::{Object, ObjectRepr, Rest};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::rope_factors::rope_factors;
use super::size;
use super::spectrogram::{hann_window, mel_filters};
use super::value::{Failure, list, number, whole_number};
use crate::source::{Map, Pairwise, ShapeError, Tensor};

impl Object for Tensor {
    fn repr(self: &std::sync::Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub fn as_tensor(value: &Value) -> Result<Tensor, Failure> {
    let tensor = value.downcast_object_ref::<Tensor>().cloned();
    tensor.ok_or_else(|| format!("expected one tensor, found a {}", value.kind()))
}

type Op = fn(&Value, &[Value]) -> Result<Tensor, ShapeError>;

const OPS: &[(&str, Op)] = &[
    ("reshape", |x, lens| as_tensor(x)?.reshape(numbers(lens)?)),
    ("slice", |x, arguments| {
        let [axis, start, end] = exactly(arguments)?;
        as_tensor(x)?.slice(axis as usize, start, end)
    }),
    ("pick", |x, arguments| {
        let ([index], tensor) = (exactly(arguments)?, as_tensor(x)?);
        let part = tensor.slice(0, index, index.saturating_add(1))?;
        part.reshape(tensor.shape()[1..].to_vec())
    }),
    ("interpolate", |x, arguments| {
        let [axis, len] = exactly(arguments)?;
        as_tensor(x)?.interpolate(axis as usize, len)
    }),
    ("permute", |x, order| {
        let order: Vec<usize> = numbers(order)?.iter().map(|&axis| axis as usize).collect();
        as_tensor(x)?.permute(&order)
    }),
    ("concat", |x, arguments| {
        let (axis, more) = arguments.split_first().ok_or("concat needs an axis")?;
        Tensor::concat(operands(x, more)?, whole_number(axis)? as usize)
    }),
    ("center", |x, arguments| {
        let [axis] = exactly(arguments)?;
        as_tensor(x)?.center(axis as usize)
    }),
    ("normalize", |x, arguments| {
        let [axis] = exactly(arguments)?;
        as_tensor(x)?.normalize(axis as usize)
    }),
    ("ternary", |x, arguments| {
        let [] = exactly(arguments)?;
        Ok(as_tensor(x)?.ternary())
    }),
    ("stack", |x, more| Tensor::stack(&operands(x, more)?)),
    ("pad", |x, arguments| {
        let [axis, len] = exactly(arguments)?;
        as_tensor(x)?.pad(axis as usize, len)
    }),
    ("add", |x, arguments| {
        arithmetic(x, arguments, Map::Add, Pairwise::Add)
    }),
    ("mul", |x, arguments| {
        arithmetic(x, arguments, Map::Mul, Pairwise::Mul)
    }),
    ("pow", |x, arguments| match arguments {
        [exponent] => Ok(as_tensor(x)?.map(Map::Pow(number(exponent)?))),
        _ => Err("pow needs one number".into()),
    }),
    ("clamp", |x, arguments| match arguments {
        [low, high] if number(low)? <= number(high)? => {
            Ok(as_tensor(x)?.map(Map::Clamp(number(low)? as f32, number(high)? as f32)))
        }
        _ => Err("clamp needs two numbers, the lower one first".into()),
    }),
    ("softplus", |x, arguments| {
        let [] = exactly(arguments)?;
        Ok(as_tensor(x)?.map(Map::Softplus))
    }),
    ("sinusoids", |x, arguments| {
        let [width] = exactly(arguments)?;
        as_tensor(x)?.sinusoids(width)
    }),
    ("neg_exp", |x, arguments| {
        let [] = exactly(arguments)?;
        Ok(as_tensor(x)?.map(Map::NegExp))
    }),
    ("sub_mean", |x, arguments| {
        let [] = exactly(arguments)?;
        as_tensor(x)?.sub_mean()
    }),
    ("rotary", |x, arguments| {
        let [heads] = exactly(arguments)?;
        rotary(&as_tensor(x)?, heads)
    }),
    ("regroup", |x, arguments| {
        let [heads, outer, inner, run] = exactly(arguments)?;
        regroup(&as_tensor(x)?, heads, [outer, inner, run])
    }),
];

pub fn register(engine: &mut Environment) {
    let failed = |cause: Failure| Error::new(ErrorKind::InvalidOperation, cause);
    for &(name, op) in OPS {
        engine.add_filter(name, move |x: Value, arguments: Rest<Value>| {
            size::refuse_large(arguments.iter().chain([&x]))?;
            op(&x, &arguments).map(Value::from_object).map_err(failed)
        });
    }
    engine.add_filter("ln", |x: f64| x.ln());
    engine.add_filter("plus_one", move |numbers: Value| {
        size::refuse_large([&numbers])?;
        list(&numbers, |n| Ok(whole_number(n)?.saturating_add(1))).map_err(failed)
    });
    engine.add_function("per_channel", move |value: Value| {
        size::refuse_large([&value])?;
        per_channel(&value).map_err(failed)
    });
    engine.add_function("rope_factors", move |settings: Value, size: u64| {
        size::refuse_large([&settings])?;
        rope_factors(&settings, size).map_err(failed)
    });
    engine.add_function("hann_window", move |len: u64| {
        hann_window(len).map_err(failed)
    });
    engine.add_function("mel_filters", move |bands: u64, fft_len: u64, rate: u64| {
        mel_filters(bands, fft_len, rate).map_err(failed)
    });
    engine.add_function("full_attention_period", move |layer_types: Value| {
        size::refuse_large([&layer_types])?;
        let names = list(&layer_types, |name| Ok(name.to_string()));
        names
            .map(|names| full_attention_period(&names))
            .map_err(failed)
    });
}

/// A number for each of red, green and blue. transformers also takes one number for all.
fn per_channel(value: &Value) -> Result<Vec<f64>, Failure> {
    match number(value)
        .map(|one| vec![one])
        .or_else(|_| list(value, number))
    {
        Ok(numbers) if matches!(numbers.len(), 1 | 3) => Ok(numbers.repeat(3 / numbers.len())),
        _ => Err(format!(
            "{value} is not a number, or a list of one for each of three channels"
        )),
    }
}

/// `n` if every `n`th layer attends fully and the rest slide: most runtimes know no other pattern.
fn full_attention_period(layer_types: &[String]) -> Option<usize> {
    let slides = |kind: &&String| *kind == "sliding_attention";
    let period = layer_types.iter().take_while(slides).count() + 1;
    let mut layers = (1..).zip(layer_types);
    let is_even = layers.all(|(nth, kind)| slides(&kind) == (nth % period != 0));
    is_even.then_some(period)
}

/// transformers rotates row `i` of a head with row `i + half`; some of llama.cpp's architectures
/// rotate neighbours. This puts each pair side by side.
fn rotary(tensor: &Tensor, heads: u64) -> Result<Tensor, ShapeError> {
    let rows = tensor.shape().first().copied().unwrap_or(1);
    let half = (rows / 2).checked_div(heads).unwrap_or(0);
    let by_halves = tensor.reshape(vec![heads, 2, half, tensor.len() / rows])?;
    by_halves
        .permute(&[0, 2, 1, 3])?
        .reshape(tensor.shape().to_vec())
}

/// Reads the first rows of each head as a table of `outer` by `inner` runs, and transposes it.
/// A head's other rows, which a partial rope leaves alone, stay where they are.
fn regroup(tensor: &Tensor, heads: u64, table: [u64; 3]) -> Result<Tensor, ShapeError> {
    let [outer, inner, run] = table;
    let rows = tensor.shape().first().copied().unwrap_or(1);
    let (head_rows, row_len) = (rows.checked_div(heads).unwrap_or(0), tensor.len() / rows);
    let by_head = tensor.reshape(vec![heads, head_rows, row_len])?;
    let moved_rows = outer.saturating_mul(inner).saturating_mul(run);
    let mut moved = (by_head.slice(1, 0, moved_rows)?)
        .reshape(vec![heads, outer, inner, run * row_len])?
        .permute(&[0, 2, 1, 3])?
        .reshape(vec![heads, moved_rows, row_len])?;
    if moved_rows < head_rows {
        moved = Tensor::concat(vec![moved, by_head.slice(1, moved_rows, head_rows)?], 1)?;
    }
    moved.reshape(tensor.shape().to_vec())
}

/// With a number, or value by value with another tensor.
fn arithmetic(
    x: &Value,
    arguments: &[Value],
    with_number: fn(f32) -> Map,
    with_tensor: Pairwise,
) -> Result<Tensor, ShapeError> {
    let [operand] = arguments else {
        return Err("it needs one number or tensor".into());
    };
    match as_tensor(operand) {
        Ok(other) => as_tensor(x)?.pairwise(with_tensor, &other),
        Err(_) => Ok(as_tensor(x)?.map(with_number(number(operand)? as f32))),
    }
}

/// `x`, which is a tensor or a list of them, followed by the tensors in `more`.
fn operands(x: &Value, more: &[Value]) -> Result<Vec<Tensor>, Failure> {
    let mut tensors = as_tensor(x)
        .map(|one| vec![one])
        .or_else(|_| list(x, as_tensor))?;
    for value in more {
        tensors.push(as_tensor(value)?);
    }
    Ok(tensors)
}

fn numbers(arguments: &[Value]) -> Result<Vec<u64>, Failure> {
    arguments.iter().map(whole_number).collect()
}

fn exactly<const N: usize>(arguments: &[Value]) -> Result<[u64; N], Failure> {
    let wrong_count = |_| format!("expected {N} arguments, found {}", arguments.len());
    numbers(arguments)?.try_into().map_err(wrong_count)
}
