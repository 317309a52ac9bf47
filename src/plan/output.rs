//! The model in one preset.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::files::OutputFile;
use super::preset::Preset;
use crate::error::{Error, Result, abridged};
use crate::gguf::{TensorInfo, split};
use crate::quant::TensorType;
use crate::report::Reporter;

pub struct Output {
    pub preset: &'static Preset,
    /// Of the whole model.
    pub path: PathBuf,
    /// Those to write, which may be only one of `part_count`.
    pub files: Vec<OutputFile>,
    pub part_count: usize,
    /// Of each of the model's tensors, whichever part holds it.
    pub types: Vec<TensorType>,
    /// The type of each tensor whose rows forced another than the one asked for.
    pub(super) fallbacks: Vec<TensorType>,
}

impl Output {
    /// Those of the files to write.
    pub fn tensors(&self) -> impl Iterator<Item = &TensorInfo> + Clone {
        self.files.iter().flat_map(|file| &file.tensors)
    }

    /// Whether all of its parts are to be written.
    pub fn is_whole(&self) -> bool {
        self.files.len() == self.part_count
    }

    /// The path of a file that goes with it, such as `out.Modelfile` for `out.gguf`.
    pub fn beside(&self, ending: &str) -> PathBuf {
        match split::has_gguf_ending(&self.path) {
            true => self.path.with_extension(ending),
            false => self.path.with_added_extension(ending),
        }
    }

    pub fn report_fallbacks(&self, reporter: &dyn Reporter) {
        if !self.fallbacks.is_empty() {
            reporter.note(&format!(
                "{} tensors have rows that do not divide evenly into {}'s blocks; they use {} instead",
                self.fallbacks.len(),
                self.preset.name,
                abridged(BTreeSet::from_iter(&self.fallbacks))
            ));
        }
    }

    /// `part` is counted from 1.
    pub(super) fn keep_only(&mut self, part: NonZeroUsize) -> Result<()> {
        if part.get() > self.part_count {
            let cause = format!(
                "there is no part {part}: the output has only {}",
                self.part_count
            );
            let remedy = "Run with --dry-run to list the parts.";
            return Err(Error::invalid(self.path.display(), cause, remedy));
        }
        self.files = vec![self.files.swap_remove(part.get() - 1)];
        Ok(())
    }
}
