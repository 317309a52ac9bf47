//! Opens a GGUF file. Everything is validated here, so later code can trust offsets and sizes.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::{MAGIC, Metadata, TensorInfo, Value, keys};
use crate::error::{Error, Result};
use crate::platform;
use crate::quant::TensorType;

/// The largest vocabularies make a header of about 16 MiB.
const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_KEYS: u64 = 1 << 16;
/// The format's limit for a key.
const MAX_KEY_BYTES: u64 = 65_535;
const MAX_ALIGNMENT: u32 = 1 << 24;
pub const MAX_TENSORS: u64 = 1 << 18;
/// A worker holds at least one row.
pub const MAX_ROW_LEN: u64 = 1 << 24;
/// ggml's limits.
pub const MAX_RANK: usize = 4;
pub const MAX_NAME_BYTES: usize = 63;

#[derive(Debug)]
pub struct GgufFile {
    pub path: PathBuf,
    pub version: u32,
    pub metadata: Metadata,
    pub tensors: Vec<TensorInfo>,
    pub file_len: u64,
    /// Where the header's padding ends. A file without tensors may end before that.
    pub data_start: u64,
    file: File,
}

impl GgufFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, file_len) = open_seekable(path)?;
        let mut input = Input {
            reader: BufReader::with_capacity(1 << 16, &file),
            position: 0,
            file_len,
        };
        let (version, metadata, tensors) = read_header(&mut input).map_err(|f| f.about(path))?;
        Ok(Self {
            path: path.to_owned(),
            version,
            data_start: input.position.next_multiple_of(metadata.alignment()),
            metadata,
            tensors,
            file_len,
            file,
        })
    }

    /// The size of everything after the header.
    pub fn data_len(&self) -> u64 {
        self.file_len.saturating_sub(self.data_start)
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        platform::read_exact_at(&self.file, buffer, offset).map_err(Error::io(&self.path, "read"))
    }
}

/// The file and its size. A pipe would block, and cannot be read at an offset.
pub fn open_seekable(path: &Path) -> Result<(File, u64)> {
    let metadata = std::fs::metadata(path).map_err(Error::io(path, "open"))?;
    if !metadata.is_file() {
        return Err(Error::invalid(
            path.display(),
            "not a regular file",
            "Name a file on the disk.",
        ));
    }
    Ok((
        File::open(path).map_err(Error::io(path, "open"))?,
        metadata.len(),
    ))
}

pub(super) enum Fault {
    Io(io::Error),
    NotGguf,
    Unsupported(String),
    Damaged(String),
}

impl Fault {
    fn about(self, path: &Path) -> Error {
        let (cause, remedy) = match self {
            Self::Io(error) => return Error::io(path, "read")(error),
            Self::NotGguf => (
                "not a GGUF file: it does not start with \"GGUF\"".into(),
                "Check the path. To convert a Hugging Face model, use `convert --model FOLDER`.",
            ),
            Self::Unsupported(cause) => (cause, "Convert the model again from its source."),
            Self::Damaged(cause) => (
                cause,
                "Download the file again, or convert the model again.",
            ),
        };
        Error::invalid(path.display(), cause, remedy)
    }
}

/// A reader that checks each length against the file before it allocates.
pub(super) struct Input<R> {
    reader: R,
    position: u64,
    file_len: u64,
}

impl<R: BufRead> Input<R> {
    pub fn expect(&self, byte_count: u64) -> Result<(), Fault> {
        let end = self.position.saturating_add(byte_count);
        if end > self.file_len {
            return Err(Fault::Damaged(format!(
                "cut short or damaged: the header needs at least {end} bytes, but the file has {}",
                self.file_len
            )));
        }
        if end > MAX_HEADER_BYTES {
            let limit = MAX_HEADER_BYTES >> 20;
            return Err(Fault::Damaged(format!(
                "the header is larger than the limit of {limit} MiB"
            )));
        }
        Ok(())
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<(), Fault> {
        self.expect(buffer.len() as u64)?;
        self.position += buffer.len() as u64;
        self.reader.read_exact(buffer).map_err(Fault::Io)
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Fault> {
        self.fixed().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Fault> {
        self.fixed().map(u64::from_le_bytes)
    }

    fn bytes(&mut self, len: u64) -> Result<Vec<u8>, Fault> {
        self.expect(len)?;
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    pub fn string(&mut self) -> Result<Vec<u8>, Fault> {
        let len = self.u64()?;
        self.bytes(len)
    }

    pub fn numbers<T, const N: usize>(
        &mut self,
        count: u64,
        parse: fn([u8; N]) -> T,
    ) -> Result<Vec<T>, Fault> {
        let bytes = self.bytes(count.saturating_mul(N as u64))?;
        Ok(bytes.as_chunks().0.iter().copied().map(parse).collect())
    }

    fn name(&mut self) -> Result<String, Fault> {
        let len = self.u64()?;
        self.expect(len)?;
        if len > MAX_KEY_BYTES {
            let cause = format!("a name of {len} bytes is past the limit of {MAX_KEY_BYTES}");
            return Err(Fault::Damaged(cause));
        }
        String::from_utf8(self.bytes(len)?)
            .map_err(|_| Fault::Damaged("the name of a key or tensor is not UTF-8".into()))
    }

    fn count(&mut self, what: &str, limit: u64) -> Result<u64, Fault> {
        match self.u64()? {
            count if count <= limit => Ok(count),
            count => Err(Fault::Damaged(format!(
                "it declares {count} {what}, and the limit is {limit}"
            ))),
        }
    }
}

fn read_header(input: &mut Input<impl BufRead>) -> Result<(u32, Metadata, Vec<TensorInfo>), Fault> {
    if input.file_len < MAGIC.len() as u64 || input.fixed()? != MAGIC {
        return Err(Fault::NotGguf);
    }
    let version = input.u32()?;
    match (version, version.swap_bytes()) {
        (2 | 3, _) => {}
        (_, 1..=3) => return Err(Fault::Unsupported("big-endian GGUF is not read".into())),
        _ => {
            let cause = format!("GGUF version {version} is not read, only 2 and 3");
            return Err(Fault::Unsupported(cause));
        }
    }
    let tensor_count = input.count("tensors", MAX_TENSORS)?;
    let key_count = input.count("keys", MAX_KEYS)?;
    let metadata = read_metadata(input, key_count)?;
    let mut tensors = (0..tensor_count)
        .map(|_| read_tensor(input))
        .collect::<Result<Vec<_>, _>>()?;
    let data_start = input.position.next_multiple_of(metadata.alignment());
    place(
        &mut tensors,
        data_start,
        metadata.alignment(),
        input.file_len,
    )?;
    Ok((version, metadata, tensors))
}

fn read_metadata(input: &mut Input<impl BufRead>, count: u64) -> Result<Metadata, Fault> {
    let mut metadata = Metadata::default();
    for _ in 0..count {
        let key = input.name()?;
        if metadata.set(&key, Value::read(input)?).is_some() {
            return Err(Fault::Damaged(format!("the key {key} stands twice")));
        }
    }
    match metadata.get(keys::ALIGNMENT) {
        None => Ok(metadata),
        Some(&Value::U32(n)) if n.is_power_of_two() && n <= MAX_ALIGNMENT => Ok(metadata),
        Some(_) => Err(Fault::Damaged(format!(
            "{} must be a u32 power of two, at most {MAX_ALIGNMENT}",
            keys::ALIGNMENT
        ))),
    }
}

fn read_tensor(input: &mut Input<impl BufRead>) -> Result<TensorInfo, Fault> {
    let name = input.name()?;
    let damaged = |cause: String| Fault::Damaged(format!("tensor {name} {cause}"));
    let rank = input.u32()?;
    if rank as usize > MAX_RANK {
        return Err(damaged(format!("has {rank} axes, more than {MAX_RANK}")));
    }
    let mut shape = input.numbers(rank.into(), u64::from_le_bytes)?;
    shape.reverse();
    let type_id = input.u32()?;
    let Some(ty) = TensorType::from_id(type_id) else {
        let cause = format!("tensor {name} has type {type_id}, which is retired or unknown");
        return Err(Fault::Unsupported(cause));
    };
    // Empty axes count as 1, so that no partial product can overflow either.
    let bound = (shape.iter()).try_fold(16u64, |bound, &len| bound.checked_mul(len.max(1)));
    if bound.is_none() {
        return Err(damaged(format!("has the impossible shape {shape:?}")));
    }
    let row_len = shape.last().copied().unwrap_or(1);
    if row_len > MAX_ROW_LEN {
        return Err(damaged(format!(
            "has rows longer than the limit of {MAX_ROW_LEN}"
        )));
    }
    if !row_len.is_multiple_of(ty.block_len() as u64) {
        return Err(damaged(format!(
            "has rows of {row_len}, not whole {ty} blocks"
        )));
    }
    Ok(TensorInfo {
        name,
        shape,
        ty,
        offset: input.u64()?,
    })
}

/// Makes the offsets absolute, and checks that each tensor has its own part of the file.
fn place(
    tensors: &mut [TensorInfo],
    data_start: u64,
    alignment: u64,
    file_len: u64,
) -> Result<(), Fault> {
    tensors
        .iter_mut()
        .for_each(|tensor| tensor.offset = tensor.offset.saturating_add(data_start));
    let mut in_file_order: Vec<&TensorInfo> = tensors.iter().collect();
    in_file_order.sort_by_key(|tensor| (tensor.offset, tensor.byte_len()));
    let mut names = HashSet::new();
    let mut end = 0;
    for tensor in in_file_order {
        let fault = if !names.insert(&tensor.name) {
            "stands twice"
        } else if !tensor.offset.is_multiple_of(alignment) {
            "is not aligned"
        } else if tensor.offset < end {
            "overlaps another"
        } else {
            end = tensor.offset.saturating_add(tensor.byte_len());
            continue;
        };
        return Err(Fault::Damaged(format!("tensor {} {fault}", tensor.name)));
    }
    if end > file_len {
        return Err(Fault::Damaged(format!(
            "cut short: its tensors need {end} bytes, but the file has {file_len}"
        )));
    }
    Ok(())
}
