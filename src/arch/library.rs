//! The architecture files at hand.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::schema::Architecture;
use crate::error::{Error, Result};
use crate::text;

const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/architectures.rs"));
const MAX_ANCESTORS: usize = 8;

/// Later files come first in every search, so that users' files win.
#[derive(Clone)]
pub struct Library {
    files: Vec<(String, Arc<Architecture>)>,
}

/// A file that matches models, as users see it.
#[derive(serde::Serialize)]
pub struct Family {
    pub name: String,
    /// llama.cpp's name.
    pub architecture: Option<String>,
    pub classes: Vec<String>,
    pub model_types: Vec<String>,
    pub unproven: Option<String>,
    pub file: String,
}

/// One file of a library.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    library: &'a Library,
    index: usize,
}

impl<'a> Entry<'a> {
    /// Without what it inherits.
    pub fn file(self) -> &'a Architecture {
        &self.library.files[self.index].1
    }

    pub fn resolve(self) -> Result<Architecture> {
        self.library.resolve(self.index, 0)
    }

    pub fn is_built_in(self) -> bool {
        self.index < BUILT_IN.len()
    }
}

impl Library {
    pub fn open(user_folders: &[PathBuf]) -> Result<Self> {
        let mut library = Self { files: Vec::new() };
        for (name, text) in BUILT_IN {
            library.add(name, &format!("arch/{name}.toml"), text)?;
        }
        for folder in user_folders {
            for path in toml_files(folder)? {
                let name = path.file_stem().unwrap_or_default().to_string_lossy();
                library.add(&name, &path.to_string_lossy(), &text::read_text(&path)?)?;
            }
        }
        Ok(library)
    }

    /// `label` is what messages call the file.
    pub fn add(&mut self, name: &str, label: &str, text: &str) -> Result<()> {
        let file = Architecture::parse(label, text)?;
        self.files.push((name.into(), Arc::new(file)));
        Ok(())
    }

    /// Sorted by name.
    pub fn families(&self) -> Result<Vec<Family>> {
        let mut families = Vec::new();
        for index in self.current() {
            let file = self.resolve(index, 0)?;
            if !(file.classes.is_empty() && file.model_types.is_empty()) {
                families.push(Family {
                    name: self.files[index].0.clone(),
                    architecture: file.architecture,
                    classes: file.classes,
                    model_types: file.model_types,
                    unproven: file.unproven,
                    file: file.label,
                });
            }
        }
        families.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(families)
    }

    /// The files in force, as they are written, in the order in which to search them.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.current().map(|index| Entry {
            library: self,
            index,
        })
    }

    /// Every file that writes this `general.architecture`.
    pub(super) fn for_runtime_name(&self, name: &str) -> Result<Vec<Architecture>> {
        let resolved = self.current().map(|index| self.resolve(index, 0));
        let mut files: Vec<Architecture> = resolved.collect::<Result<_>>()?;
        files.retain(|file| file.architecture.as_deref() == Some(name));
        Ok(files)
    }

    /// The files that no later one of the same name overrides.
    fn current(&self) -> impl Iterator<Item = usize> {
        let overridden = |index: usize| {
            let later = &self.files[index + 1..];
            later.iter().any(|(name, _)| *name == self.files[index].0)
        };
        (0..self.files.len())
            .rev()
            .filter(move |&index| !overridden(index))
    }

    fn resolve(&self, index: usize, depth: usize) -> Result<Architecture> {
        let (name, file) = &self.files[index];
        let Some(parent) = &file.extends else {
            return Ok(Architecture::clone(file));
        };
        if depth == MAX_ANCESTORS {
            return Err(file.error(format!(
                "`extends` loops, or goes past {MAX_ANCESTORS} files"
            )));
        }
        // A file that extends its own name builds on the file that it overrides.
        let visible = if parent == name {
            &self.files[..index]
        } else {
            &self.files
        };
        match visible.iter().rposition(|(name, _)| name == parent) {
            Some(parent) => Architecture::clone(file).over(self.resolve(parent, depth + 1)?),
            None => Err(file.error(format!("it extends {parent}, and there is no such file"))),
        }
    }
}

fn toml_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed: io::Result<Vec<PathBuf>> =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths = listed.map_err(Error::io(folder, "list"))?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".toml") && !name.starts_with('.')
    });
    paths.sort();
    Ok(paths)
}
