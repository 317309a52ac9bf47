//! Parts that are stored with the outputs along their rows, read as [outputs, inputs or groups].

use half::{bf16, f16};
use safetensors::Dtype;

use super::codes::{First, Table, decode};
use crate::error::Result;
use crate::source::checkpoint::entry::Entry;
use crate::source::tensor::{
    Computed, Reader, ShapeError, Stored, Tensor, Word, WordMatrix, by_rows,
};

/// So reading costs one call for every 256 weights or fewer, and a band takes as much memory as
/// 256 packed rows. A multiple of 32, so that no field straddles two bands.
const OUTPUTS_IN_A_BAND: u64 = 256;

/// Where each of eight outputs lies in a word of AWQ.
const INTERLEAVED: [u64; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// The matrix has `words` words in each of its `rows` stored rows.
fn matrix(entry: &Entry, [rows, words]: [u64; 2], bits: u64) -> Result<WordMatrix, ShapeError> {
    Ok(WordMatrix {
        stored: entry.bytes()?,
        rows: rows as usize,
        columns: words,
        band_width: OUTPUTS_IN_A_BAND * bits / 32,
    })
}

/// Each output has a column of words, and its codes run down it.
#[derive(Debug)]
struct Down {
    matrix: WordMatrix,
    bits: usize,
    table: Table,
}

/// `bits` divides the bits of a column.
pub fn down(entry: &Entry, shape: [u64; 2], bits: u64) -> Result<Tensor, ShapeError> {
    let down = Down {
        matrix: matrix(entry, shape, 32)?,
        bits: bits as usize,
        table: std::array::from_fn(|code| code as f32),
    };
    Tensor::computed(down, vec![shape[1], shape[0] * 32 / bits])
}

impl Computed for Down {
    fn origin(&self) -> Option<&Stored> {
        Some(&self.matrix.stored)
    }

    fn read(&self, reader: &mut Reader, start: u64, out: &mut [f32]) -> Result<()> {
        let (bits, row_len) = (self.bits, self.matrix.rows * 32 / self.bits);
        by_rows(row_len as u64, start, out, |output, first, out| {
            let bytes = reader.columns_from(&self.matrix, output)?.as_flattened();
            decode(bytes, first * bits, bits, First::Low, &self.table, out);
            Ok(())
        })
    }
}

/// What a stored row holds for each output.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    Code {
        bits: u64,
    },
    /// One less than the number, which wraps around.
    CodeLessOne {
        bits: u64,
    },
    /// Four bits, in AWQ's order.
    Interleaved,
    F16,
    BF16,
    F32,
}

impl Field {
    fn bits(self) -> u64 {
        match self {
            Self::Code { bits } | Self::CodeLessOne { bits } => bits,
            Self::Interleaved => 4,
            Self::F16 | Self::BF16 => 16,
            Self::F32 => 32,
        }
    }
}

/// The fields of the outputs run along each stored row.
#[derive(Debug)]
struct Across {
    matrix: WordMatrix,
    field: Field,
}

/// `shape` is in words, and the bits of a field divide those of a row.
pub fn across(entry: &Entry, shape: [u64; 2], field: Field) -> Result<Tensor, ShapeError> {
    let matrix = matrix(entry, shape, field.bits())?;
    let shape = vec![shape[1] * 32 / field.bits(), shape[0]];
    Tensor::computed(Across { matrix, field }, shape)
}

/// A matrix of floats.
pub fn floats(entry: &Entry) -> Result<Tensor, ShapeError> {
    let (field, shape) = match (entry.dtype, &*entry.shape) {
        (Dtype::F32, &[rows, len]) => (Field::F32, [rows, len]),
        (Dtype::F16, &[rows, len]) if len % 2 == 0 => (Field::F16, [rows, len / 2]),
        (Dtype::BF16, &[rows, len]) if len % 2 == 0 => (Field::BF16, [rows, len / 2]),
        _ => return entry.floats()?.permute(&[1, 0]),
    };
    match entry.strides {
        None => across(entry, shape, field),
        Some(_) => entry.floats()?.permute(&[1, 0]),
    }
}

impl Computed for Across {
    fn origin(&self) -> Option<&Stored> {
        Some(&self.matrix.stored)
    }

    fn read(&self, reader: &mut Reader, start: u64, out: &mut [f32]) -> Result<()> {
        let (rows, bits) = (self.matrix.rows, self.field.bits());
        let mask = u32::MAX >> (32 - bits);
        by_rows(rows as u64, start, out, |output, first, out| {
            let place = match self.field {
                Field::Interleaved => output / 8 * 8 + INTERLEAVED[output as usize % 8],
                _ => output,
            };
            let (column, shift) = (place * bits / 32, place * bits % 32);
            let low = &reader.columns_from(&self.matrix, column)?[first..];
            // A field of three bits may end in the next word.
            let high = if shift + bits > 32 { &low[rows..] } else { low };
            let wide = |word: &Word| u64::from(u32::from_le_bytes(*word));
            let fields = (low.iter().zip(high))
                .map(|(low, high)| ((wide(high) << 32 | wide(low)) >> shift) as u32 & mask);
            let pairs = out.iter_mut().zip(fields);
            match self.field {
                Field::Code { .. } | Field::Interleaved => {
                    pairs.for_each(|(out, code)| *out = code.cast_signed() as f32);
                }
                Field::CodeLessOne { .. } => {
                    pairs.for_each(|(out, code)| *out = ((code + 1) & mask) as f32);
                }
                Field::F16 => pairs.for_each(|(out, v)| *out = f16::from_bits(v as u16).into()),
                Field::BF16 => pairs.for_each(|(out, v)| *out = bf16::from_bits(v as u16).into()),
                Field::F32 => pairs.for_each(|(out, v)| *out = f32::from_bits(v)),
            }
            Ok(())
        })
    }
}
