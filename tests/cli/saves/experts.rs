//! Every layout of routed experts, for families that are published in another.

use serde_json::{Value, json};

use super::{CONVERT, configure, refused, same_as, set, transposed};
use crate::support::{TinyModel, Workspace};

const EXPERTS: usize = 4;
const HIDDEN: usize = 64;

/// A model without its experts, which are those of the last layer.
struct Mixture {
    rest: TinyModel,
    /// The module that holds them.
    block: &'static str,
    width: usize,
    /// Whether the rows of the gate and of the up projection alternate, and there are biases.
    is_gpt_oss: bool,
}

impl Mixture {
    fn sarvam() -> Self {
        let mut rest = TinyModel::sarvam();
        rest.tensors.retain(|name, _| !name.contains(".experts."));
        Self {
            rest,
            block: "model.layers.1.mlp",
            width: 32,
            is_gpt_oss: false,
        }
    }

    /// One layer, whose experts are square, so that no shape shows a wrong transpose.
    fn new(block: &'static str, settings: Value, parts: &[(&str, &[usize])]) -> Self {
        let mut rest = TinyModel::llama_sized(HIDDEN, 1);
        rest.tensors.retain(|name, _| !name.contains(".mlp."));
        let shared =
            json!({"head_dim": 16, "num_local_experts": EXPERTS, "num_experts_per_tok": 1});
        configure(&mut rest, shared);
        let is_gpt_oss = settings["model_type"] == "gpt_oss";
        configure(&mut rest, settings);
        for (part, shape) in parts {
            rest.add(&format!("model.layers.0.{part}"), shape);
        }
        Self {
            rest,
            block,
            width: HIDDEN,
            is_gpt_oss,
        }
    }

    fn llama4() -> Self {
        let settings = json!({"architectures": ["Llama4ForCausalLM"], "model_type": "llama4_text"});
        let parts: &[(&str, &[usize])] = &[
            ("feed_forward.router.weight", &[EXPERTS, HIDDEN]),
            ("feed_forward.shared_expert.gate_proj.weight", &[HIDDEN; 2]),
            ("feed_forward.shared_expert.up_proj.weight", &[HIDDEN; 2]),
            ("feed_forward.shared_expert.down_proj.weight", &[HIDDEN; 2]),
        ];
        Self::new("model.layers.0.feed_forward", settings, parts)
    }

    fn qwen3_vl() -> Self {
        let settings = json!({
            "architectures": ["Qwen3VLMoeForConditionalGeneration"], "model_type": "qwen3_vl_moe",
            "moe_intermediate_size": HIDDEN,
            "rope_parameters": {"rope_theta": 500, "mrope_section": [4, 2, 2]},
        });
        let parts: &[(&str, &[usize])] = &[
            ("mlp.gate.weight", &[EXPERTS, HIDDEN]),
            ("self_attn.q_norm.weight", &[16]),
            ("self_attn.k_norm.weight", &[16]),
        ];
        Self::new("model.layers.0.mlp", settings, parts)
    }

    fn gpt_oss() -> Self {
        let settings = json!({"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss"});
        let parts: &[(&str, &[usize])] = &[
            ("mlp.router.weight", &[EXPERTS, HIDDEN]),
            ("mlp.router.bias", &[EXPERTS]),
            ("self_attn.sinks", &[4]),
            ("self_attn.q_proj.bias", &[HIDDEN]),
            ("self_attn.k_proj.bias", &[HIDDEN / 2]),
            ("self_attn.v_proj.bias", &[HIDDEN / 2]),
            ("self_attn.o_proj.bias", &[HIDDEN]),
        ];
        Self::new("model.layers.0.mlp", settings, parts)
    }

    /// One expert's rows. Those of a bias have one value each.
    fn rows(&self, expert: usize, projection: &str, is_bias: bool) -> Vec<Vec<f32>> {
        let [outputs, inputs] = match projection {
            "gate_up" => {
                let [gate, up] = ["gate", "up"].map(|half| self.rows(expert, half, is_bias));
                return match self.is_gpt_oss {
                    true => gate.into_iter().zip(up).flat_map(<[_; 2]>::from).collect(),
                    false => [gate, up].concat(),
                };
            }
            "down" => [HIDDEN, self.width],
            _ => [self.width, HIDDEN],
        };
        let (seed, inputs) = (
            format!("{expert}{projection}"),
            if is_bias { 1 } else { inputs },
        );
        let mut scratch = self.rest.clone();
        scratch.add(&seed, &[outputs, inputs]);
        scratch
            .values(&seed)
            .chunks(inputs)
            .map(Vec::from)
            .collect()
    }

    /// In `pattern`, `P` is the projection and `E` the expert. Without an `E`, they are stacked.
    fn saved_as(&self, pattern: &str, projections: &[&str], transposes: bool) -> TinyModel {
        let mut model = self.rest.clone();
        let kinds = [false, true]
            .into_iter()
            .take(1 + usize::from(self.is_gpt_oss));
        for (is_bias, &projection) in kinds.flat_map(|k| projections.iter().map(move |p| (k, p))) {
            let mut name = format!("{}.{}", self.block, pattern.replace('P', projection));
            if is_bias {
                name = (name.strip_suffix("weight"))
                    .map_or(format!("{name}_bias"), |n| format!("{n}bias"));
            }
            let (mut stack, mut shape) = (Vec::new(), Vec::new());
            for expert in 0..EXPERTS {
                let rows = self.rows(expert, projection, is_bias);
                let mut values = rows.concat();
                shape = [rows.len(), rows[0].len()][..2 - usize::from(is_bias)].to_vec();
                if transposes {
                    values = transposed(&values, rows[0].len());
                    shape.reverse();
                }
                match pattern.contains('E') {
                    true => set(
                        &mut model,
                        &name.replace('E', &expert.to_string()),
                        &shape,
                        values,
                    ),
                    false => stack.extend(values),
                }
            }
            if !stack.is_empty() {
                set(&mut model, &name, &[&[EXPERTS], &shape[..]].concat(), stack);
            }
        }
        model
    }
}

const SPLIT: &[&str] = &["gate", "up", "down"];
const FUSED: &[&str] = &["gate_up", "down"];
const BY_EXPERT: &str = "experts.E.P_proj.weight";

#[test]
fn every_layout_gives_the_file_of_the_published_one() {
    let layouts = [
        (BY_EXPERT, SPLIT, false),
        (BY_EXPERT, FUSED, false),
        ("experts.P_proj.E.weight", SPLIT, false),
        ("experts.P_projs.E.weight", FUSED, false),
        ("switch_mlp.P_proj.weight", SPLIT, false),
        ("experts.P_proj.weight", SPLIT, false),
        ("experts.P_proj.weight", FUSED, false),
        ("experts.P_proj.weight", FUSED, true),
    ];
    let fused = |mixture: Mixture| (mixture.saved_as("experts.P_proj", FUSED, true), mixture);
    let mut cases = vec![fused(Mixture::llama4()), fused(Mixture::gpt_oss())];
    let (qwen, sarvam) = (Mixture::qwen3_vl(), Mixture::sarvam());
    cases.push((qwen.saved_as("experts.P_proj", FUSED, false), qwen));
    cases.push((sarvam.saved_as(BY_EXPERT, SPLIT, false), sarvam));
    let converted = |model: &TinyModel| {
        let workspace = Workspace::with(model);
        workspace.run(&format!("{CONVERT} --no-verify")).succeeds();
        workspace.read("out.gguf")
    };
    for (published, mixture) in cases {
        let wanted = converted(&published);
        for (pattern, projections, transposes) in layouts {
            let saved = mixture.saved_as(pattern, projections, transposes);
            assert!(converted(&saved) == wanted, "{pattern} {projections:?}");
        }
    }
}

#[test]
fn a_square_stack_lies_as_the_other_stack_of_its_layer_does() {
    // First the down projection is square, then the fused one.
    for width in [HIDDEN, HIDDEN / 2] {
        let mut mixture = Mixture::qwen3_vl();
        mixture.width = width;
        mixture.rest.config["moe_intermediate_size"] = json!(width);
        let plain = mixture.saved_as(BY_EXPERT, SPLIT, false);
        for transposes in [false, true] {
            let saved = mixture.saved_as("experts.P_proj", FUSED, transposes);
            same_as(&plain, &Workspace::with(&saved));
        }
    }
}

#[test]
fn experts_that_are_missing_damaged_or_there_twice() {
    let mixture = Mixture::llama4();
    let saved = mixture.saved_as(BY_EXPERT, SPLIT, false);
    let second = "model.layers.0.feed_forward.experts.2.up_proj.weight";

    let mut holed = saved.clone();
    holed.tensors.remove(second);
    refused(
        &Workspace::with(&holed),
        &["layer 0", "expert 2 is missing"],
    );

    let mut damaged = saved.clone();
    damaged.values(second)[70] = f32::NAN;
    refused(&Workspace::with(&damaged), &[second, "NaN"]);

    let mut twice = mixture.saved_as("experts.P_proj", FUSED, true);
    twice.tensors.extend(saved.tensors);
    refused(
        &Workspace::with(&twice),
        &["no rule", "experts.0.down_proj"],
    );
}
