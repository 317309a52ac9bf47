//! Matches a calibration text to a model, before any work starts.

use std::num::NonZeroUsize;
use std::path::Path;

use super::model::Model;
use crate::chunks::{Chunks, Text};
use crate::error::Result;
use crate::gguf::{Metadata, keys};
use crate::graph::Decoder;
use crate::quant::{ScaledRows, TensorType};
use crate::report::Reporter;

const KEYS: [&str; 3] = [
    keys::CALIBRATION_METHOD,
    "quantize.calibration.text",
    "quantize.calibration.token_count",
];

pub struct CalibrationOptions {
    pub text: Text,
    pub chunk_count: NonZeroUsize,
}

pub fn open(
    options: &CalibrationOptions,
    model: &Model,
    reporter: &dyn Reporter,
) -> Result<Chunks> {
    let CalibrationOptions { text, chunk_count } = options;
    Decoder::require_support(&model.label, &model.metadata)?;
    let chunks = Chunks::cut(text, *chunk_count, &model.label, &model.metadata)?;
    if chunks.count() < chunk_count.get() {
        let (label, count) = (&text.label, chunks.count());
        reporter.note(&format!(
            "{label} fills only {count} of {chunk_count} chunks"
        ));
    }
    Ok(chunks)
}

/// Replaces the keys of any earlier calibration. The text's folders stay private.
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
    let file = Path::new(&options.text.label)
        .file_name()
        .unwrap_or_default();
    let has_feedback = calibrated.iter().any(|&ty| ScaledRows::supports(ty));
    metadata.set(
        method,
        if has_feedback {
            "importance and error feedback"
        } else {
            "importance"
        },
    );
    metadata.set(text, &*file.to_string_lossy());
    metadata.set(token_count, chunks.tokens.len() as u32);
}
