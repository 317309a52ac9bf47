//! Takes the quantized model through a layer as far as the first matrices that are not quantized yet.
//!
//! Those can be quantized only when every batch has reached them. So a batch is interrupted there,
//! and starts the layer again in the next stage, with its earlier products taken from a tape.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use super::store::{Store, Stored};
use super::targets::{TargetKind, Targets};
use crate::error::{Error, Result};
use crate::graph::{Interceptor, MatrixName, Pass, Product};
use crate::matrix::Matrix;

/// One batch's products: by tensor and first row, and then in the order of their use.
pub type Tape = Mutex<HashMap<(String, usize), Vec<Arc<Stored>>>>;

/// The inputs that the batches have brought to the matrices which are next.
pub struct Stage<'a> {
    pub store: Store<'a>,
    pub targets: &'a Targets<'a>,
    /// By the matrices' place in their stack.
    pub waiting: Mutex<BTreeMap<usize, Waiting>>,
}

/// Matrices that share their inputs.
pub struct Waiting {
    pub users: Vec<MatrixName>,
    /// One for each batch.
    pub samples: Vec<Sample>,
}

pub struct Sample {
    pub inputs: Stored,
    /// For a `TargetKind::Sum`, the sum without the matrix's product.
    pub rest_of_sum: Option<Stored>,
}

/// One batch on its way through one stage.
pub struct Visit<'a> {
    stage: &'a Stage<'a>,
    tape: &'a Tape,
    tape_store: &'a Store<'a>,
    threads: NonZeroUsize,
    /// How many of each entry's products have been used.
    used: Mutex<HashMap<(String, usize), usize>>,
    /// The inputs of a matrix whose product is being left out of a sum.
    before_sum: Mutex<Option<(Vec<MatrixName>, Stored)>>,
}

impl<'a> Visit<'a> {
    pub fn new(
        stage: &'a Stage,
        tape: &'a Tape,
        tape_store: &'a Store,
        threads: NonZeroUsize,
    ) -> Self {
        Self {
            stage,
            tape,
            tape_store,
            threads,
            used: Mutex::default(),
            before_sum: Mutex::default(),
        }
    }

    /// `run` takes the batch through the layer, or until it is interrupted.
    pub fn run(
        &self,
        pass: Pass,
        is_waiting: &(dyn Fn(&str) -> bool + Sync),
        run: impl FnOnce(Pass) -> Result<()>,
    ) -> Result<()> {
        let observe = |inputs: &Matrix, users: &[MatrixName], threads| {
            if !users.iter().any(|name| is_waiting(&name.tensor)) {
                return Ok(());
            }
            let inputs = self.stage.store.put(inputs, threads)?;
            let target = self.stage.targets.by_tensor.get(&users[0].tensor);
            if !matches!(target.map(|it| it.kind), Some(TargetKind::Sum { .. })) {
                return self.interrupt(users, inputs, None);
            }
            *self.before_sum.lock().expect("no holder panics") = Some((users.into(), inputs));
            Ok(())
        };
        match run(pass.observed_by(&observe).intercepted_by(self)) {
            Err(Error::Interrupted) => Ok(()),
            outcome => outcome,
        }
    }

    fn interrupt(
        &self,
        users: &[MatrixName],
        inputs: Stored,
        rest_of_sum: Option<Stored>,
    ) -> Result<()> {
        let mut all = self.stage.waiting.lock().expect("no holder panics");
        let waiting = all
            .entry(users[0].slice.index())
            .or_insert_with(|| Waiting {
                users: users.into(),
                samples: Vec::new(),
            });
        waiting.samples.push(Sample {
            inputs,
            rest_of_sum,
        });
        Err(Error::Interrupted)
    }
}

impl Interceptor for Visit<'_> {
    fn product(&self, product: &Product, compute: &dyn Fn() -> Result<Matrix>) -> Result<Matrix> {
        if self.before_sum.lock().expect("no holder panics").is_some() {
            return Ok(Matrix::zeros(product.token_count, product.rows.len()));
        }
        let key = (product.tensor.clone(), product.rows.start);
        let turn = {
            let mut used = self.used.lock().expect("no holder panics");
            *used
                .entry(key.clone())
                .and_modify(|count| *count += 1)
                .or_default()
        };
        let tape = || self.tape.lock().expect("no holder panics");
        let taped = (tape().get(&key)).and_then(|products| products.get(turn).cloned());
        if let Some(stored) = taped {
            return self.tape_store.get(&stored, self.threads);
        }
        // Every replay must see the same values, or a router would choose other tokens than are taped.
        let stored = Arc::new(self.tape_store.put(&compute()?, self.threads)?);
        tape().entry(key).or_default().push(stored.clone());
        self.tape_store.get(&stored, self.threads)
    }

    fn addition(&self, _: &Matrix, sum: &Matrix) -> Result<()> {
        let Some((users, inputs)) = self.before_sum.lock().expect("no holder panics").take() else {
            return Ok(());
        };
        self.interrupt(
            &users,
            inputs,
            Some(self.stage.store.put(sum, self.threads)?),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::store::Room;
    use super::*;

    #[test]
    fn a_replay_gives_the_very_products_that_the_first_visit_got() {
        let folder = tempfile::tempdir().unwrap();
        let room = Room {
            free_bytes: usize::MAX.into(),
            folder: folder.path(),
        };
        let store = || Store::new(&room).unwrap();
        let targets = Targets {
            store: store(),
            by_tensor: HashMap::new(),
        };
        let stage = Stage {
            store: store(),
            targets: &targets,
            waiting: Mutex::default(),
        };
        let (tape, tape_store) = (Tape::default(), store());
        let product = Product {
            tensor: "blk.0.ffn_gate_inp.weight".into(),
            rows: 0..8,
            token_count: 3,
        };
        let visit = |seeds: [u64; 2]| {
            let visit = Visit::new(&stage, &tape, &tape_store, NonZeroUsize::MIN);
            seeds.map(|seed| {
                let compute = || Ok(Matrix::noise(&mut fastrand::Rng::with_seed(seed), 3, 8));
                visit.product(&product, &compute).unwrap().values
            })
        };
        let first = visit([1, 2]);
        assert_ne!(first[0], first[1]);
        assert_eq!(visit([3, 4]), first);
    }
}
