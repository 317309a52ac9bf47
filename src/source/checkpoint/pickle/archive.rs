//! The format since PyTorch 1.6: a zip archive of the pickle and one member for each storage.

use std::collections::BTreeSet;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::file::{Contents, MAX_PICKLE_BYTES, Source};
use super::objects::Pickle;
use super::state_dict;
use crate::error::{Error, Result};
use crate::source::checkpoint::lookups::look_up;

const WINDOW_BYTES: u64 = 16 << 10;
const END_SIGNATURE: &[u8] = b"PK\x05\x06";

pub fn read(source: Source) -> Result<Contents> {
    // Or the library would search the whole file for the directory.
    let end = source.read(source.len.saturating_sub(WINDOW_BYTES), WINDOW_BYTES)?;
    if !end.windows(4).any(|bytes| bytes == END_SIGNATURE) {
        let cause = format!("cut short: its {} bytes end in no directory", source.len);
        return Err(source.refusal(cause));
    }
    let archive = ZipArchive::new(Window::new(source)).map_err(|e| explain(source, e))?;
    // The folder is named after the file, as it was first saved.
    let folder = (archive.file_names().flatten())
        .find_map(|name| Some(name.strip_suffix("/data.pkl")?.to_owned()))
        .ok_or_else(|| source.refusal("it is a zip archive, but has no data.pkl"))?;
    let member = |name: &str| place_of(source, archive.clone(), &format!("{folder}/{name}"));

    if let Some(order) = member("byteorder")?
        && source.read(order.start, 3)? == b"big"
    {
        return Err(source.refusal("its numbers are big-endian, which is not read"));
    }
    let place = member("data.pkl")?.unwrap_or_default();
    if place.end - place.start > MAX_PICKLE_BYTES {
        let cause = format!("its pickle is past the limit of {MAX_PICKLE_BYTES} bytes");
        return Err(source.refusal(cause));
    }
    let bytes = source.read(place.start, place.end - place.start)?;
    let pickle = Pickle::parse(&mut &bytes[..]).map_err(|fault| source.explain(fault))?;
    let tensors = state_dict::tensors(&pickle).map_err(|cause| source.refusal(cause))?;

    let keys = BTreeSet::from_iter(tensors.iter().map(|tensor| &tensor.storage.key));
    let places = look_up(keys, |&key| {
        Ok(member(&format!("data/{key}"))?.map(|place| (key.clone(), place)))
    })?;
    Ok((tensors, places.into_iter().flatten().collect()))
}

fn place_of(
    source: Source,
    mut archive: ZipArchive<Window>,
    name: &str,
) -> Result<Option<Range<u64>>> {
    let Some(index) = archive.index_for_name(name) else {
        return Ok(None);
    };
    let member = (archive.by_index_raw(index)).map_err(|error| explain(source, error))?;
    if member.compression() != CompressionMethod::Stored || member.encrypted() {
        let cause = format!("{name} is compressed or encrypted, which torch.save never does");
        return Err(source.refusal(cause));
    }
    let place = (member.data_start()).map(|start| start..start.saturating_add(member.size()));
    match place.filter(|place| place.end <= source.len) {
        None => Err(source.refusal(format!("{name} runs past the end of the file"))),
        place => Ok(place),
    }
}

fn explain(source: Source, error: ZipError) -> Error {
    let damaged = |cause: String| source.refusal(format!("not a valid zip archive: {cause}"));
    match error {
        ZipError::Io(error) => (error.downcast()).unwrap_or_else(|e| damaged(e.to_string())),
        error => damaged(error.to_string()),
    }
}

/// A buffer that, unlike `BufReader`'s, outlasts a seek.
struct Window<'a> {
    source: Source<'a>,
    position: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    fn new(source: Source<'a>) -> Self {
        Self {
            source,
            position: 0,
            start: 0,
            bytes: Vec::new(),
        }
    }
}

impl Clone for Window<'_> {
    fn clone(&self) -> Self {
        Self::new(self.source)
    }
}

impl Read for Window<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !(self.start..self.start.saturating_add(self.bytes.len() as u64))
            .contains(&self.position)
        {
            let bytes = self.source.read(self.position, WINDOW_BYTES);
            (self.start, self.bytes) = (self.position, bytes.map_err(io::Error::other)?);
        }
        let count = (&self.bytes[(self.position - self.start) as usize..]).read(out)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Window<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.source.len.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
