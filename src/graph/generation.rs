//! Runs one sequence a few tokens at a time, remembering what came before.

use super::blocks::LayerCache;
use super::pass::Pass;
use super::states::States;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::tokenizer::TokenId;

/// The KV cache and recurrent states of one sequence.
#[derive(Default)]
pub struct Cache {
    layers: Vec<LayerCache>,
    /// The tokens so far.
    len: usize,
    /// For a T5's encoder, until it has run.
    prompt: Option<Vec<TokenId>>,
}

impl Cache {
    /// For the reply that a T5 gives to `prompt`.
    pub fn replying_to(prompt: &[TokenId]) -> Self {
        Self {
            prompt: Some(prompt.to_vec()),
            ..Self::default()
        }
    }
}

impl Pass<'_> {
    /// The finished states of more tokens. `after_layer` is for showing progress.
    pub fn extend(
        &self,
        tokens: &[TokenId],
        cache: &mut Cache,
        after_layer: &dyn Fn(),
    ) -> Result<Matrix> {
        let network = self.network;
        let mut states = self.embed_for(network.graph, tokens.to_vec(), tokens.len(), cache.len)?;
        let mut first_layer = network.encoder_layers;
        if let Some((encoder, prompt)) = network.graph.encoder.zip(cache.prompt.take()) {
            let len = prompt.len();
            states = States {
                decoder: Some(Box::new(states)),
                ..self.embed_for(encoder, prompt, len, 0)?
            };
            first_layer = 0;
        }
        (cache.layers).resize_with(network.layer_count, LayerCache::default);
        for (index, layer) in cache.layers.iter_mut().enumerate().skip(first_layer) {
            self.cached_layer(index, &mut states, Some(layer))?;
            after_layer();
        }
        cache.len += tokens.len();
        self.finish(&states.hidden)
    }
}
