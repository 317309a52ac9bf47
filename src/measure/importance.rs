//! Gathers an importance matrix, and lays it out as llama-imatrix does.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::chunks::{Chunks, Text};
use crate::error::{Error, Result};
use crate::gguf::{Layout, Metadata, Strings, TensorInfo, keys};
use crate::graph::{MatrixName, Pass, Slice};
use crate::matrix::Matrix;
use crate::quant::{self, TensorType};
use crate::report::Reporter;
use crate::vector::add_scaled;

/// By the name of the tensor that each entry describes.
pub struct Importance(BTreeMap<String, Entry>);

/// Has a row of sums and a count for each expert. The matrices of any other tensor share one row.
#[derive(Default)]
struct Entry {
    /// Of each column's squared inputs.
    sums: Vec<f32>,
    counts: Vec<u64>,
}

impl Importance {
    /// Reports one step for each layer of each chunk.
    pub fn gather(pass: Pass, chunks: &Chunks, reporter: &dyn Reporter) -> Result<Self> {
        let entries = Mutex::new(BTreeMap::<String, Entry>::new());
        let observe = |inputs: &Matrix, users: &[MatrixName], _| {
            let sums = inputs.column_squares::<f32>();
            let mut entries = entries.lock().expect("no holder panics");
            for user in users {
                let entry = entries.entry(user.tensor.clone()).or_default();
                entry.add(user.slice, &sums, inputs.row_count());
            }
            Ok(())
        };
        for batch in super::batches(chunks) {
            let count = (batch.len() / chunks.len) as u64;
            pass.observed_by(&observe)
                .run(batch, chunks.len, &|| reporter.advance(count))?;
        }
        let entries = entries.into_inner().expect("no holder panics");
        let overflows = |(_, entry): &(_, &Entry)| !quant::all_finite(&entry.sums);
        match entries.iter().find(overflows) {
            None => Ok(Self(entries)),
            Some((name, _)) => Err(Error::invalid(
                &pass.network.label,
                format!("the inputs of {name} are too large to sum"),
                "The weights are damaged. Download them again, or use an earlier checkpoint.",
            )),
        }
    }

    pub fn entry_count(&self) -> usize {
        self.0.len()
    }

    /// The tensors that have an expert which no token chose.
    pub fn partly_idle(&self) -> Vec<&String> {
        let entries = self.0.iter().filter(|(_, entry)| entry.counts.contains(&0));
        entries.map(|(name, _)| name).collect()
    }

    /// The whole GGUF file.
    pub fn into_file(self, texts: &[Text], chunks: &Chunks) -> Vec<u8> {
        let mut metadata = Metadata::default();
        metadata.set(keys::TYPE, "imatrix");
        metadata.set(
            "imatrix.datasets",
            Strings::from_iter(texts.iter().map(Text::file_name)),
        );
        metadata.set("imatrix.chunk_count", chunks.count() as u32);
        metadata.set("imatrix.chunk_size", chunks.len as u32);

        let (mut infos, mut tensors) = (Vec::new(), Vec::new());
        for (name, Entry { sums, counts }) in self.0 {
            let sums = Matrix {
                row_len: sums.len() / counts.len(),
                values: sums,
            };
            let counts = Matrix {
                row_len: 1,
                values: counts.iter().map(|&count| count as f32).collect(),
            };
            for (ending, matrix) in [("in_sum2", sums), ("counts", counts)] {
                let shape = [matrix.row_count() as u64, matrix.row_len as u64];
                infos.push(TensorInfo {
                    name: format!("{name}.{ending}"),
                    // ggml leaves out an outer axis of length 1.
                    shape: shape[usize::from(shape[0] == 1)..].to_vec(),
                    ty: TensorType::F32,
                    offset: 0,
                });
                tensors.push(matrix.values);
            }
        }
        let layout = Layout::new(&metadata, &mut infos);
        let mut bytes = layout.header;
        bytes.reserve_exact(layout.file_len as usize - bytes.len());
        for (info, values) in infos.iter().zip(tensors) {
            bytes.resize(info.offset as usize, 0);
            bytes.extend(values.into_iter().flat_map(f32::to_le_bytes));
        }
        bytes.resize(layout.file_len as usize, 0);
        bytes
    }
}

impl Entry {
    fn add(&mut self, slice: Slice, sums: &[f32], count: usize) {
        let start = slice.index() * sums.len();
        (self.sums).resize(self.sums.len().max(start + sums.len()), 0.0);
        add_scaled(&mut self.sums[start..], sums, 1.0);
        if !matches!(slice, Slice::Head(1..)) {
            (self.counts).resize(self.counts.len().max(slice.index() + 1), 0);
            self.counts[slice.index()] += count as u64;
        }
    }
}
