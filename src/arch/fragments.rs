//! Fragments: groups of rules, such as one kind of attention, that architecture files `include`.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::deferred::Deferred;
use super::inheritance::EntryName;
use super::schema::{Architecture, Parts};
use crate::error::{Error, Result};

const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/fragments.rs"));
const MAX_NESTING: usize = 8;

/// Each is named `PART/NAME`. Of two with one name, the later is used, so that users' win.
#[derive(Clone)]
pub struct Fragments(Vec<(String, Deferred)>);

/// A position in `Fragments`.
type Id = usize;
/// Fragments in the order in which they apply, each with all those that it builds on.
type Included = IndexMap<Id, HashSet<Id>>;

impl Fragments {
    pub fn built_in() -> Self {
        let fragments = BUILT_IN.iter().map(|&(name, text)| {
            let parse =
                move || Architecture::parse_fragment(&format!("arch/fragments/{name}.toml"), text);
            (name.into(), Deferred::built_in(parse))
        });
        Self(fragments.collect())
    }

    pub fn add(&mut self, name: &str, label: &str, text: &str) -> Result<()> {
        let fragment = Architecture::parse_fragment(label, text)?;
        self.0.push((name.into(), Deferred::parsed(fragment)));
        Ok(())
    }

    /// Changes `rules`, which has the fragments of `inherited`, to have the parts that `file` lists.
    ///
    /// A fragment that stays is not applied again, since an ancestor may have changed its entries.
    pub fn apply(
        &self,
        file: &Architecture,
        inherited: &Parts,
        rules: &mut Architecture,
    ) -> Result<()> {
        let listed = self.expand(file, &file.include)?;
        self.refuse_clashes(file, &listed)?;
        let mut parts = inherited.clone();
        parts.extend(file.include.clone());
        let (before, after) = (self.expand(file, inherited)?, self.expand(file, &parts)?);

        let replaced = before.keys().filter(|id| !after.contains_key(*id));
        let replaced: HashSet<EntryName> = replaced.flat_map(|&id| self.names(id)).collect();
        let supplied = after.keys().flat_map(|&id| self.names(id));
        let supplied: HashSet<EntryName> = supplied.chain(file.entry_names()).collect();
        rules.retain_entries(|name| supplied.contains(&name) || !replaced.contains(&name));
        // A replaced fragment may have overridden one that stays.
        for &id in after.keys().filter(|id| before.contains_key(*id)) {
            rules.copy_entries(self.get(id), |name| replaced.contains(&name));
        }
        for &id in listed.keys().filter(|id| !before.contains_key(*id)) {
            rules.copy_entries(self.get(id), |_| true);
            if id >= BUILT_IN.len() {
                rules.user_fragments.push(self.get(id).label.clone());
            }
        }
        Ok(())
    }

    fn get(&self, id: Id) -> &Architecture {
        &self.0[id].1
    }

    fn names(&self, id: Id) -> impl Iterator<Item = EntryName<'_>> {
        self.get(id).entry_names()
    }

    fn expand(&self, file: &Architecture, parts: &Parts) -> Result<Included> {
        let mut included = Included::new();
        self.visit(file, parts, &mut Vec::new(), &mut included)?;
        Ok(included)
    }

    /// Adds the fragments of `parts` and those that they include, and returns all of them. `path`
    /// holds the fragments that led to `file`, which is the last of them unless it is empty.
    fn visit(
        &self,
        file: &Architecture,
        parts: &Parts,
        path: &mut Vec<Id>,
        included: &mut Included,
    ) -> Result<HashSet<Id>> {
        let mut all = HashSet::new();
        for (part, names) in parts {
            for name in &names.0 {
                let id = (self.find(&format!("{part}/{name}"), path.last().copied()))
                    .ok_or_else(|| self.unknown(file, part, name))?;
                if !included.contains_key(&id) {
                    self.refuse_endless_nesting(file, path, id)?;
                    path.push(id);
                    let bases = self.visit(self.get(id), &self.get(id).include, path, included)?;
                    path.pop();
                    included.insert(id, bases);
                }
                if all.insert(id) {
                    all.extend(&included[&id]);
                }
            }
        }
        Ok(all)
    }

    /// A fragment that includes its own name builds on the one that it overrides, if there is one.
    fn find(&self, wanted: &str, includer: Option<Id>) -> Option<Id> {
        let last_before = |end: Id| self.0[..end].iter().rposition(|(name, _)| name == wanted);
        match includer {
            Some(id) if self.0[id].0 == wanted => last_before(id).or(Some(id)),
            _ => last_before(self.0.len()),
        }
    }

    fn unknown(&self, file: &Architecture, part: &str, name: &str) -> Error {
        let all = || self.0.iter().filter_map(|(name, _)| name.split_once('/'));
        let siblings = all().filter(|known| known.0 == part).map(|known| known.1);
        let (kind, mut choices) = match Vec::from_iter(siblings) {
            none if none.is_empty() => ("the parts".into(), all().map(|known| known.0).collect()),
            siblings => (format!("the fragments of {part}"), siblings),
        };
        choices.sort_unstable();
        choices.dedup();
        Error::invalid(
            &file.label,
            format!("it includes {part} = \"{name}\", and there is no such fragment"),
            format!(
                "Write it as fragments/{part}/{name}.toml in the folder of --arch-dir, or choose \
                 from {kind}: {}.",
                choices.join(", ")
            ),
        )
    }

    fn refuse_endless_nesting(&self, file: &Architecture, path: &[Id], next: Id) -> Result<()> {
        let chain = |ids: &[Id]| {
            let names = ids.iter().chain([&next]).map(|&id| self.0[id].0.as_str());
            Vec::from_iter(names).join(" -> ")
        };
        let cause = match path.iter().position(|&id| id == next) {
            Some(start) => format!("fragments include each other: {}", chain(&path[start..])),
            None if path.len() == MAX_NESTING => format!(
                "fragments are nested past the limit of {MAX_NESTING}: {}",
                chain(path)
            ),
            None => return Ok(()),
        };
        let remedy = "Take one of them out of [include], and list it in the architecture file.";
        Err(Error::invalid(&file.label, cause, remedy))
    }

    /// An entry may override another only if its fragment includes the other's, so that the order
    /// of a list never decides between two rules.
    fn refuse_clashes(&self, file: &Architecture, listed: &Included) -> Result<()> {
        let mut definers = IndexMap::<EntryName, Vec<Id>>::new();
        for (&id, bases) in listed {
            for name in self.names(id) {
                let definers = definers.entry(name).or_default();
                definers.retain(|earlier| !bases.contains(earlier));
                definers.push(id);
            }
        }
        for name in file.entry_names() {
            definers.swap_remove(&name);
        }
        let Some(((table, name), ids)) = definers.iter().find(|(_, ids)| ids.len() > 1) else {
            return Ok(());
        };
        let [first, second] = [ids[0], ids[1]].map(|id| &self.get(id).label);
        Err(Error::invalid(
            &file.label,
            format!("it includes {first} and {second}, which both define {name} in [{table}]"),
            "Include only one of them, or define that entry in this file. To let one fragment \
             override the other, list the other in its [include].",
        ))
    }
}
