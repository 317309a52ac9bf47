//! DeepSeek-V4's DSpark draft, whose stages lie under `mtp` in the checkpoint of the model itself.

use serde_json::json;

use crate::error::{Error, Result};
use crate::report::Silent;
use crate::source::{Checkpoint, Config, Repository};

const MODEL_CLASS: &str = "DeepseekV4ForCausalLM";
const DRAFT_CLASS: &str = "DeepseekV4DSparkModel";
/// How the names begin of the tensors that one stage holds for the whole draft.
const SHARED: [&str; 5] = [
    "main_",
    "norm.",
    "hc_head_",
    "markov_head.",
    "confidence_head.",
];

pub(super) fn is_dspark(config: &Config) -> bool {
    config.class() == Some(DRAFT_CLASS)
}

/// Makes the model's config that of its draft.
pub(super) fn describe_draft(config: &mut Config, repository: &dyn Repository) -> Result<()> {
    let refusal = |cause| {
        let remedy = "Leave out --dspark. A draft with a folder of its own needs only \
                      --target-model-dir, and MTP layers need --mtp.";
        Err(Error::invalid(repository.label(), cause, remedy))
    };
    if !matches!(config.class(), Some(MODEL_CLASS | DRAFT_CLASS)) {
        return refusal("--dspark is only for DeepSeek-V4");
    }
    let checkpoint = Checkpoint::open(repository, config, &Silent)?;
    let last = checkpoint.names().filter_map(stage_of).max();
    let Some((last, _)) = last.filter(|_| config.settings.contains_key("dspark_block_size")) else {
        return refusal("this DeepSeek-V4 has no DSpark draft");
    };
    let own = [
        ("architectures", json!([DRAFT_CLASS])),
        ("num_hidden_layers", json!(u64::from(last) + 1)),
    ];
    (config.settings).extend(own.map(|(name, value)| (name.into(), value)));
    Ok(())
}

/// Leaves the stages alone in the checkpoint, under the names of a model's layers.
pub(super) fn keep_only_stages(checkpoint: &mut Checkpoint) {
    for name in checkpoint.names_where(|name| stage_of(name).is_none()) {
        checkpoint.remove(&name);
    }
    for name in checkpoint.names_where(|_| true) {
        let (stage, rest) = stage_of(&name).expect("only stages are left");
        // A second tensor of one name stays in its stage, where no rule uses it.
        let is_shared = SHARED.iter().any(|start| rest.starts_with(start)) && !checkpoint.has(rest);
        let layer = if is_shared {
            ""
        } else {
            &format!("layers.{stage}.")
        };
        checkpoint.rename(&name, format!("{layer}{rest}"));
    }
}

/// `mtp.2.norm.weight` gives 2 and `norm.weight`.
fn stage_of(name: &str) -> Option<(u16, &str)> {
    let (stage, rest) = name.strip_prefix("mtp.")?.split_once('.')?;
    Some((stage.parse().ok()?, rest))
}
