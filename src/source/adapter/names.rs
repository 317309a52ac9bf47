//! Finds the base model's weight that a name in an adapter stands for.

use std::collections::BTreeMap;

use crate::source::Checkpoint;

/// What an architecture knows about the names in a checkpoint.
pub struct BaseModel<'a> {
    /// Gives one spelling for all names of a weight.
    pub bare: Box<dyn Fn(&str) -> String + 'a>,
    /// The names that the embedding may have, the usual one first.
    pub embedding: Vec<&'a str>,
    /// Likewise. Empty for a model without a head.
    pub head: Vec<&'a str>,
    pub is_tied: bool,
    /// Whether the layers keep their outputs in columns, as GPT-2's do.
    pub is_transposed: bool,
}

pub struct Names<'a> {
    bare: Box<dyn Fn(&str) -> String + 'a>,
    /// From bare names to the checkpoint's.
    actual: BTreeMap<String, String>,
    embedding: Option<String>,
    head: Option<String>,
    /// Those two if they are one weight, of which the checkpoint may then lack either name.
    pub tied: Option<[String; 2]>,
}

impl<'a> Names<'a> {
    pub fn new(checkpoint: &Checkpoint, base: &'a BaseModel) -> Self {
        // transformers 5 drops a level from the names of a vision tower as it loads one.
        let bare = |name: &str| (base.bare)(&name.replace("tower.vision_model.", "tower."));
        let mut actual: BTreeMap<String, String> =
            (checkpoint.names().map(|name| (bare(name), name.into()))).collect();
        let stored = |names: &[&str]| names.iter().find_map(|n| actual.get(&bare(n)).cloned());
        let mut found = [stored(&base.embedding), stored(&base.head)];
        let is_tied = base.is_tied && !base.head.is_empty() && found.iter().any(Option::is_some);
        for (names, found) in [&base.embedding, &base.head].into_iter().zip(&mut found) {
            if is_tied && found.is_none() {
                *found = names.first().map(|&name| name.into());
            }
            // transformers renames some weights as it loads them, and peft saves the new names.
            for (name, found) in names.iter().filter_map(|n| Some((n, found.as_ref()?))) {
                actual.entry(bare(name)).or_insert(found.clone());
            }
        }
        let [embedding, head] = found;
        let tied = embedding.clone().zip(head.clone()).filter(|_| is_tied);
        Self {
            bare: Box::new(bare),
            actual,
            embedding,
            head,
            tied: tied.map(Into::into),
        }
    }

    /// The checkpoint's name for a weight, from any of its names.
    pub fn actual(&self, name: &str) -> Option<&String> {
        self.actual.get(&(self.bare)(name))
    }

    pub fn is_head(&self, name: &str) -> bool {
        self.head.as_deref() == Some(name)
    }

    pub fn has_a_row_for_each_token(&self, name: &str) -> bool {
        self.embedding.as_deref() == Some(name) || self.is_head(&name.replace(".bias", ".weight"))
    }
}
