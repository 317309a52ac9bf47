//! The flags that run the model to quantize it better.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};

use super::usage::wrong_usage;
use super::values::{byte_size, resembles_type};
use crate::calibrate::{self, Budget};
use crate::chunks::Text;
use crate::error::Result;
use crate::gguf::split;
use crate::plan::CalibrationOptions;

const HEADING: &str = "Calibration";

/// All their activations are held at once.
const MAX_CHUNKS: usize = 1024;

#[derive(Args)]
#[command(group = ArgGroup::new("calibrated").multiple(true).conflicts_with("imatrix"))]
#[command(group = ArgGroup::new("budget").conflicts_with_all(["dry_run", "like", "pure", "only_split"]))]
pub struct CalibrationFlags {
    /// Run the model on a text, and quantize it so that its answers change least [default text: built in]
    #[arg(long, value_name = "TEXT", help_heading = HEADING, group = "calibrated")]
    calibrate: Option<Option<PathBuf>>,
    /// Use this many chunks of 512 tokens [default: 32]
    #[arg(long, value_name = "N", help_heading = HEADING, requires = "calibrated")]
    #[arg(value_parser = chunk_count)]
    chunks: Option<NonZeroUsize>,
    /// Calibrate, and choose each tensor's type to fit this size, such as 4.5G
    #[arg(long, value_name = "SIZE", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = byte_size)]
    target_size: Option<NonZeroU64>,
    /// The same, in bits per weight
    #[arg(long, value_name = "BITS", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = bits_per_weight)]
    target_bpw: Option<f64>,
}

impl CalibrationFlags {
    pub fn text_file(&self) -> Option<&PathBuf> {
        self.calibrate.as_ref()?.as_ref()
    }

    pub fn budget(&self) -> Option<Budget> {
        let by_size = self.target_size.map(|bytes| Budget::Bytes(bytes.get()));
        by_size.or(self.target_bpw.map(Budget::BitsPerWeight))
    }

    pub fn options(&self) -> Result<Option<CalibrationOptions>> {
        if self.calibrate.is_none() && self.budget().is_none() {
            return Ok(None);
        }
        Ok(Some(CalibrationOptions {
            text: (self.text_file())
                .map_or_else(|| Ok(calibrate::builtin_text()), |path| read(path))?,
            chunk_count: self.chunks.unwrap_or(calibrate::USUAL_CHUNKS),
        }))
    }
}

fn read(path: &Path) -> Result<Text> {
    // The text is optional, so the flag takes the next word whatever it was meant as.
    if split::has_gguf_ending(path) || (resembles_type(path.as_os_str()) && !path.exists()) {
        wrong_usage(&format!(
            "{path:?} stands where the calibration text goes. For the built-in text, put \
             --calibrate last or before another flag"
        ));
    }
    Text::read(path)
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
