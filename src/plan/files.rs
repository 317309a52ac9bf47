//! Divides one output among files, and lays each of them out.

use std::num::{NonZeroU64, NonZeroUsize};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::gguf::{DEFAULT_ALIGNMENT, Layout, Metadata, TensorInfo, split};
use crate::model::Model;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Splitting {
    #[default]
    None,
    /// A part ends at whichever limit it meets first.
    Limited {
        /// Of tensor data, as llama-gguf-split counts. A larger tensor gets a part of its own.
        bytes: Option<NonZeroU64>,
        tensors: Option<NonZeroUsize>,
        /// The first part has the keys alone.
        empty_first: bool,
    },
    /// As the input is split.
    Keep,
}

pub struct OutputFile {
    pub path: PathBuf,
    pub layout: Layout,
    pub tensors: Vec<TensorInfo>,
    /// Which of the model's tensors those are.
    pub range: Range<usize>,
}

pub fn lay_out(
    model: &Model,
    metadata: &Metadata,
    tensors: &[TensorInfo],
    path: &Path,
    splitting: Splitting,
) -> Result<Vec<OutputFile>> {
    let ranges = divide(model, tensors, splitting);
    let count = ranges.len();
    if count > split::MAX_PARTS {
        let cause = format!("{count} parts are past the limit of {}", split::MAX_PARTS);
        return Err(Error::invalid(
            path.display(),
            cause,
            "Make the parts larger.",
        ));
    }
    let file = |(index, range): (usize, Range<usize>)| {
        let mut keys = if index == 0 {
            metadata.clone()
        } else {
            Metadata::default()
        };
        if count > 1 {
            split::mark(&mut keys, index, count, tensors.len());
        }
        let mut tensors = tensors[range.clone()].to_vec();
        OutputFile {
            // llama-quantize numbers even the only part that it keeps.
            path: match count > 1 || splitting == Splitting::Keep {
                true => split::part_path(path, index, count),
                false => path.into(),
            },
            layout: Layout::new(&keys, &mut tensors),
            tensors,
            range,
        }
    };
    Ok(ranges.into_iter().enumerate().map(file).collect())
}

fn divide(model: &Model, tensors: &[TensorInfo], splitting: Splitting) -> Vec<Range<usize>> {
    let input_part = |index: usize| model.tensors[index].data.origin().map_or(0, |s| s.file);
    let (mut ranges, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (index, tensor) in tensors.iter().enumerate() {
        let size = tensor.byte_len().next_multiple_of(DEFAULT_ALIGNMENT);
        let begins_part = match splitting {
            Splitting::None => false,
            Splitting::Limited { empty_first, .. } if index == 0 => empty_first,
            Splitting::Limited {
                bytes: most_bytes,
                tensors: most_tensors,
                ..
            } => {
                most_bytes.is_some_and(|most| bytes + size > most.get())
                    || most_tensors.is_some_and(|most| index - start == most.get())
            }
            Splitting::Keep => input_part(index) > ranges.len(),
        };
        if begins_part {
            ranges.push(start..index);
            (start, bytes) = (index, 0);
        }
        bytes += size;
    }
    ranges.push(start..tensors.len());
    ranges
}
