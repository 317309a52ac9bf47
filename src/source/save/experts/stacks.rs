//! One layer's experts, in a form from which every layout can be made.

use std::collections::BTreeMap;

use super::name::{Part, Projection};
use crate::source::{ShapeError, Tensor};

/// Each is experts by outputs, and a weight then by inputs.
pub struct Stacks {
    pub by_part: BTreeMap<Part, Tensor>,
    /// Whether the outputs of the gate and of the up projection alternate in a fused matrix.
    pub is_interleaved: bool,
}

impl Stacks {
    /// Fused weights are stored either way round. Their two shapes together always show which.
    pub fn put_outputs_first(&mut self) -> Result<(), ShapeError> {
        let parts = [Projection::GateUp, Projection::Down].map(|projection| Part {
            projection,
            is_bias: false,
        });
        let [Some(fused), Some(down)] = parts.map(|part| self.by_part.get(&part).cloned()) else {
            return Ok(());
        };
        match (fused.shape(), down.shape()) {
            (&[_, a, b], &[_, c, d]) if [a, b] == [2 * d, c] => {}
            (&[_, a, b], &[_, c, d]) if [a, b] == [d, 2 * c] => {
                let transposed = [fused.transposed(), down.transposed()];
                self.by_part.extend(parts.into_iter().zip(transposed));
            }
            (fused, down) => return Err(format!("{fused:?} and {down:?} are no pair of shapes")),
        }
        Ok(())
    }

    /// The part, which is fused or split if need be, with the parts that went into it.
    pub fn get(&self, part: Part) -> Result<Option<(Tensor, Vec<Part>)>, ShapeError> {
        use Projection::*;
        let like = |projection| Part { projection, ..part };
        let stored = |projection| self.by_part.get(&like(projection));
        let made = match (part.projection, [Gate, Up, GateUp].map(stored)) {
            _ if let Some(stack) = stored(part.projection) => (stack.clone(), vec![part]),
            (GateUp, [Some(gate), Some(up), _]) => {
                (self.fuse(gate, up)?, vec![like(Gate), like(Up)])
            }
            (Gate, [.., Some(fused)]) => (self.half(fused, 0)?, vec![like(GateUp)]),
            (Up, [.., Some(fused)]) => (self.half(fused, 1)?, vec![like(GateUp)]),
            _ => return Ok(None),
        };
        Ok(Some(made))
    }

    /// Where an axis of two goes, which chooses between the gate and the up projection.
    fn pair_axis(&self) -> usize {
        if self.is_interleaved { 2 } else { 1 }
    }

    fn fuse(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor, ShapeError> {
        let axis = self.pair_axis();
        let lifted = [gate, up].map(|stack| {
            let (outer, inner) = stack.shape().split_at(axis);
            stack.reshape([outer, &[1], inner].concat())
        });
        let mut shape = gate.shape().to_vec();
        shape[1] *= 2;
        Tensor::concat(lifted.into_iter().collect::<Result<_, _>>()?, axis)?.reshape(shape)
    }

    fn half(&self, fused: &Tensor, index: u64) -> Result<Tensor, ShapeError> {
        let (axis, mut shape) = (self.pair_axis(), fused.shape().to_vec());
        shape[1] /= 2;
        let paired = fused.reshape([&shape[..axis], &[2], &shape[axis..]].concat())?;
        paired.slice(axis, index, index + 1)?.reshape(shape)
    }
}
