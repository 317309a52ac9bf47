//! Changes the keys of a GGUF model, and nothing else.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::produce::accept;
use crate::arch::Library;
use crate::error::{Error, Problems, Result};
use crate::gguf::{Layout, Metadata, Value, keys, split};
use crate::pipeline::{self, PendingFile, Rewrite};
use crate::report::Reporter;
use crate::source::GgufModel;
use crate::text;
use crate::verify::{self, Finding, Outcome};

/// These say where the tensors lie.
const LAYOUT_KEYS: [&str; 4] = [
    keys::ALIGNMENT,
    keys::SPLIT_COUNT,
    keys::SPLIT_INDEX,
    keys::SPLIT_TENSOR_COUNT,
];

pub struct Edit {
    pub input: PathBuf,
    /// Without one, the input is replaced.
    pub output: Option<PathBuf>,
    pub settings: Vec<Setting>,
    pub removals: Vec<String>,
    pub chat_template: Option<PathBuf>,
    pub dry_run: bool,
    pub verify: bool,
}

#[derive(Clone)]
pub struct Setting {
    pub key: String,
    /// One of `Value::type_name`'s. Without it, the key keeps the type that it has.
    pub ty: Option<String>,
    pub text: String,
}

pub struct Change {
    pub key: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

pub struct Edited {
    pub changes: Vec<Change>,
    /// The path and size of each file written.
    pub files: Vec<(PathBuf, u64)>,
    pub findings: Vec<Finding>,
}

pub fn edit(edit: &Edit, reporter: &dyn Reporter) -> Result<Edited> {
    let model = GgufModel::open(&edit.input)?;
    let changes = edit.changes(model.metadata(), reporter)?;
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
        let parts = model.parts().iter().map(|part| part.path.clone());
        let inputs = Vec::from_iter(parts.chain(edit.chat_template.clone()));
        for (path, _) in files.iter().filter(|_| edit.output.is_some()) {
            pipeline::refuse_unsafe_destination(path, &inputs)?;
        }
        pipeline::make_room(files.iter().map(|(path, len)| (&**path, *len)), reporter)?;
        let pending = pipeline::rewrite(&rewrites, edit.verify, reporter)?;
        // Windows does not replace a file that is open.
        drop(model);
        PendingFile::commit_all(pending)?;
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
    /// Leaves out the keys that already have the value asked for.
    fn changes(&self, metadata: &Metadata, reporter: &dyn Reporter) -> Result<Vec<Change>> {
        let mut problems = Problems::default();
        let mut wishes = Vec::new();
        for setting in &self.settings {
            let value = problems.keep(self.value_of(setting, metadata));
            wishes.extend(value.map(|value| (setting.key.as_str(), Some(value))));
        }
        if let Some(path) = &self.chat_template {
            let template = problems.keep(read_template(path));
            wishes.extend(template.map(|text| (keys::tokenizer::CHAT_TEMPLATE, Some(text.into()))));
            if let Some(names) = metadata.get(keys::tokenizer::CHAT_TEMPLATE_NAMES) {
                reporter.note(&format!(
                    "--chat-template does not replace the named templates {names}"
                ));
            }
        }
        for key in &self.removals {
            match metadata.get(key) {
                Some(_) => wishes.push((key, None)),
                None => problems.push(self.no_such_key(key, metadata, "Check its spelling.")),
            }
        }

        let (mut seen, mut changes) = (HashSet::new(), Vec::new());
        for (key, after) in wishes {
            let before = metadata.get(key).cloned();
            if LAYOUT_KEYS.contains(&key) {
                let remedy = "To split or merge a model, use `convert quantize COPY`.";
                problems.push(Error::invalid(
                    key,
                    "it says where the tensors lie, and they stay",
                    remedy,
                ));
            } else if !seen.insert(key) {
                problems.push(Error::invalid(
                    key,
                    "it is changed twice",
                    "Name each key once.",
                ));
            } else if before != after {
                changes.push(Change {
                    key: key.into(),
                    before,
                    after,
                });
            }
        }
        problems.into_result().map(|()| changes)
    }

    fn value_of(&self, Setting { key, ty, text }: &Setting, metadata: &Metadata) -> Result<Value> {
        let Some(ty) = ty.as_deref().or(metadata.get(key).map(Value::type_name)) else {
            let remedy = format!(
                "To add it, give its type, as in --set {key}:string=TEXT or --set {key}:u32=1."
            );
            return Err(self.no_such_key(key, metadata, &remedy));
        };
        Value::parse(ty, text).ok_or_else(|| {
            Error::invalid(
                key,
                format!("{text:?} is not a value of the type {ty}"),
                "Write numbers, true, false and arrays as in JSON. KEY:TYPE=VALUE changes the type.",
            )
        })
    }

    fn no_such_key(&self, key: &str, metadata: &Metadata, remedy: &str) -> Error {
        let likeness = |other: &str| strsim::sorensen_dice(key, other);
        let others = metadata.iter().map(|(other, _)| other);
        let nearest = others.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let hint = nearest.map_or(String::new(), |nearest| {
            format!("; the nearest is {nearest}")
        });
        Error::invalid(
            self.input.display(),
            format!("it has no key {key}{hint}"),
            remedy,
        )
    }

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

fn read_template(path: &Path) -> Result<String> {
    // As a conversion reads a template file.
    let template = text::read_text(path)?.replace("\r\n", "\n");
    let cause = if template.trim().is_empty() {
        "it is empty"
    } else if serde_json::from_str::<text::JsonObject>(&template).is_ok() {
        "it is a JSON file, not a template"
    } else {
        return Ok(template);
    };
    let remedy = "Give a file that holds the Jinja text alone, such as chat_template.jinja.";
    Err(Error::invalid(path.display(), cause, remedy))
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
