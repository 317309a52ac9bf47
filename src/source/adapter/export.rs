//! Turns a merge back into factors, under GGUF's names and in GGUF's layout.
//!
//! The architecture's rules run on the merged tensors as usual. Following a result's rows and
//! columns back through its operations then shows which rows of the factors belong to them.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::merge::{Changes, Update, transposed};
use super::values::RowsPicked;
use crate::error::{Error, Problems, Result, abridged};
use crate::report::Reporter;
use crate::source::{Map, Reader, ShapeError, Storage, Tensor};

const MERGE_INSTEAD: &str = "Leave out --lora-only, to merge the adapter into the model.";
const EMBEDDING: &str = "token_embd.weight";
/// The tensors that llama.cpp applies an adapter to. It loads factors for others, and ignores them.
const ADAPTABLE: &str = "token_embd output attn_q attn_k attn_v attn_qkv attn_output attn_o \
    attn_gate cross_attn_q cross_attn_k cross_attn_v cross_attn_o ffn_gate ffn_up ffn_down \
    ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps ffn_gate_shexp ffn_up_shexp \
    ffn_down_shexp ffn_gate_inp_shexp ssm_in ssm_out ssm_x ssm_dt ssm_ba ssm_alpha ssm_beta \
    in_proj out_proj";
/// Those among them that it ignores in one architecture.
const UNADAPTABLE: &[(&str, &str)] = &[("deepseek2", "output attn_q attn_k attn_v")];
const BATCH_LEN: u64 = 1 << 16;

impl Changes {
    /// `NAME.lora_a` and `NAME.lora_b` for each of `tensors` that the adapter changes. Their
    /// product is the whole change, scale included.
    pub fn factors(
        &self,
        architecture: &str,
        tensors: &IndexMap<String, Tensor>,
        storage: &dyn Storage,
        reporter: &dyn Reporter,
    ) -> Result<IndexMap<String, Tensor>> {
        self.refuse_other_changes(storage)?;
        let updates = self.updates.iter();
        let updates: HashMap<_, _> = updates.map(|u| (u.merged.identity(), u)).collect();
        let mut unused = updates.clone();
        let (mut factors, mut ignored, mut scrambled) = (IndexMap::new(), Vec::new(), Vec::new());
        for (name, tensor) in tensors {
            let leaves = tensor.leaves().into_iter().map(Tensor::identity);
            let used = Vec::from_iter(leaves.filter_map(|leaf| updates.get(&leaf).copied()));
            if used.is_empty() {
                continue;
            }
            for update in &used {
                unused.remove(&update.merged.identity());
            }
            if !is_adaptable(architecture, name) {
                ignored.push(name);
                continue;
            }
            let Some([by_row, by_column]) = factorize(tensor, &used) else {
                scrambled.push(name);
                continue;
            };
            let (a, b) = match name.as_str() {
                // The runtime looks up a token's row in `lora_a`.
                EMBEDDING => (by_row, by_column),
                _ => (swap_last_axes(&by_column), by_row),
            };
            factors.insert(format!("{name}.lora_a"), a);
            factors.insert(format!("{name}.lora_b"), b);
        }
        let mut problems = Problems::default();
        for (cause, names) in [
            ("llama.cpp applies no adapter to", ignored),
            ("no pair of factors gives the change to", scrambled),
        ] {
            if !names.is_empty() {
                problems.push(self.refusal(format!("{cause} {}", abridged(names))));
            }
        }
        problems.into_result()?;
        if factors.is_empty() {
            return Err(self.refusal("it has no factors for the model's GGUF tensors".into()));
        }
        if !unused.is_empty() {
            let updates = self.updates.iter();
            let unused = updates.filter(|update| unused.contains_key(&update.merged.identity()));
            reporter.note(&format!(
                "the model's GGUF has no {}, so their factors are left out",
                abridged(unused.map(|update| &update.module))
            ));
        }
        Ok(factors)
    }

    fn refuse_other_changes(&self, storage: &dyn Storage) -> Result<()> {
        let mut kinds = self.beyond_factors.clone();
        for (name, saved, base) in &self.replaced {
            // peft saves an embedding that has factors, though training left it as it was.
            if !are_equal(saved, base, storage)? {
                let kind = "whole weights (modules_to_save, bias or a resized vocabulary)";
                kinds.entry(kind).or_default().push(name.clone());
            }
        }
        let mut problems = Problems::default();
        for (kind, names) in kinds {
            let cause = format!("a GGUF adapter cannot hold {kind}: {}", abridged(names));
            problems.push(self.refusal(cause));
        }
        problems.into_result()
    }

    fn refusal(&self, cause: String) -> Error {
        Error::invalid(&self.label, cause, MERGE_INSTEAD)
    }
}

fn is_adaptable(architecture: &str, name: &str) -> bool {
    let lists = |kinds: &str| {
        let kind = name.strip_suffix(".weight").unwrap_or_default();
        (kinds.split(' ')).any(|listed| kind.rsplit('.').next() == Some(listed))
    };
    lists(ADAPTABLE)
        && !name.starts_with("cls.")
        && !(UNADAPTABLE.iter()).any(|&(of, kinds)| of == architecture && lists(kinds))
}

fn are_equal(one: &Tensor, other: &Tensor, storage: &dyn Storage) -> Result<bool> {
    if one.shape() != other.shape() {
        return Ok(false);
    }
    let mut reader = Reader::new(storage);
    for start in (0..one.len()).step_by(BATCH_LEN as usize) {
        let mut read = |tensor| {
            let mut values = vec![0.0; BATCH_LEN.min(one.len() - start) as usize];
            reader.read(tensor, start, &mut values).map(|()| values)
        };
        if read(one)? != read(other)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Rows by rank and columns by rank, for a matrix or for each expert's.
fn factorize(tensor: &Tensor, updates: &[&Update]) -> Option<[Tensor; 2]> {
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
        let sources = matrix.sources();
        let mut pairs = Vec::new();
        for (source, own_rows) in sources {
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

fn swap_last_axes(tensor: &Tensor) -> Tensor {
    match tensor.shape().len() {
        2 => transposed(tensor),
        _ => tensor.permute(&[0, 2, 1]).expect("it has three axes"),
    }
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
                _ => transposed(&sum.right),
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
