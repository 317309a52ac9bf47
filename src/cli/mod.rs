//! Arguments and display. This is the only code that prints.

mod archs;
mod calibration;
mod completions;
mod convert;
mod edit;
mod eval;
mod help;
mod imatrix;
mod inspect;
mod next_step;
mod options;
mod plot;
mod quantize;
mod run;
mod script;
mod summary;
mod terminal;
mod tokenize;
mod update_hashes;
mod verify;

use std::ffi::OsString;
use std::path::{self, Path};
use std::process::{self, ExitCode};
use std::{env, io, mem};

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::Result;
use crate::gguf::split;
use crate::pipeline::discard_unfinished;
use crate::platform;
use crate::verify::{RENDERER_ARGUMENT, allow_renderer, serve_as_renderer};
use terminal::Terminal;

/// Turn a Hugging Face model into a quantized, checked GGUF file
#[derive(Parser)]
#[command(version, arg_required_else_help = true, args_override_self = true)]
#[command(args_conflicts_with_subcommands = true)]
#[group(skip)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    convert: convert::Arguments,
    /// Print only results, warnings and errors
    #[arg(short, long, global = true, display_order = 100)]
    quiet: bool,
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
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Arguments),
}

/// Runs the program on the process's arguments.
pub fn run_command_line() -> ExitCode {
    let mut words = Vec::from_iter(env::args_os());
    if words.get(1).is_some_and(|word| word == RENDERER_ARGUMENT) {
        let served = serve_as_renderer(io::stdin(), io::stdout());
        return served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    allow_renderer();
    platform::on_stop_signal(|exit| discard_unfinished(exit));
    let arguments = parse(&mut words);
    let terminal = Terminal::new(arguments.quiet);
    match run(arguments, &terminal) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal.error(&error);
            ExitCode::FAILURE
        }
    }
}

fn command() -> clap::Command {
    help::add_to(script::with_lacking_flags(Arguments::command()))
}

fn parse(words: &mut [OsString]) -> Arguments {
    // After any flag, clap would take a command's name for the model's folder.
    if let [_, flag, name, ..] = words
        && (flag == "-q" || flag == "--quiet")
        && Command::has_subcommand(&name.to_string_lossy())
    {
        mem::swap(flag, name);
    }
    // Before parsing, which would stumble over the intended command's arguments.
    if let Some(first) = words.get(1)
        && !first.to_string_lossy().starts_with('-')
        && !(first == "help" || Command::has_subcommand(&first.to_string_lossy()))
        && !words.iter().any(|word| word == "--remote")
        && !(words.iter())
            .any(|word| word == "--model" || word.as_encoded_bytes().starts_with(b"--model="))
    {
        refuse_stray_word(first.as_ref());
    }
    let matches = command()
        .try_get_matches_from(&*words)
        .unwrap_or_else(|error| {
            let is_help = error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
            if is_help || !error.use_stderr() {
                error.exit();
            }
            if let Some(first) = words.get(1) {
                refuse_mistyped_command(first.as_ref());
            }
            exit_with_usage_error(error.to_string().trim_end())
        });
    if matches.subcommand().is_none() {
        script::refuse_lacking_flags(&matches);
    }
    Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// A lone word that names no folder is likelier a slip than a Hub id without an owner.
fn refuse_stray_word(word: &Path) {
    refuse_mistyped_command(word);
    let (text, program) = (word.to_string_lossy(), help::program());
    if split::has_gguf_ending(word) && !word.is_dir() {
        wrong_usage(&format!(
            "{text:?} stands where the model goes. Name a folder or Hub id with --model, or start \
             from a GGUF file with `{program} quantize`"
        ));
    } else if !word.exists() && !text.contains(path::is_separator) {
        wrong_usage(&format!(
            "{text:?} is neither a command nor a folder. `{program} --help` lists the commands; \
             name a model on the Hub as owner/name, or with --model"
        ));
    }
}

fn refuse_mistyped_command(word: &Path) {
    let (text, program) = (word.to_string_lossy(), help::program());
    if word.exists() || text.starts_with('-') || text.contains(['/', '.']) {
        return;
    }
    let all = Arguments::command();
    let names = all.get_subcommands().map(clap::Command::get_name);
    let scored = names.map(|name| (strsim::jaro(name, &text.to_lowercase()), name));
    if let Some((0.8.., name)) = scored.max_by(|a, b| a.0.total_cmp(&b.0))
        && name != text
    {
        wrong_usage(&format!(
            "{text:?} is neither a command nor a folder. Did you mean `{program} {name}`?"
        ));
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
        Some(Command::Completions(arguments)) => completions::run(arguments),
    }
}

fn wrong_usage(message: &str) -> ! {
    exit_with_usage_error(&format!("error: {message}"))
}

fn exit_with_usage_error(text: &str) -> ! {
    terminal::write_err(text);
    process::exit(2)
}
