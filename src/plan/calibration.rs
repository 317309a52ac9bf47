//! Matches a calibration text to a model, before any work starts.

use std::num::NonZeroUsize;

use crate::chunks::{Chunks, Text};
use crate::error::Result;
use crate::gguf::{Metadata, keys};
use crate::graph::Network;
use crate::model::Model;
use crate::quant::TensorType;
use crate::report::Reporter;

const KEYS: [&str; 3] = [
    keys::CALIBRATION_METHOD,
    "quantize.calibration.text",
    "quantize.calibration.token_count",
];

pub struct CalibrationOptions {
    /// At least one.
    pub texts: Vec<Text>,
    pub chunk_count: NonZeroUsize,
}

pub fn open(
    options: &CalibrationOptions,
    model: &Model,
    reporter: &dyn Reporter,
) -> Result<Chunks> {
    let CalibrationOptions { texts, chunk_count } = options;
    model.refuse_draft()?;
    Network::require_graph(&model.label, &model.metadata)?;
    let chunks = Chunks::mix(texts, *chunk_count, &model.label, &model.metadata)?;
    if chunks.count() < chunk_count.get() {
        let labels = Vec::from_iter(texts.iter().map(|text| &*text.label)).join(" and ");
        let (verb, count) = (
            if texts.len() == 1 { "fills" } else { "fill" },
            chunks.count(),
        );
        reporter.note(&format!(
            "{labels} {verb} only {count} of {chunk_count} chunks"
        ));
    }
    Ok(chunks)
}

/// Replaces the keys of any earlier calibration.
pub fn record(
    calibration: Option<(&CalibrationOptions, &Chunks)>,
    calibrated: &[TensorType],
    metadata: &mut Metadata,
) {
    for key in KEYS {
        metadata.remove(key);
    }
    let Some((options, chunks)) = calibration.filter(|_| !calibrated.is_empty()) else {
        return;
    };
    let [method, text, token_count] = KEYS;
    let files = Vec::from_iter(options.texts.iter().map(Text::file_name));
    metadata.set(method, "importance and error feedback");
    metadata.set(text, files.join(", "));
    metadata.set(token_count, chunks.tokens.len() as u32);
}
