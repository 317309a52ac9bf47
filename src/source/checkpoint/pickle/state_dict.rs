//! Finds the tensors in a pickle's objects, by the calls that PyTorch would rebuild them with.

use std::collections::BTreeMap;
use std::ops::Range;

use safetensors::Dtype;

use super::objects::{Id, Object, Pickle};
use super::types::dtype_named;
use crate::source::checkpoint::entry::Entry;
use crate::source::tensor::{MAX_AXES, MAX_LEN};

const MAX_TENSORS: usize = 1 << 17;
/// A parameter wraps a tensor, and attributes wrap either.
const MAX_WRAPPERS: usize = 3;

/// A view of a storage, which other tensors may share.
pub struct Listed {
    name: String,
    pub storage: Storage,
    dtype: Dtype,
    /// In values, as the strides are.
    offset: u64,
    shape: Vec<u64>,
    strides: Vec<u64>,
}

pub struct Storage {
    pub key: String,
    pub bytes: u64,
}

pub fn tensors(pickle: &Pickle) -> Result<Vec<Listed>, String> {
    let pairs = pairs(pickle).ok_or("it holds no dictionary of tensors")?;
    if pairs.len() > MAX_TENSORS {
        return Err(format!("it is past the limit of {MAX_TENSORS} tensors"));
    }
    let mut tensors = BTreeMap::new();
    for [key, value] in pairs {
        let name = pickle.text(key).ok_or("one of its keys is not a name")?;
        // bitsandbytes once saved this beside each weight.
        if name.ends_with(".weight_format") && pickle.text(value) == Some("row") {
            continue;
        }
        let tensor = tensor(pickle, name, value)
            .ok_or_else(|| format!("its entry {name:?} is not a plain tensor"))?;
        tensors.insert(name, tensor);
    }
    Ok(tensors.into_values().collect())
}

fn pairs(pickle: &Pickle) -> Option<Vec<[Id; 2]>> {
    let (name, arguments, items) = match pickle.root() {
        Object::Dict(items) => return Some(items.as_chunks().0.to_vec()),
        root => call(pickle, root)?,
    };
    let pair = |&id: &Id| pickle.get(id).items()?.try_into().ok();
    match (name, arguments) {
        ("OrderedDict", []) => Some(items.as_chunks().0.to_vec()),
        // As Python 2 saves it.
        ("OrderedDict", &[list]) => pickle.get(list).items()?.iter().map(pair).collect(),
        _ => None,
    }
}

/// The function's name, its arguments, and the items of its result.
fn call<'a>(pickle: &'a Pickle, object: &'a Object) -> Option<(&'a str, &'a [Id], &'a [Id])> {
    let Object::Call {
        function,
        arguments,
        items,
    } = object
    else {
        return None;
    };
    let arguments = pickle.get(*arguments).items()?;
    Some((global(pickle, *function)?, arguments, items))
}

fn global<'a>(pickle: &'a Pickle, id: Id) -> Option<&'a str> {
    match pickle.get(id) {
        Object::Global(_, name) => Some(name),
        _ => None,
    }
}

fn tensor(pickle: &Pickle, name: &str, id: Id) -> Option<Listed> {
    let (mut function, mut arguments, _) = call(pickle, pickle.get(id))?;
    for _ in 0..MAX_WRAPPERS {
        match (function, arguments) {
            ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[inner, ..]) => {
                (function, arguments, _) = call(pickle, pickle.get(inner))?;
            }
            ("_rebuild_from_type_v2", &[inner, _, inner_arguments, _]) => {
                function = global(pickle, inner)?;
                arguments = pickle.get(inner_arguments).items()?;
            }
            _ => break,
        }
    }
    let (&[storage_id, offset, shape, strides], rest) = arguments.split_first_chunk()?;
    let (storage, storage_type) = storage(pickle, storage_id)?;
    // One more argument would say that the values are to be negated or conjugated.
    let dtype = match (function, rest) {
        ("_rebuild_tensor", []) | ("_rebuild_tensor_v2", [_, _]) => storage_type,
        ("_rebuild_tensor_v3", &[_, _, own]) => dtype(pickle, own)?,
        _ => return None,
    };
    let axes = |id: Id| -> Option<Vec<u64>> {
        let items = (pickle.get(id).items()).filter(|items| items.len() <= MAX_AXES)?;
        items.iter().map(|&id| count(pickle, id)).collect()
    };
    let listed = Listed {
        name: name.into(),
        storage,
        dtype,
        offset: count(pickle, offset)?,
        shape: axes(shape)?,
        strides: axes(strides)?,
    };
    // So no product of a position and a stride overflows, even along an axis of length one.
    let is_modest = listed.strides.iter().all(|&stride| stride <= MAX_LEN);
    (is_modest && listed.shape.len() == listed.strides.len()).then_some(listed)
}

fn storage(pickle: &Pickle, id: Id) -> Option<(Storage, Dtype)> {
    let &Object::Persistent(reference) = pickle.get(id) else {
        return None;
    };
    let fields = pickle.get(reference).items()?;
    let (&[_, class, key, _device, len], view) = fields.split_first_chunk()?;
    // The oldest files could hold a view of a storage here.
    if !(view.iter()).all(|&id| matches!(pickle.get(id), Object::None)) || view.len() > 1 {
        return None;
    }
    let dtype = dtype(pickle, class)?;
    let storage = Storage {
        key: pickle.text(key)?.into(),
        bytes: count(pickle, len)?.checked_mul(width(dtype))?,
    };
    Some((storage, dtype))
}

fn dtype(pickle: &Pickle, id: Id) -> Option<Dtype> {
    dtype_named(global(pickle, id)?)
}

fn count(pickle: &Pickle, id: Id) -> Option<u64> {
    match *pickle.get(id) {
        Object::Int(number) => number.try_into().ok(),
        _ => None,
    }
}

fn width(dtype: Dtype) -> u64 {
    dtype.bitsize() as u64 / 8
}

impl Listed {
    /// `place` is where its storage lies in the file.
    pub fn locate(self, file: usize, place: Option<Range<u64>>) -> Result<Entry, String> {
        let name = &self.name;
        let place = place.ok_or_else(|| format!("the values of {name} are missing"))?;
        let is_empty = self.shape.contains(&0);
        let fits = self.end().is_some_and(|end| end <= place.end - place.start);
        if !is_empty && !fits {
            return Err(format!("tensor {name} runs past the end of its storage"));
        }
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let in_order = axes.try_fold(1u64, |expected, (&len, &stride)| {
            (len == 1 || stride == expected).then(|| expected.saturating_mul(len))
        });
        Ok(Entry {
            dtype: self.dtype,
            file,
            offset: place.start + if is_empty { 0 } else { self.offset } * width(self.dtype),
            strides: in_order.is_none().then_some(self.strides),
            shape: self.shape,
            name: self.name,
        })
    }

    /// The bytes of its storage, up to the end of its last value.
    fn end(&self) -> Option<u64> {
        let mut axes = self.shape.iter().zip(&self.strides);
        let last = axes.try_fold(self.offset, |at, (len, &stride)| {
            at.checked_add(len.checked_sub(1)?.checked_mul(stride)?)
        })?;
        last.checked_add(1)?.checked_mul(width(self.dtype))
    }
}
