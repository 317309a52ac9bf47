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
    /// `general.architecture`.
    pub architecture: &'a str,
    /// How the names begin of the parts that the checkpoint lacks on purpose.
    pub left_out: Vec<&'a str>,
}

/// Parts of names that transformers or mlx-lm change as they load a model. Trainers save the new
/// names, while the base model may have either.
const RENAMINGS: [(&str, &str); 4] = [
    ("tower.vision_model.", "tower."),
    (".block_sparse_moe.", ".mlp."),
    (".router.layer.", ".router."),
    (".mlp.gate.gate_proj.", ".mlp.gate."),
];

pub struct Names<'a> {
    pub architecture: &'a str,
    left_out: Vec<String>,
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
        let bare = |name: &str| {
            let renamed = |name: String, (old, new): (&str, &str)| name.replace(old, new);
            let bare = (base.bare)(&RENAMINGS.into_iter().fold(name.into(), renamed));
            // mlx-lm calls GPT-NeoX's layers what GPT-2 calls them.
            (bare.strip_prefix("h.")).map_or(bare.clone(), |rest| format!("layers.{rest}"))
        };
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
            architecture: base.architecture,
            left_out: base.left_out.iter().map(|start| bare(start)).collect(),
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

    pub fn is_left_out(&self, name: &str) -> bool {
        let name = (self.bare)(name);
        self.left_out.iter().any(|start| name.starts_with(start))
    }

    /// Whether it is a table that tokens or positions look their rows up in.
    pub fn is_embedding(&self, name: &str) -> bool {
        self.embedding.as_deref() == Some(name)
            || name.contains("embed_tokens")
            || name.ends_with("wpe.weight")
    }

    /// Whether a linear layer keeps its outputs in columns, as GPT-2's do.
    pub fn is_transposed(&self, name: &str) -> bool {
        self.architecture == "gpt2" && !self.is_head(name) && !self.is_embedding(name)
    }

    fn is_head(&self, name: &str) -> bool {
        self.head.as_deref() == Some(name)
    }

    pub fn has_a_row_for_each_token(&self, name: &str) -> bool {
        self.embedding.as_deref() == Some(name) || self.is_head(&name.replace(".bias", ".weight"))
    }
}
