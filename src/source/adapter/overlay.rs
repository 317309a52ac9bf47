//! A base model's files, with an adapter's tokenizer and templates in place of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Adapter;
use crate::error::Result;
use crate::source::Repository;

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const TEMPLATE_AS_JSON: &str = "chat_template.json";

/// Files that only make sense together, so that all come from the same side.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Vocabulary,
    AddedTokens,
    Settings,
    SpecialTokens,
    Templates,
    Generation,
}

impl Group {
    fn of(name: &str) -> Option<Self> {
        Some(match name {
            "tokenizer.json" | "tokenizer.model" | "spiece.model" => Self::Vocabulary,
            "vocab.json" | "merges.txt" | "vocab.txt" => Self::Vocabulary,
            "added_tokens.json" => Self::AddedTokens,
            TOKENIZER_CONFIG => Self::Settings,
            "special_tokens_map.json" => Self::SpecialTokens,
            "chat_template.jinja" | TEMPLATE_AS_JSON => Self::Templates,
            _ if name.starts_with("additional_chat_templates/") => Self::Templates,
            "generation_config.json" => Self::Generation,
            _ => return None,
        })
    }
}

pub struct Overlay<'a> {
    base: Box<dyn Repository + 'a>,
    pub adapter: Adapter<'a>,
    /// The groups that come from the adapter.
    taken: Vec<Group>,
    /// Whether the base's `tokenizer_config.json` is listed as `chat_template.json`, so that its
    /// template outlives settings that have none.
    lends_template: bool,
    files: BTreeMap<String, u64>,
}

impl<'a> Overlay<'a> {
    pub fn new(base: Box<dyn Repository + 'a>, adapter: Adapter<'a>) -> Result<Self> {
        let own = adapter.repository();
        let groups = own.files().keys().filter_map(|name| Group::of(name));
        let mut taken = Vec::from_iter(groups);
        // The base's companion file would overrule the adapter's main one.
        if taken.contains(&Group::Vocabulary) {
            taken.push(Group::AddedTokens);
        }
        if taken.contains(&Group::Settings) {
            taken.push(Group::SpecialTokens);
        }
        if has_template_in_settings(own)? {
            taken.push(Group::Templates);
        }
        let lends_template = taken.contains(&Group::Settings)
            && !taken.contains(&Group::Templates)
            && has_template_in_settings(&*base)?;

        let mut files = base.files().clone();
        files.retain(|name, _| !is_among(name, &taken));
        let own_files = own.files().clone().into_iter();
        files.extend(own_files.filter(|(name, _)| is_among(name, &taken)));
        if lends_template {
            files.insert(TEMPLATE_AS_JSON.into(), base.files()[TOKENIZER_CONFIG]);
        }
        Ok(Self {
            base,
            adapter,
            taken,
            lends_template,
            files,
        })
    }

    fn route<'b>(&self, name: &'b str) -> (&dyn Repository, &'b str) {
        match name {
            TEMPLATE_AS_JSON if self.lends_template => (&*self.base, TOKENIZER_CONFIG),
            _ if is_among(name, &self.taken) => (self.adapter.repository(), name),
            _ => (&*self.base, name),
        }
    }
}

fn is_among(name: &str, groups: &[Group]) -> bool {
    Group::of(name).is_some_and(|group| groups.contains(&group))
}

fn has_template_in_settings(repository: &dyn Repository) -> Result<bool> {
    let settings = repository.json_object(TOKENIZER_CONFIG)?;
    Ok(
        settings
            .is_some_and(|settings| settings.get("chat_template").is_some_and(|t| !t.is_null())),
    )
}

impl Repository for Overlay<'_> {
    fn label(&self) -> &str {
        self.base.label()
    }

    fn hub_id(&self) -> Option<&str> {
        self.base.hub_id()
    }

    fn folder(&self) -> Option<&Path> {
        self.base.folder()
    }

    fn overlaid(&self) -> Option<&dyn Repository> {
        Some(self.adapter.repository())
    }

    fn files(&self) -> &BTreeMap<String, u64> {
        &self.files
    }

    fn fetch(&self, name: &str) -> Result<PathBuf> {
        let (repository, name) = self.route(name);
        repository.fetch(name)
    }

    fn read_at(&self, name: &str, buffer: &mut [u8], offset: u64) -> Result<()> {
        let (repository, name) = self.route(name);
        repository.read_at(name, buffer, offset)
    }

    fn describe(&self, name: &str) -> String {
        let (repository, name) = self.route(name);
        repository.describe(name)
    }

    fn start_streaming(&self) {
        self.base.start_streaming();
        self.adapter.repository.start_streaming();
    }

    fn check_streamed(&self) -> Result<()> {
        self.base.check_streamed()?;
        self.adapter.repository.check_streamed()
    }
}
