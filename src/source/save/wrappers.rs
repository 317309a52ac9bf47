//! The modules that training puts around a model, and the weights that only training uses.

use std::collections::BTreeMap;

use super::Rules;
use crate::error::abridged;
use crate::report::Reporter;
use crate::source::Checkpoint;

/// These wrap a whole model, so they stand at the start of a name.
const PREFIXES: &[&str] = &[
    "_forward_module.",  // Lightning
    "_module.",          // Opacus
    "pretrained_model.", // TRL's models with a value head
    "policy.",           // TRL's PPO
    "base_model.",       // PEFT
    "language_model.",   // multimodal models
    "thinker.",          // models that also speak
    "text_decoder.",     // MERaLiON
    "model.",            // a model that was saved without its head lacks it
];
/// These may wrap any module, so they stand anywhere in a name.
const INFIXES: &[&str] = &[
    "module",                     // DDP, DeepSpeed and Megatron
    "_orig_mod",                  // torch.compile
    "_fsdp_wrapped_module",       // FSDP
    "_fpw_module",                // FSDP before PyTorch 1.13, and on XLA
    "_orig_module",               // FSDP v2 on XLA
    "_original_module",           // Lightning Fabric
    "_checkpoint_wrapped_module", // activation checkpointing and offloading
    "base_layer",                 // PEFT
];
/// Endings from TensorFlow checkpoints, which transformers still renames as it loads.
const OLD_ENDINGS: &[(&str, &str)] = &[
    ("LayerNorm.gamma", "LayerNorm.weight"),
    ("LayerNorm.beta", "LayerNorm.bias"),
];
/// What estimates rewards during reinforcement learning. No token's probability depends on it.
const CRITICS: &[&str] = &["v_head.", "value_head.", "value_model.", "critic_backbone."];
/// PEFT keeps a module that is trained whole under these two names, the second with the name of
/// the adapter after it.
const UNTRAINED: &str = ".original_module.";
const TRAINED: &str = ".modules_to_save.";

/// A name without the differences that a family's own checkpoints have among themselves.
pub fn usual_name(name: &str, base_prefix: Option<&str>) -> String {
    let name = (base_prefix.and_then(|base| name.strip_prefix(base))).unwrap_or(name);
    let renewed =
        (OLD_ENDINGS.iter()).find_map(|(old, new)| Some(name.strip_suffix(old)?.to_owned() + new));
    renewed.unwrap_or_else(|| name.into())
}

/// The spelling that all names of one weight share, whatever wrapped the model.
pub fn bare_name(name: &str, base_prefix: Option<&str>) -> String {
    let parts = name.split('.').filter(|part| !INFIXES.contains(part));
    let name = Vec::from_iter(parts).join(".");
    let mut rest = name.as_str();
    while let Some(inner) = PREFIXES.iter().find_map(|prefix| rest.strip_prefix(prefix)) {
        rest = inner;
    }
    usual_name(rest, base_prefix)
}

/// A trainer's own module holds the model under any name, such as `student` or `actor`. Where
/// every tensor lies under that name, there is nothing else that could be meant.
pub fn strip_holder(checkpoint: &mut Checkpoint, rules: &Rules, reporter: &dyn Reporter) {
    let reads = rules.reads();
    let names = checkpoint.names_where(|name| !is_critic(name));
    let Some(first) = names.first().filter(|_| !names.iter().any(|it| reads(it))) else {
        return;
    };
    let mut prefixes = first.match_indices('.').map(|(at, _)| &first[..=at]);
    let Some(holder) = prefixes.find(|prefix| {
        names.iter().all(|name| name.starts_with(prefix))
            && names.iter().any(|name| reads(&name[prefix.len()..]))
    }) else {
        return;
    };
    reporter.note(&format!(
        "every tensor's name starts with {holder:?}; reading them without it"
    ));
    // The shortest first, so that no new name is still in use.
    let mut by_length = Vec::from_iter(&names);
    by_length.sort_by_key(|name| name.len());
    for name in by_length {
        checkpoint.rename(name, name[holder.len()..].into());
    }
}

pub fn drop_training_parts(checkpoint: &mut Checkpoint, rules: &Rules, reporter: &dyn Reporter) {
    keep_trained_copies(checkpoint);
    let reads = rules.reads();
    let critic = checkpoint.names_where(|name| is_critic(name) && !reads(name));
    note_critics(&critic, reporter);
    critic.iter().for_each(|name| checkpoint.remove(name));
}

pub fn is_critic(name: &str) -> bool {
    let bare = bare_name(name, None);
    CRITICS.iter().any(|critic| bare.starts_with(critic))
}

pub fn note_critics(left_out: &[String], reporter: &dyn Reporter) {
    if !left_out.is_empty() {
        reporter.note(&format!(
            "leaving out {}: only training uses a value head, and the file gives no rewards",
            abridged(left_out)
        ));
    }
}

/// Copies from several adapters stay as they are, since nothing says which was active.
fn keep_trained_copies(checkpoint: &mut Checkpoint) {
    let mut copies = BTreeMap::<_, Vec<String>>::new();
    for name in checkpoint.names() {
        if let Some((module, rest)) = name.split_once(TRAINED) {
            let parameter = rest.split_once('.').map_or(rest, |(_adapter, rest)| rest);
            let weight = (module.to_owned(), parameter.to_owned());
            copies.entry(weight).or_default().push(name.into());
        }
    }
    for ((module, parameter), copies) in copies {
        let plain = format!("{module}.{parameter}");
        if let ([copy], false) = (&copies[..], checkpoint.has(&plain)) {
            checkpoint.remove(&format!("{module}{UNTRAINED}{parameter}"));
            checkpoint.rename(copy, plain);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_prefix_and_old_endings_are_no_part_of_a_name() {
        let base = Some("trunk.");
        assert_eq!(usual_name("trunk.LayerNorm.beta", base), "LayerNorm.bias");
        assert_eq!(usual_name("module.trunk.up", base), "module.trunk.up");
        assert_eq!(bare_name("module.trunk.up", base), "up");
        assert_eq!(bare_name("head.trunk.gamma", base), "head.trunk.gamma");
    }
}
