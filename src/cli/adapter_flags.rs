//! `--lora` and `--lora-scaled`, as llama.cpp's tools spell them.

use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::source::AdapterChoice;

const PLAIN: &str = "lora";
const SCALED: &str = "lora_scaled";
const HEADING: &str = "Adapters";

/// In the order of the command line, which the derived parser would lose between two flags.
pub struct AdapterFlags(pub Vec<AdapterChoice>);

impl Args for AdapterFlags {
    fn augment_args(command: Command) -> Command {
        let flag =
            |id, long| (Arg::new(id).long(long).action(ArgAction::Append)).help_heading(HEADING);
        let unscaled = flag(PLAIN, "lora")
            .value_name("ADAPTER")
            .value_parser(PathBufValueParser::new().map(plain))
            .help("Apply this LoRA adapter: a folder, Hub id or GGUF file. Repeat it for several");
        let with_scale = flag(SCALED, "lora-scaled")
            .value_name("ADAPTER:SCALE")
            .value_parser(scaled)
            .help("Apply this adapter with its factors multiplied by SCALE");
        command.args([unscaled, with_scale])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for AdapterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let placed = |id| {
            let lists = matches
                .get_many::<Vec<AdapterChoice>>(id)
                .into_iter()
                .flatten();
            matches.indices_of(id).into_iter().flatten().zip(lists)
        };
        let mut lists = Vec::from_iter(placed(PLAIN).chain(placed(SCALED)));
        lists.sort_by_key(|&(place, _)| place);
        Ok(Self(
            lists
                .into_iter()
                .flat_map(|(_, list)| list.clone())
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// Commas separate adapters, unless they are part of a path that exists.
fn plain(value: PathBuf) -> Vec<AdapterChoice> {
    let locations = match value.to_str().filter(|_| !value.exists()) {
        Some(list) => list.split(',').map(PathBuf::from).collect(),
        None => vec![value],
    };
    let choice = |location| AdapterChoice {
        location,
        scale: 1.0,
    };
    locations.into_iter().map(choice).collect()
}

fn scaled(value: &str) -> Result<Vec<AdapterChoice>, String> {
    // An address or a Windows path has a colon of its own.
    let one = |item: &str| {
        let (location, scale) = item.rsplit_once(':')?;
        Some(AdapterChoice {
            location: Some(location).filter(|it| !it.is_empty())?.into(),
            scale: scale.parse().ok().filter(|scale: &f32| scale.is_finite())?,
        })
    };
    let whole = one(value).filter(|choice| Path::exists(&choice.location));
    let choices = whole.map(|choice| vec![choice]);
    (choices.or_else(|| value.split(',').map(one).collect()))
        .ok_or("write the adapter, a colon and a number, for example my-adapter:0.5".into())
}
