//! Takes a batch through a network: the embedding, each layer, and the head.

use std::num::NonZeroUsize;
use std::ops::Range;

use super::blocks::{ENCODED, Layer, LayerCache, Scope};
use super::models::Graph;
use super::names::MatrixName;
use super::network::Network;
use super::states::{Batch, States};
use super::weights::Weights;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::tokenizer::TokenId;

/// Is shown each input, a row for each token, with the matrices that are about to multiply it and
/// the threads that it may use. Several experts can call it at once.
pub type Observer<'a> = &'a (dyn Fn(&Matrix, &[MatrixName], NonZeroUsize) -> Result<()> + Sync);

/// Stands between a graph and its arithmetic. Any method, and the observer, may stop the layer with
/// `Error::Interrupted`; the other matrices of a stack still get their turn.
pub trait Interceptor: Sync {
    /// Gives the product, before any bias. Several experts can call it at once.
    fn product(&self, product: &Product, compute: &dyn Fn() -> Result<Matrix>) -> Result<Matrix>;

    /// Is shown each branch, and the sum that it has just been added to.
    fn addition(&self, term: &Matrix, sum: &Matrix) -> Result<()>;
}

/// Of some inputs and some rows of a tensor.
pub struct Product {
    pub tensor: String,
    pub rows: Range<usize>,
    pub token_count: usize,
}

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub network: &'a Network,
    pub weights: &'a dyn Weights,
    pub threads: NonZeroUsize,
    pub(super) observer: Option<Observer<'a>>,
    pub(super) interceptor: Option<&'a dyn Interceptor>,
    /// Whether products may be rounded to 16-bit integers, for speed.
    pub(super) is_rounded: bool,
}

impl<'a> Pass<'a> {
    pub fn new(network: &'a Network, weights: &'a dyn Weights, threads: NonZeroUsize) -> Self {
        Self {
            network,
            weights,
            threads,
            observer: None,
            interceptor: None,
            is_rounded: false,
        }
    }

    pub fn observed_by(self, observer: Observer<'a>) -> Self {
        let observer = Some(observer);
        Self { observer, ..self }
    }

    pub fn intercepted_by(mut self, interceptor: &'a dyn Interceptor) -> Self {
        self.interceptor = Some(interceptor);
        self
    }

    pub fn rounded(mut self) -> Self {
        self.is_rounded = true;
        self
    }

    pub fn with_threads(self, threads: NonZeroUsize) -> Self {
        Self { threads, ..self }
    }

    pub fn with_weights(self, weights: &'a dyn Weights) -> Self {
        Self { weights, ..self }
    }

    /// The states after the last layer. `after_layer` is for showing progress.
    pub fn run(
        &self,
        tokens: &[TokenId],
        sequence_len: usize,
        after_layer: &dyn Fn(),
    ) -> Result<States> {
        let mut states = self.embed(tokens, sequence_len)?;
        for layer in 0..self.network.layer_count {
            self.layer(layer, &mut states)?;
            after_layer();
        }
        Ok(states)
    }

    /// The states before the first layer. A T5's encoder takes the first half of each sequence, and
    /// its decoder the second.
    pub fn embed(&self, tokens: &[TokenId], sequence_len: usize) -> Result<States> {
        let graph = self.network.graph;
        let (Some(encoder), Some(start)) = (graph.encoder, self.network.decoder_start()) else {
            return self.embed_for(graph, tokens.to_vec(), sequence_len, 0);
        };
        let (half, mut prompts, mut replies) = (sequence_len / 2, Vec::new(), Vec::new());
        for sequence in tokens.chunks(sequence_len) {
            prompts.extend(&sequence[..half]);
            replies.push(start);
            replies.extend(&sequence[half + 1..]);
        }
        let decoder = self.embed_for(graph, replies, sequence_len - half, 0)?;
        Ok(States {
            decoder: Some(Box::new(decoder)),
            ..self.embed_for(encoder, prompts, half, 0)?
        })
    }

    pub fn layer(&self, index: usize, states: &mut States) -> Result<()> {
        self.cached_layer(index, states, None)
    }

    /// From rows of the last layer's states to those that the head or the pooling reads.
    pub fn finish(&self, hidden: &Matrix) -> Result<Matrix> {
        let scope = self.outside_layers();
        let finished = (self.network.graph.finish)(&scope, hidden)?;
        scope.require_finite(&finished)?;
        if self.network.generates() {
            scope.observe(&finished, &[self.head_stem()])?;
        }
        Ok(finished)
    }

    /// A row of logits for each row of finished states. Rows are long: take a few hundred at a time.
    pub fn logits(&self, finished: &Matrix) -> Result<Matrix> {
        let (scope, len) = (self.outside_layers(), self.network.vocabulary_len);
        let mut logits = scope.multiply(self.head_stem(), finished, len)?;
        if self.head_stem() != "output" {
            scope.add_bias("output", &mut logits)?;
        }
        (self.network.graph.adjust_logits)(&scope, &mut logits);
        scope.require_finite(&logits)?;
        Ok(logits)
    }

    pub(super) fn embed_for(
        &self,
        graph: &'static Graph,
        tokens: Vec<TokenId>,
        sequence_len: usize,
        first_position: usize,
    ) -> Result<States> {
        let scope = Scope::new(*self, graph, "", 0);
        let mut hidden = scope.look_up("token_embd", &tokens, 0..self.network.width)?;
        let mut batch = Batch {
            tokens,
            sequence_len,
            first_position,
            kept: Default::default(),
        };
        (graph.start)(&mut Layer::new(scope, &mut batch, None), &mut hidden)?;
        scope.require_finite(&hidden)?;
        Ok(States {
            hidden,
            batch,
            decoder: None,
        })
    }

    pub(super) fn cached_layer(
        &self,
        index: usize,
        states: &mut States,
        cache: Option<&mut LayerCache>,
    ) -> Result<()> {
        let (graph, encoder_layers) = (self.network.graph, self.network.encoder_layers);
        let Some(encoder) = graph.encoder.filter(|_| index < encoder_layers) else {
            return self.layer_of(graph, index - encoder_layers, states, cache);
        };
        self.layer_of(encoder, index, states, None)?;
        if let Some(decoder) = states.decoder.take_if(|_| index + 1 == encoder_layers) {
            let encoded = (encoder.finish)(&Scope::new(*self, encoder, "", 0), &states.hidden)?;
            *states = *decoder;
            states.batch.kept.insert(ENCODED.into(), encoded);
        }
        Ok(())
    }

    pub(super) fn outside_layers(&self) -> Scope<'a> {
        Scope::new(*self, self.network.graph, "", 0)
    }

    fn layer_of(
        &self,
        graph: &'static Graph,
        index: usize,
        states: &mut States,
        cache: Option<&mut LayerCache>,
    ) -> Result<()> {
        let prefix = format!("{}.{index}.", graph.layer_prefix);
        let scope = Scope::new(*self, graph, &prefix, index);
        let mut layer = Layer::new(scope, &mut states.batch, cache);
        (graph.layer)(&mut layer, &mut states.hidden)
    }

    fn head_stem(&self) -> &'static str {
        self.network.head.trim_end_matches(".weight")
    }
}
