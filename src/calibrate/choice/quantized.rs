//! A model with one tensor quantized, and what that tensor's other types would lose.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::calibrate::encoder::MatrixEncoder;
use crate::error::Result;
use crate::graph::Weights;
use crate::quant::{self, TensorType};

/// The types that a tensor may take.
pub struct TypeChoice {
    pub types: Vec<TensorType>,
    /// One of `types`, by its index.
    pub probed: usize,
}

/// A tensor in its probed type. As `Weights`, it is the model with only that tensor changed.
pub struct Quantized<'a> {
    pub name: String,
    choice: &'a TypeChoice,
    /// By their place in the stack.
    pub matrices: BTreeMap<usize, QuantizedMatrix>,
    others: &'a dyn Weights,
}

pub struct QuantizedMatrix {
    bytes: Vec<u8>,
    /// For each of the tensor's candidate types.
    losses: Vec<f64>,
}

impl<'a> Quantized<'a> {
    /// It has no matrix yet.
    pub fn new(name: &str, choice: &'a TypeChoice, others: &'a dyn Weights) -> Self {
        Self {
            name: name.into(),
            choice,
            matrices: BTreeMap::new(),
            others,
        }
    }

    /// Each type's loss over that of the probed one.
    pub fn ratios(&self) -> Vec<f64> {
        let loss = |ty: usize| -> f64 { self.matrices.values().map(|one| one.losses[ty]).sum() };
        let probed = loss(self.choice.probed);
        let ratio = |ty| if probed > 0.0 { loss(ty) / probed } else { 0.0 };
        (0..self.choice.types.len()).map(ratio).collect()
    }
}

impl TypeChoice {
    pub fn quantize(&self, encoder: &MatrixEncoder) -> Result<QuantizedMatrix> {
        let (ty, mut losses) = (self.types[self.probed], vec![0.0; self.types.len()]);
        let row_bytes = ty.bytes_for(encoder.matrix.row_len as u64) as usize;
        let bytes = Mutex::new(vec![0; encoder.matrix.row_count * row_bytes]);
        encoder.encode_as(ty, |first_row, blocks| {
            let mut bytes = bytes.lock().expect("no holder panics");
            bytes[first_row * row_bytes..][..blocks.len()].copy_from_slice(blocks);
            Ok(())
        })?;
        encoder.add_losses(&self.types, &mut losses)?;
        let bytes = bytes.into_inner().expect("no holder panics");
        Ok(QuantizedMatrix { bytes, losses })
    }
}

impl Weights for Quantized<'_> {
    fn shape(&self, name: &str) -> Option<&[u64]> {
        self.others.shape(name)
    }

    fn read(&self, name: &str, start: u64, out: &mut [f32]) -> Result<()> {
        if name != self.name {
            return self.others.read(name, start, out);
        }
        let ty = self.choice.types[self.choice.probed];
        let [start, len] = [start, out.len() as u64].map(|count| ty.bytes_for(count) as usize);
        let matrix_len = self.matrices[&0].bytes.len();
        let bytes = &self.matrices[&(start / matrix_len)].bytes;
        quant::decode(ty, &bytes[start % matrix_len..][..len], out)
            .expect("what is encoded can be decoded");
        Ok(())
    }
}
