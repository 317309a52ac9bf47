//! Scores files on a text, alone or against a reference.
//!
//! The reference runs once on each batch, and then each file does. A file is open only during its
//! turn, so that memory does not grow with their number.

mod trial;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::runnable::{Runnable, pass};
use super::source::Source;
use crate::arch::Library;
use crate::chunks::Text;
use crate::error::{Problems, Result};
use crate::graph::Cost;
use crate::measure::{self, Divergence, Estimate, Predictions};
use crate::model::Model;
use crate::pipeline;
use crate::report::Reporter;
use trial::{Candidate, Trial};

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

pub fn evaluate(evaluation: &Evaluation, reporter: &dyn Reporter) -> Result<Evaluated> {
    let (paths, threads) = (&evaluation.files, evaluation.threads);
    evaluation.protect(std::slice::from_ref(&evaluation.text))?;
    let text = Text::read(&evaluation.text)?;
    let prepare = |model: &Model| {
        let trial = Trial::new(&text, evaluation.most_chunks, model)?;
        let mut problems = Problems::default();
        let admit = |path: &PathBuf| evaluation.admit(&trial, &Runnable::from_file(path)?, path);
        let candidates = Vec::from_iter(paths.iter().filter_map(|path| problems.keep(admit(path))));
        problems.into_result().map(|()| (trial, candidates))
    };
    let (reference, (trial, mut candidates)) = match &evaluation.reference {
        Some(source) => {
            let (model, prepared) = Runnable::open(source, &evaluation.library, reporter, prepare)?;
            (Some((model, &source.location)), prepared)
        }
        None => (None, prepare(&Runnable::from_file(&paths[0])?.model)?),
    };
    let chunks = &trial.chunks;
    let admit = |(model, name): &(_, &PathBuf)| evaluation.admit(&trial, model, name);
    let mut judge = reference.as_ref().map(admit).transpose()?;
    let reference = reference.as_ref().map(|(model, _)| model.load(chunks.len));
    let reference = reference.transpose()?;

    let everyone = || candidates.iter().chain(&judge);
    let mut cost = Cost {
        products: everyone().map(|one| one.cost.products).sum(),
        bytes: everyone().map(|one| one.cost.bytes).fold(0.0, f64::max),
    };
    if let Some((network, _)) = &reference {
        // Its head runs again for each file.
        cost.products += network.cost(0, 0, paths.len() * trial.scored()).products;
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
        for (candidate, path) in candidates.iter_mut().zip(paths) {
            let file = Runnable::from_file(path)?;
            let loaded = trial.load(&file)?;
            let own = Predictions::new(pass(&loaded, threads), batch, chunks.len, reporter)?;
            candidate.scores.add(&own, wanted.as_ref(), reporter)?;
        }
    }
    reporter.finish();
    Ok(Evaluated {
        chunks: chunks.count(),
        chunk_size: chunks.len,
        scored_tokens: trial.scored(),
        reference: judge.map(Standing::from),
        files: candidates.into_iter().map(Standing::from).collect(),
    })
}

impl Evaluation {
    fn admit(&self, trial: &Trial, model: &Runnable, name: &Path) -> Result<Candidate> {
        self.protect(&model.inputs)?;
        trial.admit(model, name)
    }

    fn protect(&self, inputs: &[PathBuf]) -> Result<()> {
        let mut output = self.output.iter();
        output.try_for_each(|output| pipeline::refuse_unusable_destination(output, inputs))
    }
}

impl From<Candidate> for Standing {
    fn from(candidate: Candidate) -> Self {
        Self {
            name: candidate.name,
            bytes: candidate.bytes,
            perplexity: candidate.scores.perplexity(),
            divergence: candidate.scores.into_divergence(),
        }
    }
}
