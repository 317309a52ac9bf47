//! Reads the fields of a header that may be damaged.

use std::io::{self, BufRead};
use std::path::Path;

use crate::error::Error;

/// The largest vocabularies make a header of about 16 MiB.
const MAX_HEADER_BYTES: u64 = 256 << 20;
/// The format's limit for a key.
const MAX_KEY_BYTES: u64 = 65_535;

pub enum Fault {
    Io(io::Error),
    NotGguf,
    Unsupported(String),
    Damaged(String),
}

impl Fault {
    pub fn about(self, path: &Path) -> Error {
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
pub struct Input<R> {
    reader: R,
    position: u64,
    file_len: u64,
}

impl<R: BufRead> Input<R> {
    pub fn new(reader: R, file_len: u64) -> Self {
        Self {
            reader,
            position: 0,
            file_len,
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Fails unless the file and the limit leave room for so many more bytes.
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

    pub fn name(&mut self) -> Result<String, Fault> {
        let len = self.u64()?;
        self.expect(len)?;
        if len > MAX_KEY_BYTES {
            let cause = format!("a name of {len} bytes is past the limit of {MAX_KEY_BYTES}");
            return Err(Fault::Damaged(cause));
        }
        String::from_utf8(self.bytes(len)?)
            .map_err(|_| Fault::Damaged("the name of a key or tensor is not UTF-8".into()))
    }

    pub fn count(&mut self, what: &str, limit: u64) -> Result<u64, Fault> {
        match self.u64()? {
            count if count <= limit => Ok(count),
            count => Err(Fault::Damaged(format!(
                "it declares {count} {what}, and the limit is {limit}"
            ))),
        }
    }
}
