//! `convert imatrix`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::options::ExaminingOptions;
use super::terminal::Terminal;
use crate::calibrate::DEFAULT_CHUNKS;
use crate::error::Result;
use crate::job::{self, ImatrixOptions, ImatrixSummary, Source};

#[derive(Args)]
pub struct Arguments {
    /// A GGUF file, a folder or a Hub id
    model: PathBuf,
    /// A text to run the model on; may be given several times [default: a built-in one]
    #[arg(long, value_name = "FILE")]
    text: Vec<PathBuf>,
    /// The most chunks of 512 tokens to run
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CHUNKS)]
    chunks: NonZeroUsize,
    /// The file to write
    #[arg(short, long, value_name = "OUT", default_value = "imatrix.gguf")]
    output: PathBuf,
    /// A branch, tag or commit on the Hub [default: main]
    #[arg(long, value_name = "REV")]
    revision: Option<String>,
    #[command(flatten)]
    options: ExaminingOptions,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let options = ImatrixOptions {
        model: Source::new(arguments.model, arguments.revision),
        library: arguments.options.library.open()?,
        texts: arguments.text,
        max_chunks: arguments.chunks,
        output: arguments.output,
        threads: arguments.options.threads.count(),
    };
    let ImatrixSummary {
        entries,
        chunks,
        bytes,
    } = job::make_imatrix(&options, terminal)?;
    let path = options.output.to_string_lossy();
    if arguments.options.json {
        return terminal.print_json(&json!({
            "path": path,
            "bytes": bytes,
            "entries": entries,
            "chunks": chunks.count(),
            "chunk_size": chunks.len,
        }));
    }
    if terminal.is_quiet {
        return Ok(());
    }
    let size = HumanBytes(bytes);
    terminal.print(&format!(
        "wrote {path}: {size}\n  {entries} entries, from {chunks}"
    ))
}
