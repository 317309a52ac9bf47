//! The flags that run the model to quantize it better.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgGroup, Args};

use super::values::resembles_type;
use crate::calibrate;
use crate::chunks::Text;
use crate::error::Result;
use crate::gguf::split;
use crate::plan::CalibrationOptions;

const HEADING: &str = "Calibration";
/// Stands for `--calibrate` without a file. No argument can hold a NUL.
const BUILT_IN: &str = "\0";

/// All their activations are held at once.
const MAX_CHUNKS: usize = 1024;

#[derive(Args)]
#[command(group = ArgGroup::new("calibrated").multiple(true).conflicts_with("imatrix"))]
pub struct CalibrationFlags {
    /// Run the model on a text file, and quantize it so that its answers change least. Repeat the
    /// flag to mix several texts [default: a built-in text]
    #[arg(long, value_name = "TEXT", help_heading = HEADING, group = "calibrated")]
    #[arg(num_args = 0..=1, default_missing_value = BUILT_IN)]
    #[arg(value_parser = PathBufValueParser::new().try_map(text_path))]
    calibrate: Vec<PathBuf>,
    /// Calibrate on this many chunks of 512 tokens [default: 32]
    #[arg(long, value_name = "N", help_heading = HEADING, requires = "calibrated")]
    #[arg(value_parser = chunk_count)]
    chunks: Option<NonZeroUsize>,
}

impl CalibrationFlags {
    pub fn text_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.calibrate.iter().filter(|path| *path != BUILT_IN)
    }

    /// `is_implied` by another flag, calibration needs no `--calibrate`.
    pub fn options(&self, is_implied: bool) -> Result<Option<CalibrationOptions>> {
        if self.calibrate.is_empty() && !is_implied {
            return Ok(None);
        }
        let paths = indexmap::IndexSet::<_>::from_iter(self.text_files());
        let texts = paths.into_iter().map(|path| Text::read(path));
        let mut texts: Vec<Text> = texts.collect::<Result<_>>()?;
        if texts.is_empty() || self.calibrate.iter().any(|path| path == BUILT_IN) {
            texts.push(calibrate::builtin_text());
        }
        Ok(Some(CalibrationOptions {
            texts,
            chunk_count: self.chunks.unwrap_or(calibrate::DEFAULT_CHUNKS),
        }))
    }
}

/// The text is optional, so the flag takes the next word whatever it was meant as.
fn text_path(path: PathBuf) -> Result<PathBuf, String> {
    let what = if path.is_dir() {
        "a folder"
    } else if split::has_gguf_ending(&path) {
        "a GGUF file"
    } else if resembles_type(path.as_os_str()) && !path.exists() {
        "a type"
    } else {
        return Ok(path);
    };
    Err(format!(
        "{what} stands where the calibration text goes. To use the built-in text, put --calibrate \
         last or before another flag. An importance matrix is given with --imatrix"
    ))
}

fn chunk_count(text: &str) -> Result<NonZeroUsize, String> {
    let count = text
        .parse()
        .ok()
        .filter(|count: &NonZeroUsize| count.get() <= MAX_CHUNKS);
    count.ok_or(format!("expected a number from 1 to {MAX_CHUNKS}"))
}
