//! `convert imatrix`.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::calibration_flags::ChunkFlags;
use super::options::ExaminingOptions;
use super::terminal::{Terminal, write_out};
use super::usage::wrong_usage;
use crate::error::Result;
use crate::job::{self, ImatrixOptions, ImatrixSummary, Source};

#[derive(Args)]
pub struct Arguments {
    /// A GGUF file, a folder or a Hub id
    model: PathBuf,
    /// A text or JSONL file to run the model on; may be given several times [default: a built-in one]
    #[arg(long, value_name = "FILE")]
    text: Vec<PathBuf>,
    /// The most chunks to run [default: 65,536 tokens, which is 128 chunks of 512]
    #[arg(long, value_name = "N")]
    chunks: Option<NonZeroUsize>,
    #[command(flatten)]
    chunk_flags: ChunkFlags,
    /// Only print the text as the model would get it, for `llama-imatrix --parse-special`
    #[arg(long, conflicts_with_all = ["output", "json"])]
    print_text: bool,
    /// The file to write
    #[arg(short, long, value_name = "OUT", default_value = "imatrix.gguf")]
    output: PathBuf,
    /// A branch, tag or commit on the Hub [default: main]
    #[arg(long, value_name = "REV")]
    revision: Option<String>,
    #[command(flatten)]
    options: ExaminingOptions,
}

fn print_text(options: &ImatrixOptions, terminal: &Terminal) -> Result<()> {
    if options.texts.len() > 1 {
        wrong_usage("--print-text takes one text, since several are mixed only as tokens");
    }
    let text = job::rendered_text(options, terminal)?;
    match io::stdout().is_terminal() {
        true => terminal.print(&text),
        // llama.cpp's tools drop one line end from the end of a file.
        false => write_out(|out| writeln!(out, "{text}")),
    }
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let options = ImatrixOptions {
        model: Source::new(arguments.model, arguments.revision),
        library: arguments.options.library.open()?,
        texts: arguments.text,
        chunks: arguments.chunk_flags.options(arguments.chunks),
        output: arguments.output,
        threads: arguments.options.threads.count(),
    };
    if arguments.print_text {
        return print_text(&options, terminal);
    }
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
