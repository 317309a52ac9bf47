//! What is there only for scripts that were written for convert_hf_to_gguf.py.

use std::collections::BTreeSet;
use std::path::Path;

use clap::Args;

use super::terminal;
use super::usage::wrong_usage;
use crate::arch::Library;
use crate::error::Result;
use crate::job::OutputName;

const HEADING: &str = "For scripts written for convert_hf_to_gguf.py";

#[derive(Args)]
pub struct ScriptFlags {
    /// List the classes that can be converted, on stderr
    #[arg(long, help_heading = HEADING)]
    pub print_supported_models: bool,
    /// Does nothing: memory use is always small
    #[arg(long, help_heading = HEADING)]
    use_temp_file: bool,
    /// Does nothing: tensors are always read as they are needed
    #[arg(long, help_heading = HEADING)]
    no_lazy: bool,
    #[arg(long, hide = true)]
    bigendian: bool,
    /// Does nothing: Dense modules are always written where llama.cpp can run them
    #[arg(long, help_heading = HEADING)]
    sentence_transformers_dense_modules: bool,
}

impl ScriptFlags {
    /// The one flag of that program that this one lacks.
    pub fn refuse_big_endian(&self) {
        if self.bigendian {
            wrong_usage(
                "--bigendian is not supported\n  Leave it out, then swap the file's bytes with \
                 gguf-convert-endian, from Python's gguf package.",
            );
        }
    }
}

/// Where the output goes if it has no name.
pub fn usual_place(source: &Path, remote: bool, prefix: &str) -> OutputName {
    if source.is_dir() {
        return OutputName::Given(source.into());
    }
    let name = format!("{prefix}{}", source.display()).replace('/', "-") + "-{ftype}.gguf";
    let pattern = OutputName::pattern(name.as_ref()).ok();
    // An address, which that program does not take, would make a poor name.
    (pattern.filter(|_| remote && !name.contains(':'))).unwrap_or(OutputName::Usual)
}

/// In that program's layout and on its stream, which is where scripts look.
pub fn print_supported_models(library: &Library) -> Result<()> {
    let families = library.families()?;
    let [text, projectors] = [false, true].map(|is_projector| {
        let listed = families
            .iter()
            .filter(|it| it.is_projector() == is_projector);
        let classes = BTreeSet::from_iter(listed.flat_map(|family| &family.classes));
        String::from_iter(classes.iter().map(|class| format!("\n  - {class}")))
    });
    terminal::write_err(&format!(
        "Supported models:\nTEXT models:{text}\nMMPROJ models:{projectors}"
    ));
    Ok(())
}
