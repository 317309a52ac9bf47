//! The flags that overrule a preset's types.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use clap::Args;
use fancy_regex::Regex;

use super::values::type_pattern;
use crate::error::{Error, Result};
use crate::gguf::keys;
use crate::plan::{Preset, TypeOptions, tensor_type_named};
use crate::quant::TensorType;
use crate::source::GgufModel;
use crate::text;

const HEADING: &str = "Tensor types";

#[derive(Args)]
pub struct TypeFlags {
    /// Give each tensor the type that it has in this file
    #[arg(long, value_name = "OTHER.gguf", help_heading = HEADING)]
    pub like: Option<PathBuf>,
    /// Give every matrix the main type, with no extra bits for sensitive ones
    #[arg(long, help_heading = HEADING)]
    pure: bool,
    /// Leave output.weight unquantized
    #[arg(long, help_heading = HEADING)]
    leave_output_tensor: bool,
    /// The type of the output head
    #[arg(long, value_name = "TYPE", help_heading = HEADING, value_parser = tensor_type_named)]
    output_tensor_type: Option<TensorType>,
    /// The type of the token embedding
    #[arg(long, value_name = "TYPE", help_heading = HEADING, value_parser = tensor_type_named)]
    token_embedding_type: Option<TensorType>,
    /// The type of tensors whose name matches REGEX. If repeated, the first match wins
    #[arg(long, value_name = "REGEX=TYPE", help_heading = HEADING, value_parser = type_pattern)]
    tensor_type: Vec<(Regex, TensorType)>,
    /// A file of REGEX=TYPE entries, separated by white space
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    tensor_type_file: Vec<PathBuf>,
}

impl TypeFlags {
    /// Adds the files that it reads to `inputs`. With `--like`, an empty `presets` gets that file's.
    pub fn read(
        self,
        presets: &mut Vec<&'static Preset>,
        inputs: &mut Vec<PathBuf>,
    ) -> Result<TypeOptions> {
        let mut patterns = self.tensor_type;
        for path in self.tensor_type_file {
            patterns.extend(read_type_patterns(&path)?);
            inputs.push(path);
        }
        let mut like = HashMap::new();
        if let Some(path) = &self.like {
            let other = GgufModel::open(path)?;
            like.extend(other.tensor_infos().map(|t| (t.name.clone(), t.ty)));
            if like.is_empty() {
                let remedy = "Give --like a model with weights.";
                return Err(Error::invalid(path.display(), "it has no tensors", remedy));
            }
            if presets.is_empty() {
                presets.push(preset_of(&other, path)?);
            }
            inputs.extend(other.paths());
        }
        Ok(TypeOptions {
            leave_output: self.leave_output_tensor,
            embedding_type: self.token_embedding_type,
            output_type: self.output_tensor_type,
            patterns,
            like,
            fp8_as_q8: false,
            pure: self.pure,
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

fn read_type_patterns(path: &Path) -> Result<Vec<(Regex, TensorType)>> {
    let invalid =
        |cause| Error::invalid(path.display(), cause, "Write entries such as attn_v=q6_k.");
    let text = text::read_text(path)?;
    text.split_whitespace()
        .map(|entry| type_pattern(entry).map_err(invalid))
        .collect()
}
