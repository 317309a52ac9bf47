//! Lays the entries of one architecture file over those of another.

use std::collections::HashSet;

use super::fragments::Fragments;
use super::schema::{Architecture, Parts};
use crate::error::Result;

/// A table of a file, and a name in it.
pub type EntryName<'a> = (&'static str, &'a str);

/// The tables hold different types, so what treats them all alike is written for each by a macro.
macro_rules! tables {
    ($($table:ident),*) => {
        pub const TABLES: &[&str] = &[$(stringify!($table)),*];

        impl Architecture {
            pub fn entry_names(&self) -> impl Iterator<Item = EntryName<'_>> {
                std::iter::empty()
                    $(.chain(self.$table.keys().map(|name| (stringify!($table), name.as_str()))))*
            }

            pub fn retain_entries(&mut self, keep: impl Fn(EntryName) -> bool) {
                $(self.$table.retain(|name, _| keep((stringify!($table), name)));)*
            }

            /// An entry that replaces another takes its place. New ones go last.
            pub fn copy_entries(&mut self, from: &Self, is_wanted: impl Fn(EntryName) -> bool) {
                $(for (name, entry) in &from.$table {
                    if is_wanted((stringify!($table), name)) {
                        self.$table.insert(name.clone(), entry.clone());
                    }
                })*
            }
        }
    };
}

tables!(
    files,
    weights,
    prefixes,
    tokens,
    rows,
    defaults,
    values,
    checks,
    keys,
    tensors,
    drop,
    mtp_values,
    mtp_keys,
    mtp_tensors
);

impl Architecture {
    /// Applies this file to `parent`, which has the fragments of `inherited`: first its `[include]`,
    /// then its `remove`, then its own entries. Which models a file is for is never inherited.
    pub fn over(&self, mut parent: Self, inherited: &Parts, fragments: &Fragments) -> Result<Self> {
        if !self.include.is_empty() {
            fragments.apply(self, inherited, &mut parent)?;
        }
        self.apply_removals(&mut parent)?;
        parent.copy_entries(self, |_| true);
        parent.include.extend(self.include.clone());
        // What runtimes load holds for one architecture only.
        let is_same = self.architecture.is_none() || self.architecture == parent.architecture;
        Ok(Self {
            mtp: self.mtp.clone().or(parent.mtp.filter(|_| is_same)),
            needs_target: self.needs_target || parent.needs_target,
            label: self.label.clone(),
            architecture: self.architecture.clone().or(parent.architecture),
            base_prefix: self.base_prefix.clone().or(parent.base_prefix),
            pre_tokenizer: self.pre_tokenizer.clone().or(parent.pre_tokenizer),
            classes: self.classes.clone(),
            borrowed_classes: self.borrowed_classes.clone(),
            model_types: self.model_types.clone(),
            when: self.when.clone(),
            unproven: self.unproven.clone(),
            ..parent
        })
    }

    fn apply_removals(&self, rules: &mut Self) -> Result<()> {
        if self.remove.is_empty() {
            return Ok(());
        }
        let present: HashSet<&str> = rules.entry_names().map(|(_, name)| name).collect();
        let removed = || self.remove.iter().map(String::as_str);
        if let Some(name) = removed().find(|name| !present.contains(name)) {
            return Err(self.error(format!(
                "it removes {name}, which it neither inherits nor includes"
            )));
        }
        let removed: HashSet<&str> = removed().collect();
        rules.retain_entries(|(_, name)| !removed.contains(name));
        Ok(())
    }
}
