//! Finds the matrix of one expert's projection in a base model, whichever layout that has.

use super::names::Names;
use super::sum::matrices;
use crate::source::{Checkpoint, ShapeError, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Projection {
    Gate,
    Up,
    /// The two in one matrix.
    GateUp,
    Down,
}

/// Each projection's name in transformers 5, then in Mixtral's and in mlx-lm's ungated experts.
const SPELLINGS: [(Projection, &[&str]); 4] = [
    (Projection::Gate, &["gate_proj", "w1"]),
    (Projection::Up, &["up_proj", "w3", "fc1"]),
    (Projection::GateUp, &["gate_up_proj"]),
    (Projection::Down, &["down_proj", "w2", "fc2"]),
];

impl Projection {
    pub fn named(name: &str) -> Option<Self> {
        let found = SPELLINGS.iter().find(|(_, names)| names.contains(&name));
        found.map(|&(projection, _)| projection)
    }

    pub fn spellings(self) -> &'static [&'static str] {
        SPELLINGS[self as usize].1
    }
}

/// The experts of one layer.
pub struct ExpertWeights<'a> {
    checkpoint: &'a Checkpoint<'a>,
    names: &'a Names<'a>,
    /// Such as `model.layers.0.mlp.experts`.
    module: &'a str,
    pub count: u64,
    pub hidden_size: u64,
    /// Whether the stacks hold each matrix as inputs by outputs.
    pub is_transposed: bool,
}

/// Factors in the layout of the weight that they belong to.
pub struct Placed {
    pub weight: String,
    pub matrix: u64,
    pub left: Tensor,
    pub right: Tensor,
}

impl<'a> ExpertWeights<'a> {
    pub fn find(checkpoint: &'a Checkpoint, names: &'a Names, module: &'a str) -> Option<Self> {
        let mut experts = Self {
            checkpoint,
            names,
            module,
            count: 0,
            hidden_size: 0,
            is_transposed: false,
        };
        if let Some((_, [count, rows, columns])) = experts.stack(Projection::Down) {
            // One shape may be square, but the two together fit only one way round.
            let gate_up = experts.stack(Projection::GateUp).map(|(_, shape)| shape);
            experts.is_transposed = gate_up == Some([count, columns, 2 * rows]);
            experts.hidden_size = if experts.is_transposed { columns } else { rows };
            experts.count = count;
        } else {
            experts.hidden_size = experts.single(Projection::Down, 0)?.1[1];
            let present = |&expert: &u64| experts.single(Projection::Down, expert).is_some();
            experts.count = (0..).take_while(present).count() as u64;
        }
        Some(experts)
    }

    pub fn architecture(&self) -> &str {
        self.names.architecture
    }

    pub fn has_gate(&self) -> bool {
        (self
            .stack(Projection::GateUp)
            .or(self.single(Projection::Gate, 0)))
        .is_some()
    }

    fn weight(&self, name: &str) -> Option<(&'a String, [u64; 3])> {
        let actual = self.names.actual(name)?;
        Some((actual, matrices(&self.checkpoint.tensor(actual).ok()?)))
    }

    fn single(&self, projection: Projection, expert: u64) -> Option<(&'a String, [u64; 3])> {
        let mut spellings = projection.spellings().iter();
        spellings.find_map(|name| self.weight(&format!("{}.{expert}.{name}.weight", self.module)))
    }

    fn stack(&self, projection: Projection) -> Option<(&'a String, [u64; 3])> {
        let in_granite = || {
            let name = match projection {
                Projection::GateUp => "input_linear",
                Projection::Down => "output_linear",
                _ => return None,
            };
            let parent = self.module.trim_end_matches(".experts");
            self.weight(&format!("{parent}.{name}.weight"))
        };
        let usual = format!("{}.{}", self.module, projection.spellings()[0]);
        self.weight(&usual).or_else(in_granite)
    }

    /// Where `left * right`, which is outputs by inputs, goes. The error is a lower-case clause.
    pub fn place(
        &self,
        projection: Projection,
        expert: u64,
        left: Tensor,
        right: Tensor,
    ) -> Result<Vec<Placed>, ShapeError> {
        let single = self.single(projection, expert).map(|found| (found, 0));
        let stacked = || self.stack(projection).map(|found| (found, expert));
        let Some(((weight, [count, rows, columns]), matrix)) = single.or_else(stacked) else {
            return self.regroup(projection, expert, left, right);
        };
        let (left, right) = match self.is_transposed {
            true => (right.transposed(), left.transposed()),
            false => (left, right),
        };
        let product = [matrices(&left)[1], right.row_len()];
        if matrix >= count || product != [rows, columns] {
            return Err(format!(
                "its factors give a {product:?} matrix for expert {expert}, but {weight} holds \
                 {count} of the shape {:?}",
                [rows, columns]
            ));
        }
        Ok(vec![Placed {
            weight: weight.clone(),
            matrix,
            left,
            right,
        }])
    }

    /// For an adapter that fuses gate and up where the base model does not, or the reverse.
    fn regroup(
        &self,
        projection: Projection,
        expert: u64,
        left: Tensor,
        right: Tensor,
    ) -> Result<Vec<Placed>, ShapeError> {
        let [_, rows, rank] = matrices(&left);
        // gpt-oss alternates the rows of gate and up. The others put all of gate's first.
        let runs = |rows: u64| match self.names.architecture {
            "gpt-oss" => rows,
            _ => 1,
        };
        match projection {
            Projection::GateUp => {
                let runs = runs(rows / 2).max(1);
                let halves = left.reshape(vec![runs, 2, left.len() / 2 / runs])?;
                let mut placed = Vec::new();
                for (index, part) in (0..).zip([Projection::Gate, Projection::Up]) {
                    let half =
                        (halves.slice(1, index, index + 1)?).reshape(vec![rows / 2, rank])?;
                    placed.extend(self.place(part, expert, half, right.clone())?);
                }
                Ok(placed)
            }
            Projection::Gate | Projection::Up if self.stack(Projection::GateUp).is_some() => {
                let own = left.reshape(vec![runs(rows), left.len() / runs(rows)])?;
                let mut halves = vec![own.zeroed(), own.zeroed()];
                halves[usize::from(projection == Projection::Up)] = own;
                let both = Tensor::concat(halves, 1)?.reshape(vec![2 * rows, rank])?;
                self.place(Projection::GateUp, expert, both, right)
            }
            _ => Err(format!(
                "there is no {} for expert {expert}",
                projection.spellings()[0]
            )),
        }
    }
}
