//! A model's graph and settings, from a GGUF's keys and the shapes of its tensors.

use super::inventory::Inventory;
use super::keys::Keys;
use super::models::{self, Graph, NormKind};
use super::names::{EMBEDDING, HEAD, layer_of};
use super::refusals::{misfit, unsupported};
use super::weights::{StoredWeights, Weights};
use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::model::Model;
use crate::source::Storage;
use crate::tokenizer::TokenId;

pub struct Network {
    /// What messages call the model.
    pub label: String,
    /// Those of a T5's encoder come first.
    pub layer_count: usize,
    pub width: usize,
    pub vocabulary_len: usize,
    /// The longest text that the model was trained on.
    pub context_len: usize,
    /// The name of the matrix that gives the logits: the embedding, if it is tied.
    pub head: &'static str,
    pub(super) graph: &'static Graph,
    pub(super) keys: Keys,
    /// The layers of the encoder that feeds the decoder, or zero.
    pub(super) encoder_layers: usize,
    /// The most tokens that a sequence will have, on which LongRoPE depends.
    pub(super) longest: usize,
    /// Whether norms subtract the mean, and their epsilon.
    pub(super) norm: (bool, f32),
    pub(super) inventory: Inventory,
}

/// Readies a model for the forward pass, on sequences of at most `longest` tokens.
pub fn load<'a>(
    model: &Model,
    storage: &'a dyn Storage,
    longest: usize,
) -> Result<(Network, StoredWeights<'a>)> {
    let tensors = (model.tensors.iter()).map(|tensor| (tensor.name.clone(), tensor.data.clone()));
    let weights = StoredWeights::new(tensors, storage);
    Ok((
        Network::new(&model.label, &model.metadata, &weights, longest)?,
        weights,
    ))
}

impl Network {
    /// Checks every tensor's shape, and reads no weights. `longest` is the most tokens that a
    /// sequence will have.
    pub fn new(
        label: &str,
        metadata: &Metadata,
        weights: &StoredWeights,
        longest: usize,
    ) -> Result<Self> {
        let (graph, keys) = (graph_of(label, metadata)?, Keys::new(label, metadata));
        let Some(&[vocabulary_len @ (1..), width @ (1..)]) = weights.shape(EMBEDDING) else {
            return Err(misfit(label, format!("it has no matrix {EMBEDDING}")));
        };
        // Layers that predict further tokens are not run, and a file need not hold them.
        let draft_layers = keys.count("nextn_predict_layers").unwrap_or(0);
        let layers = keys.required("block_count")?.saturating_sub(draft_layers);
        if layers == 0 {
            return Err(keys.bad("nextn_predict_layers"));
        }
        let (encoder_layers, decoder_layers) = match graph.encoder {
            Some(_) => (layers, keys.count("decoder_block_count").unwrap_or(layers)),
            None => (0, layers),
        };
        let mut network = Self {
            label: label.into(),
            layer_count: encoder_layers + decoder_layers,
            width: width as usize,
            vocabulary_len: vocabulary_len as usize,
            context_len: keys.required("context_length")?,
            head: weights.shape(HEAD).map_or(EMBEDDING, |_| HEAD),
            graph,
            norm: norm(graph.norm, &keys)?,
            keys,
            encoder_layers,
            longest,
            inventory: Inventory::default(),
        };
        network.inventory = Inventory::take(&network, weights, draft_layers)?;
        Ok(network)
    }

    /// Refuses an architecture that has no graph, from its name alone.
    pub fn require_graph(label: &str, metadata: &Metadata) -> Result<()> {
        graph_of(label, metadata).map(drop)
    }

    /// Whether it predicts the next token. If not, it only gives embeddings.
    pub fn generates(&self) -> bool {
        self.is_causal(self.graph)
    }

    pub fn require_generation(&self) -> Result<()> {
        if self.generates() {
            return Ok(());
        }
        Err(Error::invalid(
            &self.label,
            "it attends in both directions, so it gives embeddings and does not predict tokens",
            "Try it with `convert embed`.",
        ))
    }

    /// Refuses a text of `len` tokens that the model's context does not hold.
    pub fn require_room(&self, text: &str, len: usize) -> Result<()> {
        if len <= self.context_len {
            return Ok(());
        }
        let cause = format!(
            "it has {len} tokens, and the model's context holds {}",
            self.context_len
        );
        Err(Error::invalid(text, cause, "Give a shorter one."))
    }

    /// The token that a T5's reply starts with. Other models continue the prompt itself.
    pub fn decoder_start(&self) -> Option<TokenId> {
        let id = self.keys.integer("decoder_start_token_id").unwrap_or(0);
        self.graph.encoder.map(|_| id as TokenId)
    }

    /// Whether a tensor belongs to a layer that is run, unlike those for multi-token prediction.
    pub fn runs_layer_of(&self, tensor: &str) -> bool {
        layer_of(tensor).map_or(tensor.contains("blk."), |layer| layer < self.layer_count)
    }

    pub(super) fn is_causal(&self, graph: &Graph) -> bool {
        graph.is_decoder && self.keys.flag("attention.causal") != Some(false)
    }
}

fn graph_of(label: &str, metadata: &Metadata) -> Result<&'static Graph> {
    if metadata.is_projector() {
        return Err(Error::invalid(
            label,
            "it is a projector, which does not run by itself",
            "Give the text model's file. llama.cpp runs the two together, with --mmproj.",
        ));
    }
    let name = metadata.architecture().unwrap_or("(none)");
    models::named(name).ok_or_else(|| unsupported(label, &format!("the architecture {name}")))
}

fn norm(kind: NormKind, keys: &Keys) -> Result<(bool, f32)> {
    const RMS: &str = "attention.layer_norm_rms_epsilon";
    let centres = match kind {
        NormKind::Rms => false,
        NormKind::Layer => true,
        NormKind::ByKey => keys.positive(RMS).is_none(),
    };
    let key = match centres {
        true => "attention.layer_norm_epsilon",
        false => RMS,
    };
    Ok((centres, keys.number(key).ok_or_else(|| keys.bad(key))?))
}
