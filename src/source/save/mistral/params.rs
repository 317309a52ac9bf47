//! Turns `params.json` into the `config.json` of the same model.

use serde_json::{Value, json};

use super::{PARAMS, media};
use crate::error::{Error, Result};
use crate::source::Repository;
use crate::text::JsonObject;

/// Mistral's name, and transformers'.
type Names = [(&'static str, &'static str)];

const SIZES: &Names = &[
    ("dim", "hidden_size"),
    ("n_layers", "num_hidden_layers"),
    ("hidden_dim", "intermediate_size"),
    ("n_heads", "num_attention_heads"),
    ("norm_eps", "rms_norm_eps"),
    ("vocab_size", "vocab_size"),
];
const LATENT_ATTENTION: &Names = &[
    ("kv_lora_rank", "kv_lora_rank"),
    ("qk_nope_head_dim", "qk_nope_head_dim"),
    ("qk_rope_head_dim", "qk_rope_head_dim"),
    ("v_head_dim", "v_head_dim"),
];
const LATENT_EXPERTS: &Names = &[
    ("num_experts", "n_routed_experts"),
    ("num_experts_per_tok", "num_experts_per_tok"),
    ("expert_hidden_dim", "moe_intermediate_size"),
    ("num_shared_experts", "n_shared_experts"),
];
const MIXTRAL_EXPERTS: &Names = &[
    ("num_experts", "num_local_experts"),
    ("num_experts_per_tok", "num_experts_per_tok"),
];
/// These say how the model is trained or served, not what it computes.
const IRRELEVANT: &[&str] = &[
    "expert_model_parallel",
    "expert_parallel",
    "max_batch_size",
    "model_max_length",
    "model_parallel",
    "use_cache",
];

/// Why the settings cannot be read, as a lower-case clause.
pub(super) type Fault = String;

/// One object of the file. Each setting is taken out as it is read, so that none is passed over.
pub(super) struct Params {
    /// What messages put before the names of its settings.
    path: String,
    settings: JsonObject,
}

impl Params {
    fn new(path: String, mut settings: JsonObject) -> Self {
        settings.retain(|name, value| !value.is_null() && !IRRELEVANT.contains(&name.as_str()));
        Self { path, settings }
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.settings.shift_remove(name)
    }

    pub fn take_or(&mut self, name: &str, usual: impl Into<Value>) -> Value {
        self.take(name).unwrap_or_else(|| usual.into())
    }

    pub fn required(&mut self, name: &str) -> Result<Value, Fault> {
        (self.take(name)).ok_or_else(|| format!("{}{name} is missing", self.path))
    }

    pub fn object(&mut self, name: &str) -> Result<Option<Self>, Fault> {
        match self.take(name) {
            None => Ok(None),
            Some(Value::Object(inner)) => {
                Ok(Some(Self::new(format!("{}{name}.", self.path), inner)))
            }
            Some(other) => Err(self.unsupported(name, &other)),
        }
    }

    /// Copies settings that must be there into the object `config`.
    pub fn copy(&mut self, names: &Names, config: &mut Value) -> Result<(), Fault> {
        for (own, usual) in names {
            config[usual] = self.required(own)?;
        }
        Ok(())
    }

    /// For a setting of which only one value is supported.
    pub fn expect(&mut self, name: &str, usual: impl Into<Value>) -> Result<(), Fault> {
        let usual = usual.into();
        let is_usual = |value: &Value| {
            *value == usual || (value.is_number() && value.as_f64() == usual.as_f64())
        };
        match self.take(name) {
            Some(value) if !is_usual(&value) => Err(self.unsupported(name, &value)),
            _ => Ok(()),
        }
    }

    /// Refuses whatever is left and is switched on.
    pub fn finish(self) -> Result<(), Fault> {
        match self.settings.iter().find(|(_, value)| **value != false) {
            Some((name, value)) => Err(self.unsupported(name, value)),
            None => Ok(()),
        }
    }

    fn unsupported(&self, name: &str, value: &Value) -> Fault {
        let (path, value) = (&self.path, value.to_string());
        format!("{path}{name} is {value:.60}, which is not supported")
    }
}

pub fn read_config(repository: &dyn Repository) -> Result<JsonObject> {
    let settings = repository.json_object(PARAMS)?.unwrap_or_default();
    let config = translate(Params::new(String::new(), settings)).map_err(|fault| {
        Error::invalid(
            repository.describe(PARAMS),
            fault,
            "Correct the setting, or remove it if the model's output does not depend on it. \
             Otherwise convert the model in transformers' format, with config.json.",
        )
    })?;
    Ok(config.as_object().cloned().unwrap_or_default())
}

/// What `processor_config.json` would say.
pub fn read_processor(repository: &dyn Repository) -> Result<JsonObject> {
    let processor = read_config(repository)?
        .remove("processor")
        .unwrap_or_default();
    Ok(processor.as_object().cloned().unwrap_or_default())
}

fn translate(mut params: Params) -> Result<Value, Fault> {
    params.expect("model_type", "transformer")?;
    params.expect("activation", "silu")?;
    params.expect("causal", true)?;
    let mut text = json!({"bos_token_id": 1, "eos_token_id": 2});
    params.copy(SIZES, &mut text)?;
    text["num_key_value_heads"] = params.take_or("n_kv_heads", text["num_attention_heads"].clone());
    text["tie_word_embeddings"] = params.take_or("tied_embeddings", false);
    text["sliding_window"] = shortest_window(&mut params)?.into();
    // Files that do not say are those of the first models: tekken came with the longer context.
    let has_tekken = text["vocab_size"].as_u64() > Some(1 << 16);
    let context = params.take_or("max_seq_len", if has_tekken { 1 << 17 } else { 1 << 15 });
    text["max_position_embeddings"] = params.take_or("max_position_embeddings", context);

    let (experts, head_dim) = (params.object("moe")?, params.take("head_dim"));
    let is_latent = params.settings.contains_key("kv_lora_rank");
    // Only Mistral 7B v0.1 has a window and no base.
    let usual_base = if text["sliding_window"].is_null() {
        1e6
    } else {
        1e4
    };
    text["rope_parameters"] = rope(&mut params, usual_base, is_latent)?;
    let (model_type, family) = match experts {
        Some(experts) if is_latent => {
            latent_mixture(&mut params, experts, &mut text)?;
            ("mistral4", "Mistral4")
        }
        Some(mut experts)
            if text["rope_parameters"]["llama_4_scaling_beta"].as_f64() <= Some(0.0) =>
        {
            experts.copy(MIXTRAL_EXPERTS, &mut text)?;
            experts.finish()?;
            ("mixtral", "Mixtral")
        }
        Some(_) => return Err("llama_4_scaling with experts needs latent attention".into()),
        None if text["rope_parameters"]["rope_type"] == "yarn" => ("ministral3", "Ministral3"),
        None => ("mistral", "Mistral"),
    };
    if !is_latent {
        let [width, heads] = ["hidden_size", "num_attention_heads"].map(|it| text[it].as_u64());
        let share = width
            .zip(heads)
            .and_then(|(width, heads)| width.checked_div(heads));
        text["head_dim"] = head_dim.unwrap_or(share.into());
    }
    text["model_type"] = model_type.into();
    text["architectures"] = json!([format!("{family}ForCausalLM")]);

    let quantization = quantization(&mut params)?;
    let mut config = media::around(text, &mut params)?;
    config["quantization_config"] = quantization;
    params.finish().map(|()| config)
}

/// Ministral 8B gives a window for each layer of a period, as a list or in a text.
fn shortest_window(params: &mut Params) -> Result<Option<u64>, Fault> {
    let mut windows = Vec::new();
    for name in [
        "sliding_window",
        "interleaved_sliding_window",
        "ragged_attention",
    ] {
        let Some(value) = params.take(name) else {
            continue;
        };
        let listed = value.to_string();
        let entries = listed.split(|c: char| "[]\", ".contains(c));
        for entry in entries.filter(|entry| !["", "null", "None"].contains(entry)) {
            windows.push(
                entry
                    .parse()
                    .map_err(|_| params.unsupported(name, &value))?,
            );
        }
    }
    Ok(windows.into_iter().min())
}

fn rope(params: &mut Params, usual_base: f64, is_latent: bool) -> Result<Value, Fault> {
    const CONTEXT: &str = "original_max_position_embeddings";
    let base = params.take_or("rope_theta", usual_base);
    let mut rope = json!({"rope_type": "default", "rope_theta": base});
    // Without YaRN, `llama_4_scaling` stays unread, and is refused.
    let Some(mut yarn) = params.object("yarn")? else {
        return Ok(rope);
    };
    yarn.copy(&[("factor", "factor"), (CONTEXT, CONTEXT)], &mut rope)?;
    rope["rope_type"] = "yarn".into();
    rope["beta_fast"] = yarn.take_or("beta", 32);
    rope["beta_slow"] = yarn.take_or("alpha", 1);
    // Equal strengths cancel YaRN's scale on the rotated parts. Mistral's configs for transformers
    // have them in every model with latent attention.
    let is_scaled = yarn.take("apply_scale") != Some(false.into()) && !is_latent;
    rope["mscale"] = 1.into();
    rope["mscale_all_dim"] = u8::from(!is_scaled).into();
    rope["llama_4_scaling_beta"] = 0.into();
    if let Some(mut temperature) = params.object("llama_4_scaling")? {
        temperature.copy(&[("beta", "llama_4_scaling_beta")], &mut rope)?;
        temperature.expect(CONTEXT, rope[CONTEXT].clone())?;
        temperature.finish()?;
    }
    yarn.finish().map(|()| rope)
}

fn latent_mixture(params: &mut Params, mut experts: Params, text: &mut Value) -> Result<(), Fault> {
    params.copy(LATENT_ATTENTION, text)?;
    text["q_lora_rank"] = params.take("q_lora_rank").into();
    experts.copy(LATENT_EXPERTS, text)?;
    experts.expect("route_every_n", 1)?;
    text["first_k_dense_replace"] = experts.take_or("first_k_dense_replace", 0);
    text["routed_scaling_factor"] = experts.take_or("routed_scale", 1.0);
    text["n_group"] = experts.take_or("num_expert_groups", 1);
    text["topk_group"] = experts.take_or("num_expert_groups_per_tok", 1);
    text["norm_topk_prob"] = true.into();
    experts.finish()
}

/// Null for plain weights.
fn quantization(params: &mut Params) -> Result<Value, Fault> {
    let usual = params.take("quantization_config");
    // Its other settings are about activations.
    let Some(mut own) = params.object("quantization")? else {
        return Ok(usual.into());
    };
    own.expect("qformat_weight", "fp8_e4m3")?;
    let block = own.take("block_size_out").zip(own.take("block_size_in"));
    Ok(json!({"quant_method": "fp8", "weight_block_size": block}))
}
