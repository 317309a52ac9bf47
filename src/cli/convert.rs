//! `convert --model SOURCE`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;

use super::options::{LibraryOption, OutputOptions, Presets, output_name, presets};
use super::summary;
use super::terminal::Terminal;
use crate::error::Result;
use crate::job::{self, Conversion, OutputName, Source};

#[derive(Args)]
pub struct Arguments {
    /// A model's folder, or its id on the Hugging Face Hub
    #[arg(long, value_name = "SOURCE", required = true)]
    model: Option<PathBuf>,
    /// The file to write, or a folder for it [default: NAME-TYPE.gguf]
    #[arg(value_name = "OUT.gguf")]
    output: Option<PathBuf>,
    /// Such as Q4_K_M, or several with commas [default: the source's 16-bit type]
    #[arg(long, value_name = "TYPE", value_parser = presets)]
    outtype: Option<Presets>,
    /// A branch, tag or commit on the Hub [default: main]
    #[arg(long)]
    revision: Option<String>,
    /// Stream the weights from the Hub instead of storing them
    #[arg(long, conflicts_with = "calibrated")]
    remote: bool,
    /// Merge this PEFT adapter, a folder or Hub id, into the model
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<PathBuf>,
    /// Write the adapter alone, for llama.cpp's --lora
    #[arg(long, conflicts_with_all = ["vocab_only", "imatrix", "calibrated", "prune_layers"])]
    lora_only: bool,
    #[command(flatten)]
    library: LibraryOption,
    /// Force this pre-tokenizer name
    #[arg(long, value_name = "NAME")]
    pre: Option<String>,
    /// Write the tokenizer and keys, without tensors
    #[arg(long, conflicts_with = "calibrated")]
    vocab_only: bool,
    #[command(flatten)]
    options: OutputOptions,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let started = Instant::now();
    let conversion = Conversion {
        source: Source {
            location: arguments.model.expect("clap requires it"),
            revision: arguments.revision,
            adapter: arguments.lora,
        },
        library: arguments.library.open()?,
        forced_pre: arguments.pre,
        vocab_only: arguments.vocab_only,
        adapter_only: arguments.lora_only,
        remote: arguments.remote,
    };
    let json = arguments.options.json;
    let presets = arguments
        .outtype
        .map(|presets| presets.0)
        .unwrap_or_default();
    let name = arguments
        .output
        .map_or(Ok(OutputName::Usual), |path| output_name(path.as_ref()));
    let name = name.unwrap_or_else(|message| super::wrong_usage(&message));
    let production = arguments.options.production(presets, name)?;
    let produced = job::convert(&conversion, &production, terminal)?;
    summary::show(&produced, production.dry_run, json, started, terminal)
}
