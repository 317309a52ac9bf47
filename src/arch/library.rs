//! The built-in architecture files, and those of the user.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::deferred::Deferred;
use super::fragments::Fragments;
use super::projector;
use super::schema::{Architecture, Parts};
use crate::error::{Error, Result};
use crate::text;

const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/architectures.rs"));
const MAX_ANCESTORS: usize = 8;
/// The folder of the projectors' files, with which their names begin.
const PROJECTORS: &str = "projectors/";

/// Later files come first in every search, so that users' files win.
#[derive(Clone)]
pub struct Library {
    files: Vec<File>,
    fragments: Fragments,
}

#[derive(Clone)]
struct File {
    name: String,
    /// The fields before its first table, which say what it extends and which models it matches.
    head: Deferred,
    whole: Deferred,
}

impl File {
    fn built_in(name: &'static str, text: &'static str) -> Self {
        let head = text.split("\n[").next().unwrap_or_default();
        let deferred =
            |text| Deferred::built_in(move || parse(name, &format!("arch/{name}.toml"), text));
        Self {
            name: name.into(),
            head: deferred(head),
            whole: deferred(text),
        }
    }
}

fn parse(name: &str, label: &str, text: &str) -> Result<Architecture> {
    let mut file = Architecture::parse(label, text)?;
    if name.starts_with(PROJECTORS) {
        file.extends = file.extends.map(|parent| format!("{PROJECTORS}{parent}"));
    }
    Ok(file)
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
    /// llama.cpp's names for what a projector's file writes. Empty for a text model.
    pub projector_types: Vec<String>,
}

impl Family {
    pub fn is_projector(&self) -> bool {
        self.name.starts_with(PROJECTORS)
    }
}

/// One file of a library.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    library: &'a Library,
    index: usize,
}

impl<'a> Entry<'a> {
    /// Without its tables, and without what it inherits.
    pub fn file(self) -> &'a Architecture {
        &self.library.files[self.index].head
    }

    pub fn resolve(self) -> Result<Architecture> {
        self.library.resolve(self.index, 0)
    }

    /// How many files extend it directly.
    pub fn child_count(self) -> usize {
        let name = &self.library.files[self.index].name;
        let parents = self.library.files.iter().map(|file| &file.head.extends);
        parents.flatten().filter(|parent| *parent == name).count()
    }

    pub fn is_built_in(self) -> bool {
        self.index < BUILT_IN.len()
    }
}

impl Library {
    pub fn open(user_folders: &[PathBuf]) -> Result<Self> {
        let mut library = Self {
            files: Vec::from_iter(
                BUILT_IN
                    .iter()
                    .map(|(name, text)| File::built_in(name, text)),
            ),
            fragments: Fragments::built_in(),
        };
        for folder in user_folders {
            library.add_folder(folder)?;
        }
        Ok(library)
    }

    /// `label` is what messages call the file.
    pub fn add(&mut self, name: &str, label: &str, text: &str) -> Result<()> {
        let whole = Deferred::parsed(parse(name, label, text)?);
        self.files.push(File {
            name: name.into(),
            head: whole.clone(),
            whole,
        });
        Ok(())
    }

    /// Sorted by name, with the projectors last.
    pub fn families(&self) -> Result<Vec<Family>> {
        let mut families = Vec::new();
        for index in self.current() {
            let file = self.resolve(index, 0)?;
            if !(file.classes.is_empty() && file.model_types.is_empty()) {
                families.push(Family {
                    name: self.files[index].name.clone(),
                    projector_types: projector::types_written_by(&file),
                    architecture: file.architecture,
                    classes: file.classes,
                    model_types: file.model_types,
                    unproven: file.unproven,
                    file: file.label,
                });
            }
        }
        families.sort_by_key(|family| (family.is_projector(), family.name.clone()));
        Ok(families)
    }

    /// The text models' files that are not overridden, in the order in which to search them.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries_of_kind(false)
    }

    /// The same for projectors.
    pub(super) fn projectors(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries_of_kind(true)
    }

    fn entries_of_kind(&self, projectors: bool) -> impl Iterator<Item = Entry<'_>> {
        let is_wanted = move |&i: &usize| self.files[i].name.starts_with(PROJECTORS) == projectors;
        self.current().filter(is_wanted).map(|index| Entry {
            library: self,
            index,
        })
    }

    /// Every file that writes this `general.architecture`: the users', then the one that is named
    /// after it, then the rest.
    pub(super) fn for_runtime_name(&self, name: &str) -> Result<Vec<Architecture>> {
        // Every conversion asks, so built-in files are resolved only if they match. Users' files
        // always are, so that their mistakes are reported.
        let is_wanted =
            |&index: &usize| index >= BUILT_IN.len() || self.runtime_name(index) == Some(name);
        let mut wanted = Vec::from_iter(self.current().filter(is_wanted));
        wanted.sort_by_key(|&index| index < BUILT_IN.len() && self.files[index].name != name);
        let resolved = wanted.into_iter().map(|index| self.resolve(index, 0));
        let mut files: Vec<Architecture> = resolved.collect::<Result<_>>()?;
        files.retain(|file| file.architecture.as_deref() == Some(name));
        Ok(files)
    }

    fn runtime_name(&self, index: usize) -> Option<&str> {
        let lineage = std::iter::successors(Some(index), |&index| self.parent(index));
        (lineage.take(MAX_ANCESTORS + 1))
            .find_map(|index| self.files[index].head.architecture.as_deref())
    }

    /// A file that extends its own name builds on the file that it overrides.
    fn parent(&self, index: usize) -> Option<usize> {
        let File { name, head, .. } = &self.files[index];
        match head.extends.as_ref()? {
            parent if parent == name => self.find(parent, index),
            parent => self.find(parent, self.files.len()),
        }
    }

    /// The files that no later one of the same name overrides.
    fn current(&self) -> impl Iterator<Item = usize> {
        let overridden = |index: usize| {
            let later = &self.files[BUILT_IN.len().max(index + 1)..];
            later.iter().any(|file| file.name == self.files[index].name)
        };
        (0..self.files.len())
            .rev()
            .filter(move |&index| !overridden(index))
    }

    fn resolve(&self, index: usize, depth: usize) -> Result<Architecture> {
        let file = &self.files[index].whole;
        let Some(parent) = &file.extends else {
            return file.over(Architecture::default(), &Parts::new(), &self.fragments);
        };
        if depth == MAX_ANCESTORS {
            return Err(file.error(format!(
                "`extends` loops, or goes past {MAX_ANCESTORS} files"
            )));
        }
        let missing = || file.error(format!("it extends {parent}, and there is no such file"));
        let rules = self.resolve(self.parent(index).ok_or_else(missing)?, depth + 1)?;
        // A built-in file makes the same changes to a user's file that stands in for its parent,
        // even if that file spells out its rules and includes no fragments.
        let inherited = match index < BUILT_IN.len() {
            true => self.built_in_parts(Some(parent)),
            false => rules.include.clone(),
        };
        file.over(rules, &inherited, &self.fragments)
    }

    /// The last file of this name among the first `visible`.
    fn find(&self, wanted: &str, visible: usize) -> Option<usize> {
        (self.files[..visible].iter()).rposition(|file| file.name == wanted)
    }

    fn built_in_parts(&self, name: Option<&str>) -> Parts {
        let Some(index) = name.and_then(|name| self.find(name, BUILT_IN.len())) else {
            return Parts::new();
        };
        let file = &self.files[index].whole;
        let mut parts = self.built_in_parts(file.extends.as_deref());
        parts.extend(file.include.clone());
        parts
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        for (name, path) in toml_files(folder)? {
            self.add(&name, &path.to_string_lossy(), &text::read_text(&path)?)?;
        }
        let projectors = folder.join(PROJECTORS);
        if projectors.is_dir() {
            for (name, path) in toml_files(&projectors)? {
                let (name, text) = (format!("{PROJECTORS}{name}"), text::read_text(&path)?);
                self.add(&name, &path.to_string_lossy(), &text)?;
            }
        }
        let fragments = folder.join("fragments");
        if !fragments.is_dir() {
            return Ok(());
        }
        for (part, folder) in visible_files(&fragments)? {
            if folder.is_dir() {
                for (name, path) in toml_files(&folder)? {
                    let (name, text) = (format!("{part}/{name}"), text::read_text(&path)?);
                    self.fragments.add(&name, &path.to_string_lossy(), &text)?;
                }
            }
        }
        Ok(())
    }
}

/// Names without the extension, and paths.
fn toml_files(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let files = visible_files(folder)?.into_iter();
    let stem = |(name, path): (String, _)| Some((name.strip_suffix(".toml")?.into(), path));
    Ok(files.filter_map(stem).collect())
}

/// Names and paths, sorted, without hidden files.
fn visible_files(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    let listed: io::Result<Vec<(String, PathBuf)>> =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| entry.map(named)).collect());
    let mut files = listed.map_err(Error::io(folder, "list"))?;
    files.retain(|(name, _)| !name.starts_with('.'));
    files.sort();
    Ok(files)
}
