//! Converts a model, quantizes it, opens the result and tokenizes a sentence.
//!
//! `cargo run --release --example tour -- HuggingFaceTB/SmolLM2-135M-Instruct .`

use std::path::Path;
use std::process::ExitCode;

use hf2gguf::{Error, Gguf, Options};

/// Writes two files into `folder`, and describes the second.
pub fn tour(source: &Path, folder: &Path) -> Result<String, Error> {
    let options = Options::default();
    let whole = hf2gguf::convert(source, folder, "F16", &options)?;
    let small = hf2gguf::quantize(whole.path(), folder, "Q8_0", &options)?;
    for warning in whole.warnings().iter().chain(small.warnings()) {
        eprintln!("warning: {warning}");
    }

    let file = Gguf::open(small.path())?;
    let architecture = file.text("general.architecture").unwrap_or("unknown");
    let ids = file.tokenizer()?.encode("Hello, world")?;
    let (path, count) = (small.path().display(), file.tensors().count());
    Ok(format!("{path}: {architecture}, {count} tensors\n{ids:?}"))
}

fn main() -> ExitCode {
    let [_, source, folder] = &Vec::from_iter(std::env::args_os())[..] else {
        eprintln!("usage: tour SOURCE FOLDER");
        return ExitCode::from(2);
    };
    match tour(source.as_ref(), folder.as_ref()) {
        Ok(description) => {
            println!("{description}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
