//! Finds the input of a `quantize` that names none.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::gguf::{GgufFile, keys, split};
use crate::model::Draft;
use crate::plan::Preset;
use crate::report::Reporter;
use crate::source::GgufModel;

/// The one unquantized model in the current folder.
pub fn find_unquantized(reporter: &dyn Reporter) -> Result<PathBuf> {
    let here = Path::new(".");
    let listing = fs::read_dir(here).map_err(Error::io(here, "list"))?;
    let mut paths: Vec<PathBuf> = listing
        .flatten()
        .map(|entry| entry.file_name().into())
        .collect();
    paths.retain(|path| split::has_gguf_ending(path) && path.is_file());
    paths.sort();

    let (mut usable, mut others) = (Vec::new(), Vec::new());
    for path in paths {
        match GgufFile::open(&path).map(|file| unsuitability(&file).map(String::from)) {
            Ok(None) => usable.push(path),
            Ok(Some(reason)) => others.push(format!("{} ({reason})", path.display())),
            Err(error) => {
                reporter.warn(&format!("skipping {error}"));
                others.push(format!("{} (unreadable)", path.display()));
            }
        }
    }
    let cause = match (usable.len(), others.len()) {
        (1, _) => return Ok(usable.remove(0)),
        (0, 0) => "it has no GGUF file".into(),
        (0, _) => format!("it has no unquantized model, only {}", others.join(", ")),
        _ => {
            let names: Vec<String> = usable
                .iter()
                .map(|path| path.display().to_string())
                .collect();
            format!("it has several unquantized models: {}", names.join(", "))
        }
    };
    Err(Error::invalid(
        "the current folder",
        cause,
        "Name the input, as in `convert quantize TYPE IN.gguf`.",
    ))
}

fn unsuitability(file: &GgufFile) -> Option<&str> {
    let (part, parts) = split::position(&file.metadata);
    let declared = file
        .metadata
        .integer(keys::FILE_TYPE)
        .and_then(Preset::with_id);
    let is_quantized = file.tensors.iter().any(|tensor| tensor.ty.is_quantized())
        || (parts > 1
            && declared
                .and_then(Preset::base)
                .is_some_and(|ty| ty.is_quantized()));
    match file.metadata.text(keys::TYPE) {
        _ if part > 0 => Some("a later part"),
        _ if file.metadata.is_projector() => Some(keys::PROJECTOR_TYPE),
        Some(kind) if kind != "model" => Some(kind),
        _ if is_draft(file) => Some("a draft"),
        _ if is_quantized => Some("quantized"),
        _ if file.tensors.is_empty() && parts == 1 => Some("no tensors"),
        _ => None,
    }
}

pub(super) fn is_draft(first_part: &GgufFile) -> bool {
    let draft = |tensors: Vec<&str>| Draft::of(&first_part.metadata, tensors).is_some();
    match first_part.metadata.mtp_layers().is_empty() {
        true => draft(Vec::new()),
        // The layers may all lie in later parts.
        false => GgufModel::open(&first_part.path)
            .is_ok_and(|whole| draft(whole.tensor_infos().map(|it| &*it.name).collect())),
    }
}
