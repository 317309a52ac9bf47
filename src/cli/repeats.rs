//! Flags that take one value and were given several. The last one wins, as in llama.cpp's tools,
//! whose users' scripts rely on that.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};
use indexmap::IndexMap;

use crate::gguf::Value;
use crate::report::Reporter;

/// `words` have been parsed once already. They are parsed again with every value kept.
pub fn note_overridden(program: Command, words: &[OsString], reporter: &dyn Reporter) {
    let collecting = keeping_every_value(program.clone()).mut_subcommands(keeping_every_value);
    let Ok(matches) = collecting.try_get_matches_from(words) else {
        return;
    };
    let subcommand = (matches.subcommand())
        .and_then(|(name, matches)| Some((program.find_subcommand(name)?, matches)));
    let (command, matches) = subcommand.unwrap_or((&program, &matches));
    if let Ok(Some(overrides)) = matches.try_get_many::<(String, Value)>("override_kv") {
        note_overridden_keys(&Vec::from_iter(overrides), reporter);
    }
    for flag in command.get_arguments().filter(|flag| takes_one_value(flag)) {
        let values = matches.get_raw(flag.get_id().as_str());
        let values = Vec::from_iter(values.into_iter().flatten());
        if let (Some(name), [earlier @ .., last]) = (flag.get_long(), &values[..])
            && earlier.iter().any(|value| value != last)
        {
            reporter.note(&format!(
                "--{name} is given more than once; only the last value, {}, is used",
                last.display()
            ));
        }
    }
}

fn note_overridden_keys(overrides: &[&(String, Value)], reporter: &dyn Reporter) {
    let kept = IndexMap::<_, _>::from_iter(overrides.iter().map(|(key, value)| (key, value)));
    for (key, last) in kept {
        if (overrides.iter()).any(|(other, value)| other == key && value != last) {
            reporter.note(&format!(
                "--override-kv sets {key} more than once; only the last value, {last}, is used"
            ));
        }
    }
}

fn keeping_every_value(command: Command) -> Command {
    command.mut_args(|flag| match takes_one_value(&flag) {
        true => flag.action(ArgAction::Append),
        false => flag,
    })
}

fn takes_one_value(flag: &Arg) -> bool {
    !flag.is_positional() && matches!(flag.get_action(), ArgAction::Set)
}
