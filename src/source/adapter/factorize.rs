//! Finds the pair of factors that gives an adapter's change to one GGUF tensor.
//!
//! The architecture's rules run on the merged tensors as usual. Following a result's rows and
//! columns back through its operations then shows which rows of the factors belong to them.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::changes::Update;
use super::sum::{Term, matrices};
use super::values::RowsPicked;
use crate::source::{Map, ShapeError, Tensor};

/// Rows by rank and columns by rank, for a matrix or for each expert's.
pub fn factorize(tensor: &Tensor, updates: &[&Update]) -> Option<[Tensor; 2]> {
    let [count, rows, columns] = matrices(tensor);
    let mut unseen: HashMap<_, _> = updates.iter().map(|u| (u.merged.identity(), *u)).collect();
    let all = unseen.clone();
    let mut by_matrix = Vec::new();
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
                pairs.extend(matrix.pick(update, &own_rows)?);
            }
        }
        by_matrix.push(pairs);
    }
    let ranks = (by_matrix.iter()).map(|pairs| pairs.iter().map(|[one, _]| one.row_len()).sum());
    let rank: u64 = ranks.max().filter(|_| unseen.is_empty())?;
    let side = |side: usize, len: u64| -> Result<Tensor, ShapeError> {
        let joined = by_matrix.iter().map(|pairs| {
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

    /// The factors for `own_rows`, a pair for each term of the update. `None` unless those are
    /// whole rows, or whole columns, of one matrix of the updated weight, all in one order.
    fn pick(&self, update: &Update, own_rows: &[u64]) -> Option<Vec<[Tensor; 2]>> {
        let Update { merged, sum, .. } = update;
        let [_, rows, row_len] = matrices(merged);
        let trace = |row, column| self.tensor.trace(self.start + row * self.columns + column);
        let first = trace(own_rows[0], 0);
        let (multiplier, matrix) = (first.multiplier, first.position / (rows * row_len));
        let locate = |row, column| {
            let place = trace(row, column);
            let (row, column) = (place.position / row_len, place.position % row_len);
            let is_alike =
                place.tensor.is(merged) && place.multiplier == multiplier && row / rows == matrix;
            let index = [row % rows, column];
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
        let column_picks = Vec::from_iter(first_row.iter().map(|at| Some(at[1 - fixed])));
        let picked = |term: &Term, axis: usize, picks: &[Option<u32>]| {
            let factor = match axis {
                0 => term.left.clone(),
                _ => term.right.transposed(),
            };
            // Thousands of experts should not each hold a list that says nothing.
            if let Some(start) = picks[0]
                && picks
                    .iter()
                    .copied()
                    .eq((start..).map(Some).take(picks.len()))
            {
                let end = u64::from(start) + picks.len() as u64;
                return term
                    .recent
                    .read_whole(&factor)
                    .slice(0, start.into(), end)
                    .ok();
            }
            let shape = vec![picks.len() as u64, factor.row_len()];
            let values = RowsPicked {
                factor,
                picks: picks.to_vec(),
                recent: term.recent.clone(),
            };
            Tensor::computed(values, shape).ok()
        };
        let pairs = sum.terms[matrix as usize].iter().map(|term| {
            let by_row = picked(term, fixed, &row_picks)?.map(Map::Mul(term.scale * multiplier));
            Some([by_row, picked(term, 1 - fixed, &column_picks)?])
        });
        pairs.collect()
    }
}
