//! `convert completions`.

use clap::{Args, Command};
use clap_complete::Shell;

use super::help;
use super::terminal::write_out;
use crate::error::Result;

#[derive(Args)]
pub struct Arguments {
    shell: Shell,
}

/// Only for the name that was typed: someone who types `hf2gguf` may have another `convert`.
pub fn run(arguments: Arguments, whole: &Command) -> Result<()> {
    let name = help::program();
    // With the paths among them, zsh would expect a command only after those.
    let is_offered = |flag: &&clap::Arg| !flag.is_hide_set() && !flag.is_positional();
    let mut offered = Command::new(name)
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments().filter(is_offered))
        .groups(
            whole
                .get_groups()
                .filter(|group| group.get_args().next().is_none()),
        )
        .subcommands(whole.get_subcommands());
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut offered, name, &mut script);
    write_out(|out| out.write_all(&script))
}
