//! Wrong usage, which ends the program with status 2.

use std::path::{self, Path};
use std::process;

use clap::Command;

use super::{help, terminal};
use crate::gguf::split;

pub fn wrong_usage(message: &str) -> ! {
    exit_with_usage_error(&format!("error: {message}"))
}

pub fn exit_with_usage_error(text: &str) -> ! {
    terminal::write_err(text);
    process::exit(2)
}

/// clap adds `help` only as it parses.
pub fn is_command(word: &Path, program: &Command) -> bool {
    word == "help" || program.find_subcommand(word).is_some()
}

/// A lone word that names no folder is likelier a slip than a Hub id without an owner.
pub fn refuse_stray_word(word: &Path, program: &Command) {
    refuse_mistyped_command(word, program);
    let (text, typed) = (word.to_string_lossy(), help::program());
    if split::has_gguf_ending(word) && !word.is_dir() {
        wrong_usage(&format!(
            "{text:?} stands where the model goes. Name a folder or Hub id with --model, or start \
             from a GGUF file with `{typed} quantize`"
        ));
    } else if !word.exists() && !text.contains(path::is_separator) {
        wrong_usage(&format!(
            "{text:?} is neither a command nor a folder. `{typed} --help` lists the commands; \
             name a model on the Hub as owner/name, or with --model"
        ));
    }
}

pub fn refuse_mistyped_command(word: &Path, program: &Command) {
    let (text, typed) = (word.to_string_lossy(), help::program());
    if word.exists() || text.starts_with('-') || text.contains(['/', '.']) {
        return;
    }
    let names = program.get_subcommands().map(Command::get_name);
    let names = names.filter(|&name| name != "help");
    let scored = names.map(|name| (strsim::jaro(name, &text.to_lowercase()), name));
    if let Some((0.8.., name)) = scored.max_by(|a, b| a.0.total_cmp(&b.0))
        && name != text
    {
        wrong_usage(&format!(
            "{text:?} is neither a command nor a folder. Did you mean `{typed} {name}`?"
        ));
    }
}
