//! Finds the pair of factors that gives an adapter's change to one GGUF tensor.
//!
//! The architecture's rules run on the merged tensors as usual. Following a result's rows and
//! columns back through its operations then shows which rows of the factors belong to them.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::merge::Update;
use super::values::RowsPicked;
use crate::source::{Map, ShapeError, Tensor};

/// Rows by rank and columns by rank, for a matrix or for each expert's.
pub fn factorize(tensor: &Tensor, updates: &[&Update]) -> Option<[Tensor; 2]> {
    let (count, rows, columns) = match *tensor.shape() {
        [columns] => (1, 1, columns),
        [rows, columns] => (1, rows, columns),
        [count, rows, columns] => (count, rows, columns),
        _ => return None,
    };
    let mut unseen: HashMap<_, _> = updates.iter().map(|u| (u.merged.identity(), *u)).collect();
    let all = unseen.clone();
    let mut matrices = Vec::new();
    for index in 0..count {
        let matrix = Matrix {
            tensor,
            start: index * rows * columns,
            rows,
            columns,
        };
        // A fused tensor has the factors of all its modules side by side.
        let mut pairs = Vec::new();
        for (source, own_rows) in matrix.sources() {
            if let Some(update) = all.get(&source) {
                unseen.remove(&source);
                pairs.push(matrix.pick(update, &own_rows)?);
            }
        }
        matrices.push(pairs);
    }
    let ranks = (matrices.iter()).map(|pairs| pairs.iter().map(|[one, _]| one.row_len()).sum());
    let rank: u64 = ranks.max().filter(|_| unseen.is_empty())?;
    let side = |side: usize, len: u64| -> Result<Tensor, ShapeError> {
        let joined = matrices.iter().map(|pairs| {
            let parts = Vec::from_iter(pairs.iter().map(|pair| pair[side].clone()));
            match parts.is_empty() {
                true => Tensor::zeros(vec![len, rank]),
                false => Tensor::concat(parts, 1)?.pad(1, rank),
            }
        });
        let outer = &tensor.shape()[..tensor.shape().len().saturating_sub(2)];
        Tensor::stack(&joined.collect::<Result<Vec<_>, _>>()?)?
            .reshape([outer, &[len, rank]].concat())
    };
    Some([side(0, rows).ok()?, side(1, columns).ok()?])
}

/// One matrix of a GGUF tensor.
struct Matrix<'a> {
    tensor: &'a Tensor,
    start: u64,
    rows: u64,
    columns: u64,
}

impl Matrix<'_> {
    /// The rows that begin in each source tensor.
    fn sources(&self) -> IndexMap<usize, Vec<u64>> {
        let mut sources = IndexMap::<_, Vec<_>>::new();
        for row in 0..self.rows {
            let place = self.tensor.trace(self.start + row * self.columns);
            let rows = sources.entry(place.tensor.identity()).or_default();
            rows.push(row);
        }
        sources
    }

    /// The factors for `own_rows`. `None` unless those are whole rows, or whole columns, of the
    /// updated weight, all in one order.
    fn pick(&self, update: &Update, own_rows: &[u64]) -> Option<[Tensor; 2]> {
        let Update { merged, sum, .. } = update;
        let trace = |row, column| self.tensor.trace(self.start + row * self.columns + column);
        let multiplier = trace(own_rows[0], 0).multiplier;
        let locate = |row, column| {
            let place = trace(row, column);
            let is_alike = place.tensor.is(merged) && place.multiplier == multiplier;
            let index = [
                place.position / merged.row_len(),
                place.position % merged.row_len(),
            ];
            is_alike.then_some(index.map(|index| index as u32))
        };
        let first_row = (0..self.columns).map(|column| locate(own_rows[0], column));
        let first_row: Vec<[u32; 2]> = first_row.collect::<Option<_>>()?;
        // The weight's axis that stays the same along a row.
        let fixed =
            (0..2).find(|&axis| first_row.iter().all(|at| at[axis] == first_row[0][axis]))?;
        let mut row_picks = vec![None; self.rows as usize];
        for &row in own_rows {
            let pick = locate(row, 0)?[fixed];
            // Operations move whole strides, so a few columns speak for the row.
            for column in [0, row % self.columns, self.columns - 1] {
                let mut expected = first_row[column as usize];
                expected[fixed] = pick;
                (locate(row, column)? == expected).then_some(())?;
            }
            row_picks[row as usize] = Some(pick);
        }
        let column_picks = first_row.iter().map(|at| Some(at[1 - fixed])).collect();
        let picked = |axis: usize, picks: Vec<Option<u32>>| {
            let factor = match axis {
                0 => sum.left.clone(),
                _ => sum.right.transposed(),
            };
            let shape = vec![picks.len() as u64, factor.row_len()];
            let values = RowsPicked {
                factor,
                picks,
                recent: sum.recent.clone(),
            };
            Tensor::computed(values, shape).ok()
        };
        let by_row = picked(fixed, row_picks)?.map(Map::Mul(sum.scale * multiplier));
        Some([by_row, picked(1 - fixed, column_picks)?])
    }
}
