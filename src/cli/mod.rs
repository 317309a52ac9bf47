//! Arguments and display. This is the only code that prints.

mod archs;
mod calibration;
mod convert;
mod edit;
mod eval;
mod imatrix;
mod inspect;
mod options;
mod plot;
mod quantize;
mod run;
mod signals;
mod summary;
mod terminal;
mod tokenize;
mod update_hashes;
mod verify;

use std::process::ExitCode;
use std::{env, io};

use clap::{Parser, Subcommand};

use crate::error::Result;
use crate::verify::{RENDERER_ARGUMENT, serve_as_renderer};
use terminal::Terminal;

const EXAMPLES: &str = "\
Examples:
  convert --model HuggingFaceTB/SmolLM2-135M-Instruct --outtype Q4_K_M
  convert --model ./my-model out.gguf
  convert quantize Q4_K_M out.gguf
  convert verify out-Q4_K_M.gguf --model ./my-model";

/// Turn a Hugging Face model into a quantized, checked GGUF file
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, arg_required_else_help = true, args_override_self = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[group(skip)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    convert: convert::Arguments,
}

#[derive(Subcommand)]
enum Command {
    /// Write a GGUF file in another type, or split or merge it
    Quantize(Box<quantize::Arguments>),
    /// Check any GGUF file, alone or against its source model
    Verify(verify::Arguments),
    /// Continue a prompt, to see that a GGUF file talks
    Run(run::Arguments),
    /// Measure what GGUF files lose against a reference: perplexity and KL divergence
    Eval(eval::Arguments),
    /// Make an importance matrix, for --imatrix or llama-quantize
    Imatrix(imatrix::Arguments),
    /// Show the keys and tensors of a GGUF file
    Inspect(inspect::Arguments),
    /// Set or remove keys of a GGUF file, or replace its chat template
    Edit(edit::Arguments),
    /// List the architectures that can be converted
    Archs(archs::Arguments),
    /// Recompute the table of pre-tokenizer hashes from its repositories
    UpdateHashes(update_hashes::Arguments),
    /// Turn text into a GGUF file's token ids, or ids into text, as llama.cpp does
    Tokenize(tokenize::Arguments),
}

/// Runs the program on the process's arguments.
pub fn run_command_line() -> ExitCode {
    if env::args_os()
        .nth(1)
        .is_some_and(|word| word == RENDERER_ARGUMENT)
    {
        let served = serve_as_renderer(io::stdin(), io::stdout());
        return served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    signals::clean_up_on_signals();
    let terminal = Terminal::default();
    match run(Arguments::parse(), &terminal) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal.error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    match arguments.command {
        None => convert::run(arguments.convert, terminal),
        Some(Command::Quantize(arguments)) => quantize::run(*arguments, terminal),
        Some(Command::Verify(arguments)) => verify::run(arguments, terminal),
        Some(Command::Eval(arguments)) => eval::run(arguments, terminal),
        Some(Command::Imatrix(arguments)) => imatrix::run(arguments, terminal),
        Some(Command::Run(arguments)) => run::run(arguments, terminal),
        Some(Command::Archs(arguments)) => archs::run(arguments, terminal),
        Some(Command::Edit(arguments)) => edit::run(arguments, terminal),
        Some(Command::Inspect(arguments)) => inspect::run(arguments, terminal),
        Some(Command::UpdateHashes(arguments)) => update_hashes::run(arguments, terminal),
        Some(Command::Tokenize(arguments)) => tokenize::run(arguments, terminal),
    }
}

/// Exits with status 2, as clap does for the mistakes that it finds itself.
fn wrong_usage(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{message}\n")).exit()
}
