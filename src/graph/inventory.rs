//! Runs a graph on no tokens, to learn what it uses.
//!
//! Every block checks the shapes of its tensors even then. So this finds a missing, misshapen or
//! unknown tensor before any work starts, and no list of tensors has to be kept beside the graphs.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use super::blocks::LayerCache;
use super::names::{EMBEDDING, HEAD, MatrixName, Slice, layer_of};
use super::network::Network;
use super::pass::Pass;
use super::refusals::unsupported;
use super::weights::{StoredWeights, Weights};
use crate::error::{Result, abridged};
use crate::matrix::Matrix;

#[derive(Default)]
pub struct Inventory {
    /// Of the layers, in the order in which they are used.
    pub matrices: Vec<MatrixSize>,
    /// The values that the KV cache grows by with each token.
    pub cached_len: usize,
    /// The most values that a token carries from one layer to the next.
    pub state_len: usize,
}

/// The size of a layer's matrix, or of each one in a stack.
pub struct MatrixSize {
    pub rows: f64,
    pub columns: f64,
    pub count: f64,
    /// How many of them one token goes through.
    pub used: f64,
    /// Whether it multiplies the same inputs as the matrix before it.
    pub shares_inputs: bool,
}

/// Remembers which tensors were asked for, and gives ones in place of their values.
struct Tracer<'a> {
    weights: &'a StoredWeights<'a>,
    asked: Mutex<HashSet<String>>,
}

impl Inventory {
    pub fn take(network: &Network, weights: &StoredWeights, draft_layers: usize) -> Result<Self> {
        let tracer = Tracer {
            weights,
            asked: Mutex::new([EMBEDDING, HEAD].map(String::from).into()),
        };
        let matrices = Mutex::new(Vec::new());
        let observe = |_: &Matrix, users: &[MatrixName], _| {
            let sizes = (users.iter().enumerate())
                .filter(|(_, name)| name.slice.index() == 0)
                .map(|(place, name)| MatrixSize::of(name, place > 0, network, weights));
            matrices.lock().expect("no holder panics").extend(sizes);
            Ok(())
        };
        let pass = Pass::new(network, &tracer, NonZeroUsize::MIN);
        let (mut states, mut cached_len, mut state_len) = (pass.embed(&[], 2)?, 0, 0);
        for layer in 0..network.layer_count {
            let mut cache = LayerCache::default();
            (pass.observed_by(&observe)).cached_layer(layer, &mut states, Some(&mut cache))?;
            cached_len += cache.attention.keys.row_len + cache.attention.values.row_len;
            cached_len += cache.sparse.row_len;
            state_len = state_len.max(states.values_per_token());
        }
        let finished = pass.finish(&states.hidden)?;
        if network.graph.is_decoder {
            pass.logits(&finished)?;
        }
        if let Some(classify) = network.graph.classify {
            classify(&pass.outside_layers(), &finished)?;
        }
        pass.outside_layers().dense_modules(finished)?;

        let asked = tracer.asked.lock().expect("no holder panics");
        let drafts = network.layer_count..network.layer_count + draft_layers;
        let is_draft = |name: &str| layer_of(name).is_some_and(|layer| drafts.contains(&layer));
        let names = weights.tensors.keys();
        let unknown =
            Vec::from_iter(names.filter(|name| !asked.contains(*name) && !is_draft(name)));
        if !unknown.is_empty() {
            let what = format!("the tensors {}", abridged(unknown));
            return Err(unsupported(&network.label, &what));
        }
        Ok(Self {
            matrices: matrices.into_inner().expect("no holder panics"),
            cached_len,
            state_len,
        })
    }
}

impl MatrixSize {
    fn of(
        name: &MatrixName,
        shares_inputs: bool,
        network: &Network,
        weights: &dyn Weights,
    ) -> Self {
        let mut axes = weights.shape(&name.tensor).into_iter().flatten().rev();
        let [columns, rows, count] = [(); 3].map(|()| axes.next().map_or(1.0, |&len| len as f64));
        let used = match name.slice {
            Slice::Expert(_) => network.keys.count("expert_used_count").unwrap_or(1) as f64,
            _ => count,
        };
        Self {
            rows,
            columns,
            count,
            used,
            shares_inputs,
        }
    }
}

impl Weights for Tracer<'_> {
    fn shape(&self, name: &str) -> Option<&[u64]> {
        let shape = self.weights.shape(name)?;
        (self.asked.lock().expect("no holder panics")).insert(name.into());
        Some(shape)
    }

    fn read(&self, _: &str, _: u64, out: &mut [f32]) -> Result<()> {
        out.fill(1.0);
        Ok(())
    }
}
