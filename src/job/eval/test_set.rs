//! Makes sure that each model can be scored on the same tokens, before any of them runs.

use std::path::Path;

use crate::chunks::{ChunkOptions, Chunker, Chunks, Text};
use crate::error::{Error, Result};
use crate::graph::{Cost, Network, StoredWeights};
use crate::job::runnable::Runnable;
use crate::measure::{self, Scores};
use crate::model::Model;
use crate::report::Reporter;
use crate::tokenizer::{TokenId, Vocabulary};

/// The tokens that every model is given, and the vocabulary that they are from.
pub struct TestSet {
    pub chunks: Chunks,
    vocabulary: Vocabulary,
    /// Of the model whose tokenizer cut the text.
    label: String,
}

/// What is known of a model before it runs.
pub struct ScoredModel {
    pub name: String,
    pub bytes: u64,
    pub cost: Cost,
    pub steps: usize,
    pub scores: Scores,
}

impl TestSet {
    pub fn new(
        text: &Text,
        options: ChunkOptions,
        model: &Model,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let chunker = Chunker::new(options, &model.label, &model.metadata, reporter)?;
        Ok(Self {
            chunks: chunker.cut(std::slice::from_ref(text))?,
            vocabulary: vocabulary_of(model)?,
            label: model.label.clone(),
        })
    }

    pub fn scored(&self) -> usize {
        self.chunks.count() * measure::scored_positions(self.chunks.len).len()
    }

    pub fn check(&self, file: &Runnable, name: &Path) -> Result<ScoredModel> {
        self.require_same_vocabulary(&file.model)?;
        let (network, _) = self.load(file)?;
        let (chunks, batch_len) = (&self.chunks, measure::batch_len(&self.chunks));
        let mut cost = network.cost(chunks.tokens.len(), batch_len, self.scored());
        // Half a chunk's logits and half a batch's states, for it and for the reference.
        cost.bytes +=
            4.0 * (chunks.len * network.vocabulary_len + batch_len * network.width) as f64;
        Ok(ScoredModel {
            name: name.display().to_string(),
            bytes: file.byte_len()?,
            cost,
            steps: chunks.count() * (network.layer_count + 1),
            scores: Scores::default(),
        })
    }

    pub fn load<'a>(&self, file: &'a Runnable) -> Result<(Network, StoredWeights<'a>)> {
        let (network, weights) = file.load(self.chunks.len)?;
        network.require_generation()?;
        let (rows, tokens) = (network.vocabulary_len, self.vocabulary.len());
        if rows == tokens {
            return Ok((network, weights));
        }
        let cause = format!("its embedding has {rows} rows for {tokens} tokens");
        Err(Error::invalid(
            network.label,
            cause,
            "Convert the model again.",
        ))
    }

    /// By what the tokens stand for, since tools name the padding differently.
    fn require_same_vocabulary(&self, model: &Model) -> Result<()> {
        let (own, wanted) = (vocabulary_of(model)?, &self.vocabulary);
        let differs =
            |&id: &TokenId| own.text(id) != wanted.text(id) && own.piece(id) != wanted.piece(id);
        let difference = if own.len() != wanted.len() {
            format!("it has {} tokens, not {}", own.len(), wanted.len())
        } else if let Some(id) = (0..own.len() as TokenId).find(differs) {
            let [own, wanted] = [&own, wanted]
                .map(|vocabulary| String::from_utf8_lossy(vocabulary.text(id).unwrap_or_default()));
            format!("token {id} is {own:?}, not {wanted:?}")
        } else {
            return Ok(());
        };
        Err(Error::invalid(
            &model.label,
            format!(
                "its vocabulary differs from that of {}: {difference}",
                self.label
            ),
            "Compare files that were made from the same model.",
        ))
    }
}

fn vocabulary_of(model: &Model) -> Result<Vocabulary> {
    Vocabulary::load(&model.metadata).map_err(|error| error.about(&model.label))
}
