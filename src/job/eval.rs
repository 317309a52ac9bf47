//! Scores files on a text, alone or against a reference.
//!
//! The reference runs once on each batch, and then each file does. A file is open only during its
//! turn, so that memory does not grow with their number.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::draft::Source;
use super::runnable::Runnable;
use crate::arch::Library;
use crate::error::{Error, Problems, Result};
use crate::loader::chunks::{Chunks, Text};
use crate::loader::forward::{Cost, Decoder, Pass, StoredWeights};
use crate::loader::tokenizer::{TokenId, Vocabulary};
use crate::measure::{self, Divergence, Estimate, Predictions, Scores};
use crate::pipeline;
use crate::plan::Model;
use crate::report::Reporter;

pub struct Evaluation {
    /// At least one.
    pub files: Vec<PathBuf>,
    pub reference: Option<Source>,
    pub library: Library,
    pub text: PathBuf,
    pub most_chunks: NonZeroUsize,
    /// A file that will be made of the results. Its place is checked before the work.
    pub output: Option<PathBuf>,
    pub threads: NonZeroUsize,
}

#[derive(Serialize)]
pub struct Evaluated {
    pub chunks: usize,
    pub chunk_size: usize,
    pub scored_tokens: usize,
    pub reference: Option<Standing>,
    pub files: Vec<Standing>,
}

#[derive(Serialize)]
pub struct Standing {
    pub name: String,
    /// Of its files of weights.
    pub bytes: u64,
    pub perplexity: Estimate,
    #[serde(flatten)]
    pub divergence: Option<Divergence>,
}

/// The tokens that every model is given, and the vocabulary that they are from.
struct Trial {
    chunks: Chunks,
    vocabulary: Vocabulary,
    /// Of the model whose tokenizer cut the text.
    label: String,
}

/// What is known of a model before it runs.
struct Entrant {
    name: String,
    bytes: u64,
    cost: Cost,
    steps: usize,
    scores: Scores,
}

pub fn evaluate(evaluation: &Evaluation, reporter: &dyn Reporter) -> Result<Evaluated> {
    let (paths, threads) = (&evaluation.files, evaluation.threads);
    evaluation.protect(std::slice::from_ref(&evaluation.text))?;
    let text = Text::read(&evaluation.text)?;
    let prepare = |model: &Model| {
        let trial = Trial::new(&text, evaluation.most_chunks, model)?;
        let mut problems = Problems::default();
        let admit = |path: &PathBuf| trial.admit(&Runnable::from_file(path)?, path, evaluation);
        let entrants = Vec::from_iter(paths.iter().filter_map(|path| problems.keep(admit(path))));
        problems.into_result().map(|()| (trial, entrants))
    };
    let (reference, (trial, mut entrants)) = match &evaluation.reference {
        Some(source) => {
            let (model, prepared) = Runnable::open(source, &evaluation.library, reporter, prepare)?;
            (Some((model, &source.location)), prepared)
        }
        None => (None, prepare(&Runnable::from_file(&paths[0])?.model)?),
    };
    let chunks = &trial.chunks;
    let admit = |(model, name): &(_, &PathBuf)| trial.admit(model, name, evaluation);
    let mut judge = reference.as_ref().map(admit).transpose()?;
    let reference = reference.as_ref().map(|(model, _)| model.load(chunks.len));
    let reference = reference.transpose()?;

    let everyone = || entrants.iter().chain(&judge);
    let mut cost = Cost {
        products: everyone().map(|one| one.cost.products).sum(),
        bytes: everyone().map(|one| one.cost.bytes).fold(0.0, f64::max),
    };
    if let Some((decoder, weights)) = &reference {
        // Its head runs again for each file.
        cost.products += decoder
            .cost(weights, 0, 0, paths.len() * trial.scored())
            .products;
    }
    reporter.note(&format!("{chunks} will take {}", cost.forecast(threads)));
    let steps: usize = everyone().map(|one| one.steps).sum();
    reporter.start_steps("running", steps as u64);

    for batch in measure::batches(chunks) {
        let predict = |loaded| Predictions::new(pass(loaded, threads), batch, chunks.len, reporter);
        let wanted = reference.as_ref().map(predict).transpose()?;
        if let Some((judge, wanted)) = judge.as_mut().zip(wanted.as_ref()) {
            judge.scores.add(wanted, None, reporter)?;
        }
        for (entrant, path) in entrants.iter_mut().zip(paths) {
            let file = Runnable::from_file(path)?;
            let loaded = trial.load(&file)?;
            let own = Predictions::new(pass(&loaded, threads), batch, chunks.len, reporter)?;
            entrant.scores.add(&own, wanted.as_ref(), reporter)?;
        }
    }
    reporter.finish();
    Ok(Evaluated {
        chunks: chunks.count(),
        chunk_size: chunks.len,
        scored_tokens: trial.scored(),
        reference: judge.map(Entrant::into_standing),
        files: entrants.into_iter().map(Entrant::into_standing).collect(),
    })
}

fn pass<'a>((decoder, weights): &'a (Decoder, StoredWeights), threads: NonZeroUsize) -> Pass<'a> {
    Pass {
        decoder,
        weights,
        threads,
        observer: None,
    }
}

impl Evaluation {
    fn protect(&self, inputs: &[PathBuf]) -> Result<()> {
        let mut output = self.output.iter();
        output.try_for_each(|output| pipeline::refuse_unusable_destination(output, inputs))
    }
}

impl Trial {
    fn new(text: &Text, most_chunks: NonZeroUsize, model: &Model) -> Result<Self> {
        Ok(Self {
            chunks: Chunks::cut(text, most_chunks, &model.label, &model.metadata)?,
            vocabulary: vocabulary_of(model)?,
            label: model.label.clone(),
        })
    }

    fn scored(&self) -> usize {
        self.chunks.count() * measure::scored_positions(self.chunks.len).len()
    }

    fn admit(&self, file: &Runnable, name: &Path, evaluation: &Evaluation) -> Result<Entrant> {
        evaluation.protect(&file.inputs)?;
        self.require_same_vocabulary(&file.model)?;
        let (decoder, weights) = self.load(file)?;
        let (chunks, batch_len) = (&self.chunks, measure::batch_len(&self.chunks));
        let mut cost = decoder.cost(&weights, chunks.tokens.len(), batch_len, self.scored());
        // Half a chunk's logits and half a batch's states, for it and for the reference.
        cost.bytes +=
            4.0 * (chunks.len * decoder.vocabulary_len + batch_len * decoder.width) as f64;
        // Hours of work must not end at the last file's missing tensor.
        let loaded = (decoder, weights);
        let pass = pass(&loaded, evaluation.threads);
        pass.logits(&pass.run(&chunks.tokens[..1], 1, &|| ())?)?;
        Ok(Entrant {
            name: name.display().to_string(),
            bytes: file.byte_len()?,
            cost,
            steps: chunks.count() * (loaded.0.layer_count + 1),
            scores: Scores::default(),
        })
    }

    fn load<'a>(&self, file: &'a Runnable) -> Result<(Decoder, StoredWeights<'a>)> {
        let (decoder, weights) = file.load(self.chunks.len)?;
        let (rows, tokens) = (decoder.vocabulary_len, self.vocabulary.len());
        if rows == tokens {
            return Ok((decoder, weights));
        }
        let cause = format!("its embedding has {rows} rows for {tokens} tokens");
        Err(Error::invalid(
            decoder.label,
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

impl Entrant {
    fn into_standing(self) -> Standing {
        Standing {
            name: self.name,
            bytes: self.bytes,
            perplexity: self.scores.perplexity(),
            divergence: self.scores.into_divergence(),
        }
    }
}
