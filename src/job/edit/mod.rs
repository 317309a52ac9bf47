//! Changes the keys of a GGUF model, and nothing else.

mod changes;

use std::path::PathBuf;

pub use changes::{Change, EditOptions, Setting};

use super::checks::accept;
use super::overwrite;
use crate::arch::Library;
use crate::error::Result;
use crate::gguf::{Layout, Metadata, keys, split};
use crate::pipeline::{self, PendingFile, Rewrite};
use crate::report::Reporter;
use crate::source::GgufModel;
use crate::verify::{self, Finding, Outcome};

pub struct Edit {
    pub input: PathBuf,
    /// Without one, the input is replaced.
    pub output: Option<PathBuf>,
    pub options: EditOptions,
    pub dry_run: bool,
    pub verify: bool,
    /// Replace the output even if it holds another model.
    pub force: bool,
}

pub struct Edited {
    pub changes: Vec<Change>,
    /// The path and size of each file written.
    pub files: Vec<(PathBuf, u64)>,
    pub findings: Vec<Finding>,
}

pub fn edit(edit: &Edit, reporter: &dyn Reporter) -> Result<Edited> {
    let model = GgufModel::open(&edit.input)?;
    let changes = edit
        .options
        .changes(model.metadata(), &edit.input, reporter)?;
    let mut metadata = model.metadata().clone();
    for Change { key, after, .. } in &changes {
        match after {
            Some(value) => metadata.set(key, value.clone()),
            None => metadata.remove(key),
        };
    }
    let mut findings = Vec::new();
    if edit.verify {
        findings = accept(judge(&model, &metadata)?, &edit.input.display(), reporter)?;
    }

    let mut rewrites = edit.rewrites(&model, &metadata);
    if changes.is_empty() && edit.output.is_none() {
        rewrites.clear();
    }
    let files = rewrites.iter().map(|r| (r.path.clone(), r.layout.file_len));
    let files = Vec::from_iter(files);
    if !edit.dry_run && !files.is_empty() {
        let inputs = Vec::from_iter(model.paths().chain(edit.options.chat_template.clone()));
        for (path, _) in files.iter().filter(|_| edit.output.is_some()) {
            pipeline::refuse_unsafe_destination(path, &inputs)?;
        }
        pipeline::make_room(files.iter().map(|(path, len)| (&**path, *len)), reporter)?;
        let first_file = &*files[0].0;
        let _locks = pipeline::lock_split_outputs([first_file])?;
        if edit.output.is_some() && !edit.force {
            overwrite::check_edit(&rewrites, &metadata)?;
        }
        let pending = pipeline::rewrite(&rewrites, edit.verify, reporter)?;
        // Windows does not replace a file that is open.
        drop(model);
        PendingFile::commit_all(pending)?;
        if edit.output.is_some() {
            pipeline::note_stale_files([first_file], &inputs, reporter);
        }
        findings.extend(edit.verify.then(|| Finding {
            check: "tensor bytes",
            outcome: Outcome::Passed,
            detail: "every byte of tensor data equals the input's".into(),
        }));
    }
    Ok(Edited {
        changes,
        files,
        findings,
    })
}

impl Edit {
    /// The keys of a split model are in its first part, so in place the others need no writing.
    fn rewrites<'a>(&self, model: &'a GgufModel, metadata: &Metadata) -> Vec<Rewrite<'a>> {
        let count = model.parts().len();
        let rewrites = model
            .parts()
            .iter()
            .enumerate()
            .filter_map(|(index, part)| {
                let path = match &self.output {
                    None if index > 0 => return None,
                    None => part.path.clone(),
                    Some(folder) if folder.is_dir() => folder.join(part.path.file_name()?),
                    Some(path) if count == 1 => path.clone(),
                    Some(path) => {
                        let whole = split::whole_path(path);
                        split::part_path(whole.as_ref().unwrap_or(path), index, count)
                    }
                };
                let keys = if index == 0 { metadata } else { &part.metadata };
                Some(Rewrite {
                    original: part,
                    layout: Layout::over(part, keys),
                    path,
                })
            });
        rewrites.collect()
    }
}

/// Checks the model as it will be. A check that it failed before only warns, so that a file can be
/// mended a step at a time.
fn judge(model: &GgufModel, edited: &Metadata) -> Result<Vec<Finding>> {
    let library = Library::open(&[])?;
    let shapes = verify::Shapes::from_iter(model.tensor_infos().map(|t| (&*t.name, &*t.shape)));
    let check = |metadata: &Metadata| {
        let mut findings = verify::check_structure(metadata, &shapes, &library)?;
        // Adapters, projectors and importance matrices have no tokenizer.
        if [edited, model.metadata()]
            .iter()
            .any(|keys| keys.get(keys::tokenizer::MODEL).is_some())
        {
            findings.extend(verify::check_tokenizer(
                metadata,
                !shapes.is_empty(),
                None,
                None,
            ));
        }
        Ok(findings)
    };
    let has_failed = |finding: &Finding| finding.outcome == Outcome::Failed;
    let mut findings = check(edited)?;
    if findings.iter().any(has_failed) {
        for earlier in check(model.metadata())?.into_iter().filter(has_failed) {
            let same = findings
                .iter_mut()
                .filter(|f| f.check == earlier.check && has_failed(f));
            same.for_each(|finding| finding.outcome = Outcome::Warned);
        }
    }
    Ok(findings)
}
