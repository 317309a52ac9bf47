//! The full check of a file, alone or against its source.

use std::num::NonZeroUsize;
use std::path::Path;

use super::draft::Draft;
use super::source::Source;
use crate::arch::Library;
use crate::error::{Error, Result};
use crate::gguf::keys;
use crate::plan::Model;
use crate::quant::TensorType;
use crate::report::{Reporter, Silent};
use crate::source::{GgufModel, ModelFiles, Storage};
use crate::verify::{self, Coverage, Finding, Original, Outcome, Shapes, TensorError};
use crate::vocab::SourceTokenizer;

pub struct Verdict {
    pub findings: Vec<Finding>,
    /// Empty without a source.
    pub errors: Vec<TensorError>,
}

impl Verdict {
    pub fn first_failure(&self) -> Option<&Finding> {
        let mut findings = self.findings.iter();
        findings.find(|finding| finding.outcome == Outcome::Failed)
    }
}

/// `text` is tokenized along with the built-in probes.
pub fn verify(
    path: &Path,
    source: Option<&Source>,
    library: &Library,
    text: Option<&str>,
    threads: NonZeroUsize,
    reporter: &dyn Reporter,
) -> Result<Verdict> {
    let file = GgufModel::open(path)?;
    let metadata = file.metadata();
    let shapes: Shapes = file.tensor_infos().map(|t| (&*t.name, &*t.shape)).collect();
    let source = source.map(|source| source.open(reporter)).transpose()?;
    let repository = source.as_ref().map(ModelFiles::repository);

    let mut findings = verify::check_structure(metadata, &shapes, library)?;
    let tokenizer = repository.map(SourceTokenizer::open).transpose()?;
    let is_adapter = metadata.text(keys::TYPE) == Some("adapter");
    if !is_adapter {
        findings.extend(verify::check_tokenizer(
            metadata,
            !shapes.is_empty(),
            tokenizer.as_ref(),
            text,
        ));
    }
    if shapes.is_empty() {
        return Ok(Verdict {
            findings,
            errors: Vec::new(),
        });
    }

    let read = |(files, tokenizer): (_, SourceTokenizer)| {
        let mut draft = Draft::open(files, library, false, reporter)?;
        draft.apply_rules(&tokenizer)?;
        match is_adapter {
            true => original_adapter(draft, files, path),
            false => original_model(draft),
        }
    };
    let opened = source.as_ref().zip(tokenizer).map(read).transpose()?;
    let original = opened.as_ref().map(|(model, storage)| Original {
        model,
        storage: &**storage,
    });
    if let Some(original) = original {
        findings.extend(verify::check_correspondence(
            metadata,
            &shapes,
            original.model,
        ));
    }
    let (weights, errors) =
        verify::check_weights(&file, original, Coverage::EveryRow, threads, reporter)?;
    findings.extend(weights);
    Ok(Verdict { findings, errors })
}

fn original_model<'a>(mut draft: Draft<'a>) -> Result<(Model, Box<dyn Storage + 'a>)> {
    let files = draft.fetch_weights()?;
    Ok((draft.model(&Silent)?, Box::new(files)))
}

fn original_adapter<'a>(
    draft: Draft<'a>,
    files: &ModelFiles,
    file: &Path,
) -> Result<(Model, Box<dyn Storage + 'a>)> {
    let adapter = files.adapter().ok_or_else(|| {
        let remedy = "Give what it was made from: --model BASE --lora ADAPTER.";
        Error::invalid(file.display(), "it is an adapter, not a model", remedy)
    })?;
    adapter.fetch()?;
    let (model, storage) = draft.into_adapter(TensorType::F32)?;
    Ok((model, Box::new(storage)))
}
