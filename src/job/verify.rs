//! The full check of a file, alone or against its source.

use std::num::NonZeroUsize;
use std::path::Path;

use super::adapter_file::Exported;
use super::gguf_base;
use super::source::{Opened, Source};
use crate::arch::Library;
use crate::error::{Error, Result};
use crate::gguf::{Metadata, keys};
use crate::model::{Draft, DraftOptions, Model, Mtp, SourceModel, SourceOptions, expert_halves};
use crate::quant::TensorType;
use crate::report::{Reporter, Silent};
use crate::source::{Factors, GgufModel, Storage};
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

/// `text` is tokenized along with the built-in probes. `target` is that of a draft's source.
pub fn verify(
    path: &Path,
    source: Option<&Source>,
    target: Option<&Path>,
    library: &Library,
    text: Option<&str>,
    threads: NonZeroUsize,
    reporter: &dyn Reporter,
) -> Result<Verdict> {
    let file = GgufModel::open(path)?;
    let metadata = file.metadata();
    let shapes: Shapes = file.tensor_infos().map(|t| (&*t.name, &*t.shape)).collect();
    let opened = source.map(|source| source.open_any(reporter)).transpose()?;
    let drafts = DraftOptions {
        mtp: mtp_in(metadata, &shapes),
        dspark: metadata.get("dflash.hyper_connection.count").is_some(),
        target: target.map(Into::into),
    };
    let target = drafts.open_target(reporter)?;
    let repository = match &opened {
        Some(Opened::Files(files)) => Some(target.as_deref().unwrap_or(files.repository())),
        _ => None,
    };

    let mut findings = verify::check_structure(metadata, &shapes, library)?;
    findings.extend(verify::check_container(&file));
    let is_adapter = metadata.text(keys::TYPE) == Some("adapter");
    if !is_adapter && !metadata.is_projector() {
        let repository = repository.filter(|_| !verify::has_no_vocabulary(metadata));
        let tokenizer = repository.map(SourceTokenizer::open).transpose()?;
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

    let architecture = metadata.architecture().unwrap_or_default();
    let is_fused = (shapes.keys()).any(|name| expert_halves(architecture, name).is_some());
    let read = |opened| match is_adapter {
        true => original_adapter(opened, library, path, reporter),
        false if metadata.is_projector() => original_projector(opened, library, reporter),
        false => original_model(opened, library, is_fused, &drafts, reporter),
    };
    let source = opened.as_ref().map(read).transpose()?;
    let original = source.as_ref().map(|(model, storage)| Original {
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

/// The source is read with or without its MTP layers, as the file was written.
fn mtp_in(metadata: &Metadata, shapes: &Shapes) -> Mtp {
    let layers = metadata.mtp_layers();
    match Draft::of(metadata, shapes.keys().copied()) {
        _ if layers.is_empty() || layers.start == 0 => Mtp::Without,
        Some(_) => Mtp::Only,
        None => Mtp::IfAny,
    }
}

type Readable<'a> = (Model, Box<dyn Storage + 'a>);

fn original_model<'a>(
    opened: &'a Opened<'a>,
    library: &Library,
    fuses_experts: bool,
    drafts: &DraftOptions,
    reporter: &'a dyn Reporter,
) -> Result<Readable<'a>> {
    let files = match opened {
        Opened::Files(files) => files,
        Opened::Gguf(base, adapters) => {
            let model = gguf_base::merge(base, adapters, library, &Silent)?;
            return Ok((model, Box::new(base.clone())));
        }
    };
    let options = SourceOptions {
        library,
        vocab_only: false,
        vocabulary: None,
        with_projector: false,
        drafts,
    };
    let (mut source, _) = SourceModel::open(files, &options, reporter)?;
    if fuses_experts {
        source.fuse_experts()?;
    }
    let weights = source.fetch_weights()?;
    let mut model = source.main(&Silent)?;
    if let Some(adapters) = files.adapters() {
        gguf_base::add_factors(&mut model, Factors::default(), adapters, &Silent)?;
    }
    Ok((model, Box::new(weights)))
}

fn original_projector<'a>(
    opened: &'a Opened<'a>,
    library: &Library,
    reporter: &'a dyn Reporter,
) -> Result<Readable<'a>> {
    let Opened::Files(files) = opened else {
        return original_model(opened, library, false, &DraftOptions::NONE, reporter);
    };
    let mut source = SourceModel::open_projector(files, library, reporter)?;
    let weights = source.fetch_weights()?;
    Ok((source.main(&Silent)?, Box::new(weights)))
}

fn original_adapter<'a>(
    opened: &'a Opened<'a>,
    library: &Library,
    file: &Path,
    reporter: &'a dyn Reporter,
) -> Result<Readable<'a>> {
    let adapters = opened.adapters().ok_or_else(|| {
        let remedy = "Give what it was made from: --model BASE --lora ADAPTER.";
        Error::invalid(file.display(), "it is an adapter, not a model", remedy)
    })?;
    adapters.fetch()?;
    let exported = Exported::of(opened, library, TensorType::F32, None, reporter)?;
    Ok((exported.model, exported.storage))
}
