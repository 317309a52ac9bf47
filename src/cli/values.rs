//! Parsers of the words that flags and commands take. Their errors are lower-case clauses.

use std::ffi::OsStr;
use std::num::NonZeroU64;
use std::path::Path;

use fancy_regex::Regex;

use crate::gguf::{Value, keys};
use crate::job::OutputName;
use crate::plan::{Preset, tensor_type_named};
use crate::quant::TensorType;

/// One or more presets, separated by commas.
#[derive(Clone)]
pub struct Presets(pub Vec<&'static Preset>);

pub fn presets(names: &str) -> Result<Presets, String> {
    let mut presets: Vec<&Preset> = Vec::new();
    for name in names.split(',').map(str::trim) {
        let preset = Preset::parse(name)?;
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
    let is_torch_name = ["FLOAT16", "FLOAT32", "BFLOAT16"].contains(&&*word);
    is_torch_name
        || after_family.into_iter().flatten().any(|rest| {
            rest.starts_with(|c: char| c.is_ascii_digit()) && !rest.contains(['.', '/', '\\'])
        })
}

/// A type or a thread count in the output's place is a slip, not a name.
pub fn output_name(word: &OsStr) -> Result<OutputName, String> {
    let is_number = word.to_string_lossy().parse::<u64>().is_ok();
    if (resembles_type(word) || is_number) && !Path::new(word).is_dir() {
        return Err(format!(
            "{word:?} stands where the output's name goes. To give a conversion its type, use \
             --outtype; separate several types with commas; set the threads with --threads"
        ));
    }
    Ok(OutputName::Given(word.into()))
}

pub fn type_pattern(entry: &str) -> Result<(Regex, TensorType), String> {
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

pub fn key_override(entry: &str) -> Result<(String, Value), String> {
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
            return Err(format!("the type {kind:?} is not int, float, bool or str"));
        }
    };
    Ok((
        key.into(),
        value.ok_or(format!("{text:?} is not a valid {kind}"))?,
    ))
}

/// 0 is no limit.
pub fn size_limit(text: &str) -> Result<u64, &'static str> {
    let bytes = bytes_in(text).filter(|&bytes| bytes == 0.0 || bytes >= 1.0);
    let bytes = bytes.ok_or("expected a size such as 500M, 4G or 8GiB, or 0 for no limit")?;
    Ok(bytes as u64)
}

pub fn byte_size(text: &str) -> Result<NonZeroU64, &'static str> {
    let bytes = bytes_in(text).and_then(|bytes| NonZeroU64::new(bytes as u64));
    bytes.ok_or("expected a size above zero, such as 500M, 4G or 8GiB")
}

/// `G` and `GB` are powers of 1000, as llama-gguf-split counts. `Gi` and `GiB` are powers of 1024.
fn bytes_in(text: &str) -> Option<f64> {
    let upper = text.to_uppercase();
    let size = upper.strip_suffix('B').unwrap_or(&upper);
    let (size, base) = size
        .strip_suffix('I')
        .map_or((size, 1000f64), |it| (it, 1024.0));
    let scaled = |(power, unit): (i32, &str)| {
        let number: f64 = size.strip_suffix(unit)?.trim().parse().ok()?;
        Some(number * base.powi(power))
    };
    (0..).zip(["", "K", "M", "G", "T"]).find_map(scaled)
}
