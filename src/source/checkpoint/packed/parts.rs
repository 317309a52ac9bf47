//! Finds the parts of one packed weight, and remembers which were used.

use safetensors::Dtype;

use crate::error::Error;
use crate::source::Storage;
use crate::source::checkpoint::entry::{Entries, Entry};
use crate::source::tensor::ShapeError;

/// Well past any description of a weight.
const MAX_SMALL_BYTES: u64 = 1 << 16;

pub enum Fault {
    /// The parts do not make a weight, for this reason.
    Misfit(ShapeError),
    Unreadable(Error),
}

impl From<ShapeError> for Fault {
    fn from(cause: ShapeError) -> Self {
        Self::Misfit(cause)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Unreadable(error)
    }
}

pub struct Parts<'a> {
    entries: &'a Entries,
    storage: &'a dyn Storage,
    taken: Vec<String>,
}

impl<'a> Parts<'a> {
    pub fn new(entries: &'a Entries, storage: &'a dyn Storage) -> Self {
        Self {
            entries,
            storage,
            taken: Vec::new(),
        }
    }

    /// The part, if it is there. None of its axes is empty.
    pub fn optional(&mut self, name: &str) -> Result<Option<&'a Entry>, Fault> {
        let Some(entry) = self.entries.get(name) else {
            return Ok(None);
        };
        if entry.shape.contains(&0) {
            return Err(format!("{name} is empty, with the shape {:?}", entry.shape).into());
        }
        self.taken.push(name.into());
        Ok(Some(entry))
    }

    pub fn required(&mut self, name: &str) -> Result<&'a Entry, Fault> {
        (self.optional(name)?).ok_or_else(|| format!("the values of {name} are missing").into())
    }

    /// The bytes of a part that describes the weight.
    pub fn read_small(&self, entry: &Entry) -> Result<Vec<u8>, Fault> {
        let stored = entry.bytes()?;
        if entry.byte_len() > MAX_SMALL_BYTES {
            let name = &entry.name;
            return Err(format!("{name} is past the limit of {MAX_SMALL_BYTES} bytes").into());
        }
        let mut bytes = vec![0; entry.byte_len() as usize];
        (self.storage).read_at(stored.file, &mut bytes, stored.offset)?;
        Ok(bytes)
    }

    pub fn into_taken(self) -> Vec<String> {
        self.taken
    }
}

/// The rows and columns of a matrix of 32-bit words.
pub fn word_shape(entry: &Entry) -> Result<[u64; 2], ShapeError> {
    match (entry.dtype, &*entry.shape) {
        (Dtype::I32, &[rows, columns]) => Ok([rows, columns]),
        (dtype, shape) => Err(format!(
            "{} is {dtype} {shape:?}, not a matrix of I32",
            entry.name
        )),
    }
}

pub fn expect_shape(entry: &Entry, shape: &[u64]) -> Result<(), ShapeError> {
    match entry.shape == shape {
        true => Ok(()),
        false => Err(format!(
            "{} has the shape {:?}, not {shape:?}",
            entry.name, entry.shape
        )),
    }
}

/// What follows the last dot of a name.
pub fn last_part(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, last)| last)
}

/// From `MODULE.weight` to `MODULE.PART`.
pub fn in_module_of(weight: &str, part: &str) -> String {
    weight.trim_end_matches("weight").to_owned() + part
}
