//! What a draft's conversion needs beyond the draft's own files.

use std::collections::HashSet;
use std::path::PathBuf;

use super::mtp::Mtp;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::{Checkpoint, Reader, Repository, Tensor, open_repository};

/// EAGLE-3's list of the tokens that its head scores.
const TOKEN_MAP: &str = "d2t";

#[derive(Clone, Default)]
pub struct DraftOptions {
    pub mtp: Mtp,
    /// Take DeepSeek-V4's DSpark draft in place of the model.
    pub dspark: bool,
    /// The folder or Hub id of the model that a draft was trained for.
    pub target: Option<PathBuf>,
}

impl DraftOptions {
    /// For the model alone.
    pub const NONE: Self = Self {
        mtp: Mtp::Without,
        dspark: false,
        target: None,
    };

    /// What the usual name begins with, for a draft that comes out of the model's own folder.
    pub fn name_prefix(&self) -> &'static str {
        match self.mtp {
            Mtp::Only => "mtp-",
            _ if self.dspark => "dspark-",
            _ => "",
        }
    }

    pub fn open_target<'a>(
        &self,
        reporter: &'a dyn Reporter,
    ) -> Result<Option<Box<dyn Repository + 'a>>> {
        let open = |location: &PathBuf| open_repository(location, None, reporter);
        self.target.as_ref().map(open).transpose()
    }
}

/// A checkpoint has each token's distance from its place in the list, and llama.cpp reads ids. It
/// writes a logit at each of them unchecked, so they are checked here.
pub(super) fn resolve_token_map(checkpoint: &mut Checkpoint, vocabulary_size: u64) -> Result<()> {
    if !checkpoint.has(TOKEN_MAP) {
        return Ok(());
    }
    let refusal = |fault: String| {
        Error::invalid(
            checkpoint.label(),
            format!("tensor {TOKEN_MAP} {fault}"),
            "Give --target-model-dir the model that the draft was trained for, or download the \
             draft again.",
        )
    };
    let distances = checkpoint.tensor(TOKEN_MAP)?;
    if distances.len() > vocabulary_size {
        let fault = format!("lists more than the target's {vocabulary_size} tokens");
        return Err(refusal(fault));
    }
    let mut ids = vec![0.0; distances.len() as usize];
    Reader::new(&*checkpoint).read(&distances, 0, &mut ids)?;
    let mut seen = HashSet::new();
    for (place, id) in ids.iter_mut().enumerate() {
        *id += place as f32;
        if !(0.0..vocabulary_size as f32).contains(id) {
            let fault = format!("lists the id {id}, outside the target's {vocabulary_size} tokens");
            return Err(refusal(fault));
        }
        if !seen.insert(*id as u64) {
            return Err(refusal(format!("lists the id {id} twice")));
        }
    }
    checkpoint.set(TOKEN_MAP, Tensor::from_values(ids));
    Ok(())
}
