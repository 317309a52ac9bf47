//! The flags that choose each tensor's type to fit a size.

use std::num::NonZeroU64;

use clap::{ArgGroup, Args};

use super::values::byte_size;
use crate::calibrate::Budget;

const HEADING: &str = "Calibration";

#[derive(Args)]
#[command(group = ArgGroup::new("budget").conflicts_with_all(["dry_run", "like", "pure", "only_split"]))]
pub struct BudgetFlags {
    /// Calibrate, and choose each tensor's type to fit this size, such as 4.5G
    #[arg(long, value_name = "SIZE", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = byte_size)]
    target_size: Option<NonZeroU64>,
    /// Like --target-size, but in bits per weight
    #[arg(long, value_name = "BITS", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = bits_per_weight)]
    target_bpw: Option<f64>,
}

impl BudgetFlags {
    pub fn budget(&self) -> Option<Budget> {
        let by_size = self.target_size.map(|bytes| Budget::Bytes(bytes.get()));
        by_size.or(self.target_bpw.map(Budget::BitsPerWeight))
    }
}

fn bits_per_weight(text: &str) -> Result<f64, &'static str> {
    let bits = text.parse().ok().filter(|bits| (1.0..=32.0).contains(bits));
    bits.ok_or("expected a number from 1 to 32, such as 4.25")
}
