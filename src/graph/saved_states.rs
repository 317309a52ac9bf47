//! States as bytes, which only the same build on the same machine has to read.

use std::io::{self, Read, Write};

use bytemuck::Pod;

use super::states::{Batch, States};
use crate::matrix::Matrix;

impl States {
    pub fn save(&self, out: &mut impl Write) -> io::Result<()> {
        let batch = &self.batch;
        let has_decoder = usize::from(self.decoder.is_some());
        let counts = [batch.sequence_len, batch.kept.len(), has_decoder];
        out.write_all(bytemuck::bytes_of(&counts))?;
        save_list(&batch.tokens, out)?;
        save_matrix(&self.hidden, out)?;
        for (name, rows) in &batch.kept {
            save_list(name.as_bytes(), out)?;
            save_matrix(rows, out)?;
        }
        self.decoder.iter().try_for_each(|states| states.save(out))
    }

    /// Reads what one call of `save` wrote.
    pub fn load(input: &mut impl Read) -> io::Result<Self> {
        let [sequence_len, kept_count, has_decoder] = load_counts(input)?;
        let mut batch = Batch {
            tokens: load_list(input)?,
            sequence_len,
            ..Batch::default()
        };
        let hidden = load_matrix(input)?;
        for _ in 0..kept_count {
            let name = String::from_utf8(load_list(input)?).map_err(io::Error::other)?;
            batch.kept.insert(name, load_matrix(input)?);
        }
        let decoder = (has_decoder == 1).then(|| Self::load(input).map(Box::new));
        Ok(Self {
            hidden,
            batch,
            decoder: decoder.transpose()?,
        })
    }
}

fn save_matrix(matrix: &Matrix, out: &mut impl Write) -> io::Result<()> {
    out.write_all(&matrix.row_len.to_ne_bytes())?;
    save_list(&matrix.values, out)
}

fn load_matrix(input: &mut impl Read) -> io::Result<Matrix> {
    let ([row_len], values) = (load_counts(input)?, load_list(input)?);
    Ok(Matrix { row_len, values })
}

fn save_list<T: Pod>(items: &[T], out: &mut impl Write) -> io::Result<()> {
    out.write_all(&items.len().to_ne_bytes())?;
    out.write_all(bytemuck::cast_slice(items))
}

fn load_list<T: Pod>(input: &mut impl Read) -> io::Result<Vec<T>> {
    let [len] = load_counts(input)?;
    let mut items = bytemuck::zeroed_vec(len);
    input.read_exact(bytemuck::cast_slice_mut(&mut items))?;
    Ok(items)
}

fn load_counts<const N: usize>(input: &mut impl Read) -> io::Result<[usize; N]> {
    let mut counts = [0; N];
    input.read_exact(bytemuck::cast_slice_mut(&mut counts))?;
    Ok(counts)
}
