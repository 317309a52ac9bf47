//! The format before PyTorch 1.6: five pickles, then each storage after its length.

use std::collections::BTreeMap;

use super::file::{Contents, MAX_PICKLE_BYTES, Source};
use super::objects::{Fault, Object, Pickle};
use super::state_dict;
use crate::error::Result;
use crate::source::checkpoint::entry::check_file_len;

const MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const LENGTH_BYTES: u64 = 8;
const FIRST_READ_BYTES: u64 = 1 << 19;

pub fn read(source: Source) -> Result<Contents> {
    // Nothing says where the pickles end.
    let mut most = FIRST_READ_BYTES;
    loop {
        match contents(&source.read(0, most)?, source.len) {
            Err(Fault::Unreadable) if most < source.len.min(MAX_PICKLE_BYTES) => most *= 8,
            result => return result.map_err(|fault| source.explain(fault)),
        }
    }
}

fn contents(start: &[u8], file_len: u64) -> Result<Contents, Fault> {
    let mut rest = start;
    if !matches!(Pickle::parse(&mut rest)?.root(), Object::Large(MAGIC)) {
        return Err("it is a pickle, but not from torch.save".to_owned().into());
    }
    // The version, then a description of the machine. Numbers are little-endian on any.
    Pickle::parse(&mut rest)?;
    Pickle::parse(&mut rest)?;
    let tensors = state_dict::tensors(&Pickle::parse(&mut rest)?)?;
    let order = Pickle::parse(&mut rest)?;

    let sizes = BTreeMap::from_iter(tensors.iter().map(|t| (&*t.storage.key, t.storage.bytes)));
    let mut end = (start.len() - rest.len()) as u64;
    let mut places = BTreeMap::new();
    for key in order.root().items().unwrap_or_default() {
        let found = order.text(*key).and_then(|key| sizes.get_key_value(key));
        let (&key, &bytes) = found.ok_or("it holds a storage of no tensor".to_owned())?;
        let start = end.saturating_add(LENGTH_BYTES);
        end = start.saturating_add(bytes);
        places.insert(key.to_owned(), start..end);
    }
    check_file_len(end, file_len)?;
    Ok((tensors, places))
}
