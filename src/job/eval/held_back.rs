//! Compares the files that a calibrated run wrote with their source, on text that it held back.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Serialize;

use crate::chunks::Chunks;
use crate::error::Result;
use crate::graph::{self, Pass, Pooling};
use crate::job::produce::OutputOptions;
use crate::job::runnable::{Runnable, pass};
use crate::measure::{self, Divergence, Estimate, Predictions, Scores, Similarity};
use crate::model::Model;
use crate::plan::{Output, Plan};
use crate::report::Reporter;
use crate::source::Storage;

#[derive(Serialize)]
pub struct HeldBackResult {
    pub texts: Vec<String>,
    chunks: usize,
    chunk_size: usize,
    pub scored_tokens: usize,
    #[serde(flatten)]
    pub divergence: Option<Divergence>,
    /// In place of the divergence, for a model that gives embeddings or scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cosine_similarity: Option<Estimate>,
}

/// One result for each output, or none at all. The files have passed their checks and have their
/// names, so a failure here is only a warning.
pub(in crate::job) fn measure_held_back(
    plan: &Plan,
    storage: &dyn Storage,
    options: &OutputOptions,
    reporter: &dyn Reporter,
) -> Vec<HeldBackResult> {
    let Some(chunks) = &plan.held_back else {
        return Vec::new();
    };
    if !plan.outputs.iter().all(Output::is_whole) {
        reporter.note("one part cannot be run alone; `convert eval` measures the whole model");
        return Vec::new();
    }
    if !options.plan_options.prune_layers.is_empty() {
        reporter.note(
            "the result is compared with a source that lacks the same layers; `convert eval` also \
             shows what pruning costs",
        );
    }
    let files = Vec::from_iter(plan.outputs.iter().map(|it| it.files[0].path.clone()));
    let results = compare_with_source(
        &files,
        &plan.model,
        storage,
        chunks,
        options.threads,
        reporter,
    );
    reporter.finish();
    results.unwrap_or_else(|error| {
        reporter.warn(&format!("the result could not be measured: {error}"));
        Vec::new()
    })
}

/// One result for each of `files`.
pub(in crate::job) fn compare_with_source(
    files: &[PathBuf],
    source: &Model,
    storage: &dyn Storage,
    chunks: &Chunks,
    threads: NonZeroUsize,
    reporter: &dyn Reporter,
) -> Result<Vec<HeldBackResult>> {
    let source = graph::load(source, storage, chunks.len)?;
    let files = files.iter().map(|path| Runnable::from_file(path));
    let files: Vec<Runnable> = files.collect::<Result<_>>()?;
    let loaded = files.iter().map(|file| file.load(chunks.len));
    let loaded: Vec<_> = loaded.collect::<Result<_>>()?;
    let files = Vec::from_iter(loaded.iter().map(|file| pass(file, threads)));
    let source = pass(&source, threads);

    let result = |per_chunk: usize, divergence, cosine_similarity| HeldBackResult {
        texts: chunks.texts(),
        chunks: chunks.count(),
        chunk_size: chunks.len,
        scored_tokens: chunks.count() * per_chunk,
        divergence,
        cosine_similarity,
    };
    Ok(
        if source.network.generates() && source.network.pooling()? == Pooling::None {
            let per_chunk = measure::scored_positions(chunks.len).len();
            let scores = scores(source, &files, chunks, reporter)?.into_iter();
            Vec::from_iter(scores.map(|it| result(per_chunk, it.into_divergence(), None)))
        } else {
            let similarities = similarities(source, &files, chunks, reporter)?.into_iter();
            Vec::from_iter(similarities.map(|it| result(chunks.len, None, Some(it.estimate()))))
        },
    )
}

fn scores<'a>(
    source: Pass<'a>,
    files: &[Pass<'a>],
    chunks: &'a Chunks,
    reporter: &dyn Reporter,
) -> Result<Vec<Scores>> {
    let steps = chunks.count() * ((files.len() + 1) * source.network.layer_count + 1);
    reporter.start_steps("measuring", steps as u64);
    let mut scores = Vec::from_iter(files.iter().map(|_| Scores::default()));
    for batch in measure::batches(chunks) {
        let predict = |pass: Pass<'a>| Predictions::new(pass, batch, chunks.len, reporter);
        let wanted = predict(source)?;
        let own: Vec<Predictions> = files.iter().copied().map(predict).collect::<Result<_>>()?;
        Scores::add_each(&mut scores, &own, Some(&wanted), reporter)?;
    }
    Ok(scores)
}

fn similarities(
    source: Pass,
    files: &[Pass],
    chunks: &Chunks,
    reporter: &dyn Reporter,
) -> Result<Vec<Similarity>> {
    reporter.start_steps("measuring", chunks.count() as u64);
    let mut similarities = Vec::from_iter(files.iter().map(|_| Similarity::default()));
    for chunk in chunks.tokens.chunks(chunks.len) {
        let wanted = source.embedding(chunk, Pooling::None)?;
        for (file, similarity) in files.iter().zip(&mut similarities) {
            similarity.add(&file.embedding(chunk, Pooling::None)?, &wanted);
        }
        reporter.advance(1);
    }
    Ok(similarities)
}
