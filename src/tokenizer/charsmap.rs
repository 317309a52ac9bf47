//! SentencePiece's precompiled normalization rules.
//!
//! The blob is the size of a trie as a u32, the trie, then replacements that each end in NUL. The
//! trie is a double array in the layout of the darts-clone library.

use super::settings::typed;
use super::{Result, refused};
use crate::gguf::keys::tokenizer::PRECOMPILED_CHARSMAP as KEY;
use crate::gguf::{Array, Metadata, Value};

/// A unit with this bit holds the offset of a replacement, not a node.
const IS_VALUE: u32 = 1 << 31;
const LABEL: u32 = 0xFF;
const HAS_VALUE: u32 = 1 << 8;
const IS_FAR: u32 = 1 << 9;

#[derive(Default)]
pub struct Charsmap {
    units: Vec<u32>,
    replacements: Vec<u8>,
}

impl Charsmap {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let blob = typed(metadata, KEY, "[u8]", |value| match value {
            Value::Array(Array::U8(bytes)) => Some(bytes.as_slice()),
            Value::Array(Array::I8(bytes)) => Some(bytemuck::cast_slice(bytes)),
            _ => None,
        })?;
        let Some(blob) = blob else {
            return Ok(Self::default());
        };
        let parts = (blob.split_first_chunk())
            .and_then(|(size, rest)| rest.split_at_checked(u32::from_le_bytes(*size) as usize));
        let Some((trie, replacements @ [_, ..])) = parts else {
            return damaged();
        };
        let (units, _) = trie.as_chunks();
        Ok(Self {
            units: units.iter().copied().map(u32::from_le_bytes).collect(),
            replacements: replacements.to_vec(),
        })
    }

    /// The longest rule that opens `text`: how many bytes it takes, and what replaces them.
    pub fn longest_rule(&self, text: &[u8]) -> Result<Option<(usize, &[u8])>> {
        let Some(&root) = self.units.first() else {
            return Ok(None);
        };
        let unit = |index: u32| {
            self.units
                .get(index as usize)
                .copied()
                .map_or_else(damaged, Ok)
        };
        let mut children = child_offset(root);
        let mut longest = None;
        for (length, &byte) in (1..).zip(text.iter().take_while(|&&byte| byte != 0)) {
            let index = children ^ u32::from(byte);
            let node = unit(index)?;
            if node & (IS_VALUE | LABEL) != u32::from(byte) {
                break;
            }
            children = index ^ child_offset(node);
            if node & HAS_VALUE != 0 {
                longest = Some((length, unit(children)? & !IS_VALUE));
            }
        }
        let Some((length, offset)) = longest else {
            return Ok(None);
        };
        let rest = self.replacements.get(offset as usize..).unwrap_or_default();
        match rest.iter().position(|&byte| byte == 0) {
            Some(end) => Ok(Some((length, &rest[..end]))),
            None => damaged(),
        }
    }
}

fn child_offset(unit: u32) -> u32 {
    match unit & IS_FAR {
        0 => unit >> 10,
        _ => unit >> 10 << 8,
    }
}

fn damaged<T>() -> Result<T> {
    refused(format!("{KEY} is damaged: it points past its own end"))
}
