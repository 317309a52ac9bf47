//! What the user asks of a plan.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::calibration::CalibrationOptions;
use super::files::Splitting;
use super::importance::ImportanceOptions;
use super::preset::Preset;
use super::types::TypeOptions;
use crate::gguf::Metadata;

#[derive(Default)]
pub struct PlanOptions {
    pub types: TypeOptions,
    pub importance: Option<ImportanceOptions>,
    pub calibration: Option<CalibrationOptions>,
    pub allow_requantize: bool,
    pub prune_layers: BTreeSet<u64>,
    pub key_overrides: Metadata,
    pub splitting: Splitting,
    /// Write only this part, counted from 1.
    pub only_part: Option<NonZeroUsize>,
}

pub struct Target {
    pub preset: &'static Preset,
    /// Of the whole model. Parts are named after it.
    pub path: PathBuf,
}
