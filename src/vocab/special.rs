//! Which tokens have a role: beginning a text, ending a reply, standing for the unknown.

use serde_json::Value;

use super::source::{Kind, SourceTokenizer};
use crate::error::{Error, Result, abridged};
use crate::gguf::Metadata;
use crate::gguf::keys::tokenizer as keys;
use crate::loader::tokenizer::Vocabulary;
use crate::report::Reporter;

/// What tokenizer classes assume for a role when no file names its token.
fn usual_spellings(role: &str) -> &'static [&'static str] {
    match role {
        "bos" => &["<s>", "<bos>", "[CLS]"],
        "eos" => &["</s>", "<eos>", "<|endoftext|>"],
        "unk" => &["<unk>", "[UNK]"],
        "sep" => &["[SEP]"],
        "pad" => &["<pad>", "[PAD]"],
        "mask" => &["<mask>", "[MASK]"],
        _ => &[],
    }
}

impl SourceTokenizer {
    /// The token for a role such as `bos`. The tokenizer's own files come first, because the ids
    /// in `config.json` are often left over from another model.
    pub(super) fn role_id(&self, role: &str) -> Option<u32> {
        let mut numbered = self.numbered(role).concat();
        numbered.retain(|&id| self.has_id(id));
        let usual = usual_spellings(role).iter();
        let usual = usual.filter_map(|text| self.engine.token_to_id(text));
        let mut candidates = numbered.iter().copied().chain(usual);
        (self.named_id(role))
            .or_else(|| candidates.find(|&id| self.is_added(id)))
            .or(numbered.first().copied())
    }

    /// The token that the tokenizer's own files name for a role, and give to chat templates.
    pub fn named_id(&self, role: &str) -> Option<u32> {
        let text = self.settings.token(&format!("{role}_token"))?;
        self.engine.token_to_id(text)
    }

    /// The ids for a role in `config.json` and in `generation_config.json`, meant or not.
    pub fn numbered(&self, role: &str) -> [Vec<u32>; 2] {
        let key = format!("{role}_token_id");
        [&self.config, &self.generation_config].map(|file| ids(file.get(&key)))
    }

    /// Every id at which the source ends a reply, the tokenizer's own first.
    pub fn stop_ids(&self) -> Vec<u32> {
        // A lone id that names ordinary text is a class's default, and would cut replies short.
        let if_meant = |ids: Vec<u32>| match ids[..] {
            [id] if !self.is_added(id) => Vec::new(),
            _ => ids,
        };
        let [of_model, of_generation] = self.numbered("eos");
        let mut stops = Vec::from_iter(self.role_id("eos"));
        stops.extend(match self.generation_config.get("_from_model_config") {
            Some(Value::Bool(true)) => if_meant(of_generation),
            _ => of_generation,
        });
        stops.extend(["eot", "eom"].iter().filter_map(|role| self.named_id(role)));
        stops.extend(if_meant(of_model));
        let stops = stops.into_iter().filter(|&id| self.has_id(id));
        indexmap::IndexSet::<u32>::from_iter(stops)
            .into_iter()
            .collect()
    }

    pub fn is_added(&self, id: u32) -> bool {
        self.added_tokens.contains_key(&id)
    }

    fn has_id(&self, id: u32) -> bool {
        (id as usize) < self.token_count
    }

    /// An id with its token, for messages.
    pub fn describe(&self, id: u32) -> String {
        format!("{:?} ({id})", self.token(id).unwrap_or_default())
    }
}

/// One id, or a list of them.
fn ids(value: Option<&Value>) -> Vec<u32> {
    let values = match value {
        Some(Value::Array(list)) => list.iter().collect(),
        value => Vec::from_iter(value),
    };
    let ids = values.into_iter().filter_map(Value::as_u64);
    ids.filter_map(|id| id.try_into().ok()).collect()
}

/// Adds the keys that name tokens by role to those of a vocabulary of `count` tokens.
pub fn write_roles(
    source: &SourceTokenizer,
    count: usize,
    metadata: &mut Metadata,
    reporter: &dyn Reporter,
) -> Result<()> {
    // A file can put one token on each side of a prompt: its BOS and its EOS.
    let only = |ids: &[u32]| <[u32; 1]>::try_from(ids).ok().map(|[id]| id);
    let (first, last) = (only(&source.frame().before), only(&source.frame().after));
    let role = |role| source.role_id(role);
    let mut stops = source.stop_ids();
    let bos = first.or_else(|| role("bos"));
    let eos = last.or(stops.first().copied());
    check_rows(source, [bos, eos], count, reporter)?;
    stops.retain(|&id| (id as usize) < count);

    let is_word_piece = source.kind == Kind::WordPiece;
    let separator = last.filter(|_| is_word_piece).or_else(|| role("sep"));
    for (key, id) in [
        (keys::BOS_ID, bos),
        (keys::EOS_ID, eos),
        (keys::UNKNOWN_ID, source.unknown_id.or_else(|| role("unk"))),
        (keys::SEPARATOR_ID, separator),
        (keys::PADDING_ID, role("pad")),
        (keys::MASK_ID, role("mask")),
    ] {
        if let Some(id) = id.filter(|&id| (id as usize) < count) {
            metadata.set(key, id);
        }
    }
    metadata.set(keys::ADD_BOS, first.is_some());
    metadata.set(keys::ADD_EOS, last.is_some());
    if source.frame_is_disputed() {
        reporter.note(
            "the post-processor and `add_bos_token` or `add_eos_token` disagree; \
             a token that either adds is added",
        );
    }
    if stops.iter().any(|&id| Some(id) != eos) {
        let ids: Vec<i32> = stops.iter().map(|&id| id as i32).collect();
        metadata.set(keys::EOS_IDS, ids);
        stops.retain(|&id| Some(id) != eos);
        write_further_stops(source, stops, metadata, reporter);
    }
    Ok(())
}

/// llama.cpp stops at EOS, at two more keys, and at spellings that it knows by itself.
fn write_further_stops(
    source: &SourceTokenizer,
    mut stops: Vec<u32>,
    metadata: &mut Metadata,
    reporter: &dyn Reporter,
) {
    const KEYS: [&str; 2] = [keys::EOT_ID, keys::EOM_ID];
    if stops.len() > KEYS.len()
        && let Ok(vocabulary) = Vocabulary::load(metadata)
    {
        stops.retain(|id| !vocabulary.stop_tokens().contains(id));
    }
    // A token that ends a turn has first claim.
    stops.sort_by_key(|&id| {
        !source
            .templates
            .mention(&source.token(id).unwrap_or_default())
    });
    let mut stops = stops.into_iter();
    for (key, id) in KEYS.into_iter().zip(stops.by_ref()) {
        metadata.set(key, id);
    }
    if stops.len() > 0 {
        reporter.warn(&format!(
            "a GGUF file has room for three stop tokens, so llama.cpp will not stop at {}",
            abridged(stops.map(|id| source.describe(id)))
        ));
    }
}

/// A token past the embedding's last row cannot be in the file.
fn check_rows(
    source: &SourceTokenizer,
    [bos, eos]: [Option<u32>; 2],
    rows: usize,
    reporter: &dyn Reporter,
) -> Result<()> {
    let no_row = |id: &u32| *id as usize >= rows;
    let in_template = (source.added_tokens.iter())
        .find(|(id, token)| no_row(id) && source.templates.mention(&token.content));
    for (id, role) in [
        (bos, "begins a text"),
        (eos, "ends a text"),
        (in_template.map(|(&id, _)| id), "is in the chat template"),
    ] {
        if let Some(id) = id.filter(no_row) {
            let token = source.describe(id);
            return Err(Error::invalid(
                &source.file,
                format!("the token {token} {role}, but the embedding has only {rows} rows"),
                "Save the model again after `model.resize_token_embeddings(len(tokenizer))`, \
                 or use the tokenizer that it was trained with.",
            ));
        }
    }
    if rows < source.token_count {
        let dropped = (rows as u32..source.token_count as u32).map(|id| source.describe(id));
        reporter.warn(&format!(
            "the embedding has {rows} rows, so tokens with no row were dropped: {}",
            abridged(dropped)
        ));
    }
    Ok(())
}
