//! The flags that run the model to quantize it better.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgGroup, Args};

use super::values::{byte_size, resembles_type};
use crate::calibrate::{self, Budget};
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
#[command(group = ArgGroup::new("budget").conflicts_with_all(["dry_run", "like", "pure", "only_split"]))]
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
    /// Calibrate, and choose each tensor's type to fit this size, such as 4.5G
    #[arg(long, value_name = "SIZE", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = byte_size)]
    target_size: Option<NonZeroU64>,
    /// Like --target-size, but in bits per weight
    #[arg(long, value_name = "BITS", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = bits_per_weight)]
    target_bpw: Option<f64>,
}

impl CalibrationFlags {
    pub fn text_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.calibrate.iter().filter(|path| *path != BUILT_IN)
    }

    pub fn budget(&self) -> Option<Budget> {
        let by_size = self.target_size.map(|bytes| Budget::Bytes(bytes.get()));
        by_size.or(self.target_bpw.map(Budget::BitsPerWeight))
    }

    pub fn options(&self) -> Result<Option<CalibrationOptions>> {
        if self.calibrate.is_empty() && self.budget().is_none() {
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

fn bits_per_weight(text: &str) -> Result<f64, &'static str> {
    let bits = text.parse().ok().filter(|bits| (1.0..=32.0).contains(bits));
    bits.ok_or("expected a number from 1 to 32, such as 4.25")
}
