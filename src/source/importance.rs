//! Reads an importance matrix, in either of llama-imatrix's formats.
//!
//! Only the table of entries is held: a large mixture of experts has gigabytes of values.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::gguf::{GgufFile, MAX_TENSORS, TensorInfo, Value, open_seekable};
use crate::platform;
use crate::quant::TensorType;

const MAX_TEXT_BYTES: u64 = 4096;
const MAX_EXPERTS: u64 = 1 << 16;

pub struct ImportanceMatrix {
    pub path: PathBuf,
    /// By the name of the tensor that each describes.
    pub entries: BTreeMap<String, Entry>,
    pub dataset: Option<String>,
    pub chunk_count: Option<u64>,
    file: File,
}

/// For each column of each expert, the sum of its squared inputs.
#[derive(Clone, Debug)]
pub struct Entry {
    pub len: u64,
    offset: u64,
    /// How many inputs were summed: one count for the entry, or one for each expert.
    counts: Vec<f32>,
}

impl ImportanceMatrix {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, len) = open_seekable(path)?;
        let mut matrix = Self {
            path: path.to_owned(),
            entries: BTreeMap::new(),
            dataset: None,
            chunk_count: None,
            file,
        };

        let start = || Cursor { position: 0, len };
        match matrix.next_bytes(&mut start(), 4)?.as_slice() {
            b"GGUF" => matrix.index_gguf()?,
            _ => matrix.index_legacy(start())?,
        }
        if matrix.entries.is_empty() {
            return Err(matrix.malformed("it has no entries"));
        }
        Ok(matrix)
    }

    /// The mean squared input of each column of one expert, or `None` if it saw no input.
    ///
    /// The entry holds whole rows of `row_len`, and `expert` is one of them.
    pub fn columns(&self, entry: &Entry, expert: u64, row_len: u64) -> Result<Option<Vec<f32>>> {
        let start = expert * row_len;
        let sums = self.floats(entry.offset + start * 4, row_len)?;
        let count = entry.counts[(start / (entry.len / entry.counts.len() as u64)) as usize];
        let unused = count == 0.0 || sums.iter().all(|&sum| sum == 0.0);
        Ok((!unused).then(|| sums.iter().map(|sum| sum / count).collect()))
    }

    fn index_gguf(&mut self) -> Result<()> {
        let gguf = GgufFile::open(&self.path)?;
        let by_name: BTreeMap<&str, &TensorInfo> =
            gguf.tensors.iter().map(|t| (t.name.as_str(), t)).collect();
        for sums in &gguf.tensors {
            let Some(name) = sums.name.strip_suffix(".in_sum2") else {
                continue;
            };
            if sums.weight_count() / sums.row_len().max(1) > MAX_EXPERTS {
                let cause = format!("the experts of {name} are past the limit of {MAX_EXPERTS}");
                return Err(self.malformed(&cause));
            }
            let fits = |counts: &&&TensorInfo| {
                [sums.ty, counts.ty] == [TensorType::F32; 2]
                    && counts.weight_count() > 0
                    && sums.row_len() > 0
                    && sums.weight_count() / sums.row_len() == counts.weight_count()
            };
            let Some(counts) = by_name.get(&*format!("{name}.counts")).filter(fits) else {
                return Err(self.malformed(&format!("the sums and counts of {name} do not match")));
            };
            let entry = Entry {
                len: sums.weight_count(),
                offset: sums.offset,
                counts: self.floats(counts.offset, counts.weight_count())?,
            };
            self.entries.insert(name.into(), entry);
        }
        if let Some(Value::Array(datasets)) = gguf.metadata.get("imatrix.datasets") {
            self.dataset = datasets.get(0).and_then(|d| d.as_str().map(String::from));
        }
        self.chunk_count = gguf.metadata.integer("imatrix.chunk_count");
        Ok(())
    }

    /// A count of entries; for each its name, a count of calls and its values; then, in later
    /// files, the count of chunks and the name of the dataset.
    fn index_legacy(&mut self, mut cursor: Cursor) -> Result<()> {
        let entry_count = self.next_number(&mut cursor)?;
        if entry_count > MAX_TENSORS {
            return Err(self.malformed(&format!(
                "it is in neither of llama-imatrix's formats, or has more than {MAX_TENSORS} entries"
            )));
        }
        for _ in 0..entry_count {
            let name = self.next_text(&mut cursor)?;
            let calls = self.next_number(&mut cursor)?;
            let len = self.next_number(&mut cursor)?;
            let entry = Entry {
                len,
                offset: self.skip(&mut cursor, len * 4)?,
                counts: vec![calls.max(1) as f32],
            };
            self.entries.insert(name, entry);
        }
        if cursor.position < cursor.len {
            self.chunk_count = Some(self.next_number(&mut cursor)?);
            self.dataset = Some(self.next_text(&mut cursor)?);
        }
        Ok(())
    }

    /// Returns the position before the skip.
    fn skip(&self, cursor: &mut Cursor, len: u64) -> Result<u64> {
        let start = cursor.position;
        cursor.position += len;
        if cursor.position > cursor.len {
            let (needed, found) = (cursor.position, cursor.len);
            return Err(self.malformed(&format!("it needs {needed} bytes, but has {found}")));
        }
        Ok(start)
    }

    fn next_bytes(&self, cursor: &mut Cursor, len: u64) -> Result<Vec<u8>> {
        self.bytes(self.skip(cursor, len)?, len)
    }

    fn next_number(&self, cursor: &mut Cursor) -> Result<u64> {
        let bytes = self.next_bytes(cursor, 4)?;
        Ok(u32::from_le_bytes(bytes.as_chunks().0[0]).into())
    }

    fn next_text(&self, cursor: &mut Cursor) -> Result<String> {
        match self.next_number(cursor)? {
            len @ ..=MAX_TEXT_BYTES => {
                Ok(String::from_utf8_lossy(&self.next_bytes(cursor, len)?).into_owned())
            }
            len => Err(self.malformed(&format!(
                "a name of {len} bytes is past the limit of {MAX_TEXT_BYTES}"
            ))),
        }
    }

    fn bytes(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        platform::read_exact_at(&self.file, &mut bytes, offset)
            .map_err(Error::io(&self.path, "read"))?;
        Ok(bytes)
    }

    fn floats(&self, offset: u64, count: u64) -> Result<Vec<f32>> {
        let bytes = self.bytes(offset, count * 4)?;
        let words = bytes.as_chunks().0.iter();
        Ok(words.copied().map(f32::from_le_bytes).collect())
    }

    fn malformed(&self, cause: &str) -> Error {
        Error::invalid(
            self.path.display(),
            format!("not a usable importance matrix: {cause}"),
            "Download it again, or make one with `convert imatrix`.",
        )
    }
}

struct Cursor {
    position: u64,
    len: u64,
}
