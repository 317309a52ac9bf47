//! `convert run`.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;

use super::options::ThreadOption;
use super::terminal::Terminal;
use crate::error::Result;
use crate::job::{self, RunOptions, Stop};
use crate::report::Reporter;

#[derive(Args)]
pub struct Arguments {
    /// A GGUF file
    file: PathBuf,
    /// The text to continue
    prompt: String,
    /// The most tokens to generate
    #[arg(short = 'n', long, value_name = "N", default_value_t = 64)]
    max_tokens: usize,
    /// Put the prompt in the file's chat template, as a user's turn
    #[arg(long)]
    chat: bool,
    /// Start the model's reply with this text
    #[arg(long, value_name = "TEXT")]
    reply: Option<String>,
    /// Read the prompt this many tokens at a time, to use less memory [default: all at once]
    #[arg(short, long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Save the prompt's ids, and the logits after each of them
    #[arg(long, value_name = "FILE.safetensors")]
    logits: Option<PathBuf>,
    /// Print the ids, the text and why it stopped as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: ThreadOption,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let options = RunOptions {
        file: arguments.file,
        prompt: arguments.prompt,
        chat: arguments.chat,
        reply: arguments.reply,
        batch_len: arguments.batch_size,
        max_tokens: arguments.max_tokens,
        logits: arguments.logits,
        threads: arguments.threads.count(),
    };
    if arguments.json {
        let unshown = |_: &str| Ok(ControlFlow::Continue(()));
        return terminal.print_json(&job::complete(&options, &unshown, terminal)?);
    }
    let completion = job::complete(&options, &|text| terminal.print_part(text), terminal)?;
    terminal.print("")?;
    if completion.stopped_by == Stop::Context {
        terminal.note("the model's context is full");
    } else if completion.stopped_by == Stop::Token && completion.text.is_empty() {
        terminal.note("the first token was a stop token; a chat model may need --chat");
    }
    Ok(())
}
