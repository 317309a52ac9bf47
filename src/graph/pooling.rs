//! From the states of a text's tokens to its embedding, or to a classifier's scores.

use clap::ValueEnum;
use serde::Serialize;

use super::blocks::Scope;
use super::network::Network;
use super::pass::Pass;
use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::tokenizer::TokenId;

/// In the order of llama.cpp's `pooling_type`, and under its names.
#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    /// A vector for each token
    None,
    /// The mean of the tokens' vectors
    Mean,
    /// The first token's vector
    Cls,
    /// The last token's vector
    Last,
    /// The scores of a reranker or classifier
    Rank,
}

impl Network {
    /// What the file asks for.
    pub fn pooling(&self) -> Result<Pooling> {
        let id = self.keys.integer("pooling_type").unwrap_or(0);
        let pooling = Pooling::value_variants().get(id).copied();
        pooling.ok_or_else(|| self.keys.bad("pooling_type"))
    }
}

impl Pass<'_> {
    /// One row, or one for each token. A T5 gives its encoder's.
    pub fn embedding(&self, tokens: &[TokenId], pooling: Pooling) -> Result<Matrix> {
        let network = self.network;
        let (graph, layer_count) = match network.graph.encoder {
            Some(encoder) => (encoder, network.encoder_layers),
            None => (network.graph, network.layer_count),
        };
        let mut states = self.embed_for(graph, tokens.to_vec(), tokens.len(), 0)?;
        (0..layer_count).try_for_each(|layer| self.layer(layer, &mut states))?;
        let scope = Scope::new(*self, graph, "", 0);
        let finished = (graph.finish)(&scope, &states.hidden)?;
        let pooled = match pooling {
            Pooling::None => finished,
            Pooling::Mean => finished.mean_row(),
            Pooling::Cls => finished.first_row(),
            Pooling::Last => finished.last_row(),
            Pooling::Rank => match graph.classify.filter(|_| scope.is_classifier()) {
                Some(classify) => classify(&scope, &finished)?,
                None => {
                    return Err(Error::invalid(
                        &network.label,
                        "it has no classifier's head, so it gives no scores",
                        "Choose another pooling, such as --pooling mean.",
                    ));
                }
            },
        };
        let pooled = scope.dense_modules(pooled)?;
        scope.require_finite(&pooled)?;
        Ok(pooled)
    }
}

impl Scope<'_> {
    /// The last step of a classifier, if the file has it.
    pub(super) fn class_scores(&self, pooled: Matrix) -> Result<Matrix> {
        match self.has("cls.output") {
            true => self.project("cls.output", &pooled, self.row_count("cls.output")?),
            false => Ok(pooled),
        }
    }

    /// The matrices that sentence-transformers applies after the pooling, if the file has them.
    pub(super) fn dense_modules(&self, mut pooled: Matrix) -> Result<Matrix> {
        for stem in ["dense_2", "dense_3"]
            .into_iter()
            .filter(|stem| self.has(stem))
        {
            pooled = self.project(stem, &pooled, self.row_count(stem)?)?;
        }
        Ok(pooled)
    }

    fn is_classifier(&self) -> bool {
        self.has("cls") || self.has("cls.output")
    }
}
