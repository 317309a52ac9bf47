//! The flags that several commands share.

use std::ffi::OsStr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use fancy_regex::Regex;

use super::calibration::CalibrationFlags;
use crate::arch::Library;
use crate::error::{Error, Result};
use crate::gguf::{Metadata, Value, keys};
use crate::job::{OutputName, Production};
use crate::parallel;
use crate::plan::{
    ImportanceOptions, PlanOptions, Preset, Splitting, TypeOptions, tensor_type_named,
};
use crate::quant::TensorType;
use crate::source::GgufModel;
use crate::text;

const TYPES: &str = "Tensor types";
const MATRIX: &str = "Importance matrix";
const CHANGES: &str = "Changes to the model";
const SPLIT: &str = "Split files";

#[derive(Args)]
pub struct ThreadOption {
    /// Worker threads [default: all cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
}

impl ThreadOption {
    pub fn count(&self) -> NonZeroUsize {
        self.threads.unwrap_or_else(parallel::core_count)
    }
}

#[derive(Args)]
pub struct LibraryOption {
    /// Add or override architectures with this folder's TOML files
    #[arg(long, value_name = "FOLDER")]
    arch_dir: Vec<PathBuf>,
}

impl LibraryOption {
    pub fn open(&self) -> Result<Library> {
        Library::open(&self.arch_dir)
    }
}

#[derive(Args, Clone, Copy)]
pub struct Style {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// Also print each tensor's type, and what each check found
    #[arg(long)]
    pub verbose: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("split").multiple(true))]
pub struct OutputOptions {
    /// Also write OUT.Modelfile, for `ollama create`
    #[arg(long)]
    modelfile: bool,
    /// Print the plan and the exact size, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Skip the checks of the result
    #[arg(long)]
    no_verify: bool,
    #[command(flatten)]
    pub style: Style,
    #[command(flatten)]
    pub threads: ThreadOption,

    #[command(flatten)]
    pub calibration: CalibrationFlags,

    /// Weigh each column's error by this matrix, as llama-imatrix writes it
    #[arg(long, value_name = "FILE", help_heading = MATRIX)]
    imatrix: Option<PathBuf>,
    /// Use the matrix only for tensors whose name contains TEXT
    #[arg(long, value_name = "TEXT", help_heading = MATRIX, requires = "imatrix")]
    include_weights: Vec<String>,
    /// Do not use the matrix for tensors whose name contains TEXT
    #[arg(long, value_name = "TEXT", help_heading = MATRIX, requires = "imatrix")]
    #[arg(conflicts_with = "include_weights")]
    exclude_weights: Vec<String>,

    /// Give each tensor the type that it has in this file
    #[arg(long, value_name = "OTHER.gguf", help_heading = TYPES)]
    pub like: Option<PathBuf>,
    /// Give every matrix the preset's main type
    #[arg(long, help_heading = TYPES)]
    pure: bool,
    /// Leave output.weight unquantized
    #[arg(long, help_heading = TYPES)]
    leave_output_tensor: bool,
    /// The type of the output head
    #[arg(long, value_name = "TYPE", help_heading = TYPES, value_parser = tensor_type_named)]
    output_tensor_type: Option<TensorType>,
    /// The type of the token embedding
    #[arg(long, value_name = "TYPE", help_heading = TYPES, value_parser = tensor_type_named)]
    token_embedding_type: Option<TensorType>,
    /// The type of tensors whose name matches; the first match decides
    #[arg(long, value_name = "REGEX=TYPE", help_heading = TYPES, value_parser = type_pattern)]
    tensor_type: Vec<(Regex, TensorType)>,
    /// A file of REGEX=TYPE entries, separated by white space
    #[arg(long, value_name = "FILE", help_heading = TYPES)]
    tensor_type_file: Vec<PathBuf>,

    /// Remove these layers, counted from 0
    #[arg(long, value_name = "N,N", help_heading = CHANGES, value_delimiter = ',')]
    prune_layers: Vec<u32>,
    /// Set a key; TYPE is int, float, bool or str
    #[arg(long, value_name = "KEY=TYPE:VALUE", help_heading = CHANGES, value_parser = key_override)]
    override_kv: Vec<(String, Value)>,

    /// Split into parts of at most this size, such as 500M or 4G; 0 for no limit
    #[arg(long, value_name = "SIZE", help_heading = SPLIT, value_parser = size_limit, group = "split")]
    split_max_size: Option<u64>,
    /// Split into parts of at most this many tensors; 0 for no limit
    #[arg(long, value_name = "N", help_heading = SPLIT, group = "split")]
    split_max_tensors: Option<usize>,
    /// Put only the keys in the first part
    #[arg(long, help_heading = SPLIT, group = "split")]
    no_tensor_first_split: bool,
    /// Write only part K, counted from 1
    #[arg(long, value_name = "K", help_heading = SPLIT, requires = "split")]
    only_split: Option<NonZeroUsize>,
}

impl OutputOptions {
    /// With `--like` and no preset, that file's preset is taken.
    pub fn production(
        self,
        mut presets: Vec<&'static Preset>,
        name: OutputName,
    ) -> Result<Production> {
        if self.calibration.budget().is_some() && !presets.is_empty() {
            super::wrong_usage("a target size chooses the types itself: leave out the type");
        }
        let mut types = TypeOptions {
            leave_output: self.leave_output_tensor,
            embedding_type: self.token_embedding_type,
            output_type: self.output_tensor_type,
            patterns: self.tensor_type,
            like: Default::default(),
            pure: self.pure,
        };
        for path in &self.tensor_type_file {
            types.patterns.extend(read_type_patterns(path)?);
        }
        let mut other_inputs =
            [self.tensor_type_file, Vec::from_iter(self.imatrix.clone())].concat();
        other_inputs.extend(self.calibration.text_file().cloned());
        if let Some(path) = &self.like {
            let other = GgufModel::open(path)?;
            types.like = other
                .tensor_infos()
                .map(|t| (t.name.clone(), t.ty))
                .collect();
            if types.like.is_empty() {
                let remedy = "Give --like a model with weights.";
                return Err(Error::invalid(path.display(), "it has no tensors", remedy));
            }
            if presets.is_empty() {
                presets.push(preset_of(&other, path)?);
            }
            other_inputs.extend(other.parts().iter().map(|part| part.path.clone()));
        }
        let mut key_overrides = Metadata::default();
        for (key, value) in self.override_kv {
            key_overrides.set(key, value);
        }
        let splitting = match (
            self.split_max_size.and_then(NonZeroU64::new),
            self.split_max_tensors.and_then(NonZeroUsize::new),
            self.no_tensor_first_split,
        ) {
            (None, None, false) => Splitting::None,
            (bytes, tensors, empty_first) => Splitting::Limited {
                bytes,
                tensors,
                empty_first,
            },
        };
        let options = PlanOptions {
            types,
            importance: self.imatrix.map(|path| ImportanceOptions {
                path,
                include: self.include_weights,
                exclude: self.exclude_weights,
            }),
            calibration: self.calibration.options()?,
            allow_requantize: false,
            prune_layers: self.prune_layers.into_iter().map(u64::from).collect(),
            key_overrides,
            splitting,
            only_part: self.only_split,
        };
        Ok(Production {
            presets,
            name,
            options,
            budget: self.calibration.budget(),
            other_inputs,
            threads: self.threads.count(),
            dry_run: self.dry_run,
            verify: !self.no_verify,
            modelfile: self.modelfile,
        })
    }
}

fn preset_of(other: &GgufModel, path: &Path) -> Result<&'static Preset> {
    let preset = other
        .metadata()
        .integer(keys::FILE_TYPE)
        .and_then(Preset::with_id);
    preset.ok_or_else(|| {
        let cause = format!("its {} names no known type", keys::FILE_TYPE);
        Error::invalid(path.display(), cause, "Give a type along with --like.")
    })
}

/// One or more presets, separated by commas.
#[derive(Clone)]
pub struct Presets(pub Vec<&'static Preset>);

pub fn presets(names: &str) -> Result<Presets, String> {
    let mut presets: Vec<&Preset> = Vec::new();
    for name in names.split(',').map(str::trim) {
        let preset = Preset::named(name).ok_or_else(|| {
            format!(
                "{name:?} is not a type; the valid ones are {}",
                Preset::names()
            )
        })?;
        if presets.iter().all(|earlier| earlier.name != preset.name) {
            presets.push(preset);
        }
    }
    Ok(Presets(presets))
}

/// Whether a word is spelt like `Q4_K_M`, `IQ2_S` or `F16`, rather than like a path.
pub fn resembles_type(word: &OsStr) -> bool {
    let word = word.to_string_lossy().to_uppercase();
    let after_family = ["Q", "IQ", "TQ", "F", "FP", "BF"].map(|family| word.strip_prefix(family));
    after_family.into_iter().flatten().any(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit()) && !rest.contains(['.', '/', '\\'])
    })
}

/// A type or a thread count in the output's place is a slip, not a name.
pub fn output_name(word: &OsStr) -> Result<OutputName, String> {
    let is_number = word.to_string_lossy().parse::<u64>().is_ok();
    if (resembles_type(word) || is_number) && !Path::new(word).is_dir() {
        return Err(format!(
            "{word:?} stands where the output's name goes. A conversion takes its type with \
             --outtype, several types are joined by commas, and threads are set with --threads"
        ));
    }
    Ok(OutputName::Given(word.into()))
}

fn type_pattern(entry: &str) -> Result<(Regex, TensorType), String> {
    let parts = entry
        .rsplit_once('=')
        .filter(|(pattern, _)| !pattern.is_empty());
    let (pattern, name) = parts.ok_or(format!("{entry:?} is not of the form REGEX=TYPE"))?;
    let regex = fancy_regex::RegexBuilder::new(pattern)
        .case_insensitive(true)
        .build();
    Ok((
        regex.map_err(|error| format!("{pattern:?}: {error}"))?,
        tensor_type_named(name)?,
    ))
}

fn read_type_patterns(path: &Path) -> Result<Vec<(Regex, TensorType)>> {
    let invalid =
        |cause| Error::invalid(path.display(), cause, "Write entries such as attn_v=q6_k.");
    let text = text::read_text(path)?;
    text.split_whitespace()
        .map(|entry| type_pattern(entry).map_err(invalid))
        .collect()
}

fn key_override(entry: &str) -> Result<(String, Value), String> {
    let parts = entry
        .split_once('=')
        .and_then(|(key, rest)| Some((key, rest.split_once(':')?)));
    let (key, (kind, text)) = parts
        .filter(|(key, _)| !key.is_empty())
        .ok_or("expected KEY=TYPE:VALUE")?;
    if key == keys::ALIGNMENT || key.starts_with("split.") {
        return Err(format!(
            "{key} describes the file's layout, and cannot be set"
        ));
    }
    let value = match kind {
        // The runtime reads nearly every integer key as u32.
        "int" => text
            .parse()
            .map(Value::U32)
            .or_else(|_| text.parse().map(Value::I32))
            .ok(),
        "float" => text
            .parse()
            .ok()
            .filter(|n: &f32| n.is_finite())
            .map(Value::F32),
        "bool" => text.parse().map(Value::Bool).ok(),
        "str" => Some(text.into()),
        _ => {
            return Err(format!(
                "the type {kind:?} is none of int, float, bool and str"
            ));
        }
    };
    Ok((
        key.into(),
        value.ok_or(format!("{text:?} is not a valid {kind}"))?,
    ))
}

fn size_limit(text: &str) -> Result<u64, String> {
    match text.trim_end_matches(['K', 'M', 'G']).parse() {
        Ok(0u64) => Ok(0),
        _ => byte_size(text).map(NonZeroU64::get),
    }
}

/// In powers of 1000, as llama-gguf-split counts.
pub fn byte_size(text: &str) -> Result<NonZeroU64, String> {
    let upper = text.to_uppercase();
    let size = upper.strip_suffix('B').unwrap_or(&upper);
    let units = [("K", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12), ("", 1.0)];
    let scaled =
        |(unit, factor): (&str, f64)| Some(size.strip_suffix(unit)?.parse::<f64>().ok()? * factor);
    let bytes = units
        .into_iter()
        .find_map(scaled)
        .and_then(|bytes| NonZeroU64::new(bytes as u64));
    bytes.ok_or_else(|| "expected a size above zero, such as 500M or 4G".into())
}
