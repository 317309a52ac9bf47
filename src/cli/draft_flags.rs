//! The flags for multi-token prediction layers and for draft models.

use std::path::PathBuf;

use clap::Args;

use crate::model::{DraftOptions, Mtp};

const HEADING: &str = "Speculative decoding";

#[derive(Args)]
pub struct DraftFlags {
    /// Write only the multi-token prediction (MTP) layers, as a draft for llama-server's -md
    #[arg(long, help_heading = HEADING, group = "mtp_choice")]
    #[arg(conflicts_with_all = ["mmproj", "vocab_only", "lora_only", "modelfile"])]
    #[arg(conflicts_with_all = ["calibrated", "prune_layers"])]
    mtp: bool,
    /// Include the MTP layers, even if some runtimes cannot load the file then
    #[arg(long, help_heading = HEADING, group = "mtp_choice")]
    #[arg(conflicts_with_all = ["mmproj", "vocab_only", "lora_only"])]
    with_mtp: bool,
    /// Leave out any MTP layers
    #[arg(long, visible_alias = "no-nextn", help_heading = HEADING, group = "mtp_choice")]
    no_mtp: bool,
    /// Write only the DSpark draft that a DeepSeek-V4 checkpoint holds
    #[arg(long, help_heading = HEADING, group = "mtp_choice")]
    #[arg(conflicts_with_all = ["mmproj", "vocab_only", "lora_only", "modelfile"])]
    #[arg(conflicts_with_all = ["calibrated", "prune_layers"])]
    dspark: bool,
    /// For a draft such as EAGLE-3 or DFlash, the folder or Hub id of the model that it drafts for
    #[arg(long, value_name = "SOURCE", help_heading = HEADING)]
    target_model_dir: Option<PathBuf>,
}

impl DraftFlags {
    pub fn options(&self) -> DraftOptions {
        let mtp = match self {
            Self { mtp: true, .. } => Mtp::Only,
            Self { with_mtp: true, .. } => Mtp::With,
            Self { no_mtp: true, .. } => Mtp::Without,
            _ => Mtp::Usual,
        };
        DraftOptions {
            mtp,
            dspark: self.dspark,
            target: self.target_model_dir.clone(),
        }
    }

    /// Those that need a checkpoint, and whether each is given.
    pub fn for_folders(&self) -> [(&'static str, bool); 4] {
        [
            ("--mtp", self.mtp),
            ("--with-mtp", self.with_mtp),
            ("--dspark", self.dspark),
            ("--target-model-dir", self.target_model_dir.is_some()),
        ]
    }
}
