//! An adapter's `adapter_config.json`, as peft or mlx-lm writes it.

use fancy_regex::Regex;
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Problems, Result};
use crate::text::JsonObject;

pub const SAVE_AGAIN: &str = "Save the adapter again.";
const MERGE_WITH_PEFT: &str =
    "Merge it into its base model with peft's merge_and_unload, and convert the result.";

const FUSE_WITH_MLX: &str =
    "Merge it into its base model with `mlx_lm.fuse --dequantize`, and convert the result.";

/// Options that steer training alone, or whose effect shows in which tensors were saved.
/// peft overrules `fan_in_fan_out` by the kind of each layer.
const WITHOUT_EFFECT: &str = "peft_type peft_version task_type auto_mapping inference_mode \
    base_model_name_or_path revision target_modules exclude_modules layers_to_transform \
    layers_pattern bias lora_bias lora_dropout fan_in_fan_out merge_weights runtime_config \
    megatron_core qalora_group_size loftq_config eva_config corda_config astra_config \
    lora_ga_config";
/// The other ways to initialize an adapter also change the base model's weights.
const PLAIN_INITIALIZATIONS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

#[derive(Deserialize)]
struct File {
    r: Option<u64>,
    lora_alpha: Option<f64>,
    rank_pattern: Option<IndexMap<String, u64>>,
    alpha_pattern: Option<IndexMap<String, f64>>,
    use_rslora: Option<bool>,
    use_dora: Option<bool>,
    ensure_weight_tying: Option<bool>,
    modules_to_save: Option<Vec<String>>,
    trainable_token_indices: Option<TokenIndices>,
    target_parameters: Option<Vec<String>>,
    #[serde(default)]
    init_lora_weights: Value,
    #[serde(flatten)]
    others: JsonObject,
}

/// mlx-lm saves all the arguments of its training run. Only these describe the adapter.
#[derive(Deserialize)]
struct MlxFile {
    lora_parameters: MlxParameters,
    /// Older releases have this in place of `fine_tune_type`.
    use_dora: Option<bool>,
}

#[derive(Deserialize)]
struct MlxParameters {
    rank: u64,
    scale: f64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum TokenIndices {
    OfEmbedding(Vec<u64>),
    ByModule(IndexMap<String, Vec<u64>>),
}

#[derive(Default)]
pub struct Settings {
    pub is_mlx: bool,
    /// Empty before peft 0.18.
    pub peft_version: Vec<u64>,
    rank: ByModule<u64>,
    alpha: ByModule<f64>,
    is_rank_stabilized: bool,
    pub has_magnitudes: bool,
    pub keeps_head_tied: bool,
    copied_modules: Vec<String>,
    tokens: Option<TokenIndices>,
    target_parameters: Vec<String>,
}

impl Settings {
    pub fn parse(config: JsonObject, label: &str) -> Result<Self> {
        match config.contains_key("lora_parameters") {
            true => Self::from_mlx(config, label),
            false => Self::from_peft(config, label),
        }
    }

    fn from_mlx(config: JsonObject, label: &str) -> Result<Self> {
        let is_dora = match config.get("fine_tune_type") {
            None => false,
            Some(kind) if kind == "lora" || kind == "dora" => kind == "dora",
            Some(kind) => {
                let cause = format!("its fine_tune_type is {kind}; only lora and dora are read");
                return Err(Error::invalid(label, cause, FUSE_WITH_MLX));
            }
        };
        let file: MlxFile = deserialize(config, label)?;
        let MlxParameters { rank, scale } = file.lora_parameters;
        Ok(Self {
            is_mlx: true,
            rank: ByModule::everywhere(rank),
            alpha: ByModule::everywhere(scale * rank as f64),
            has_magnitudes: is_dora || file.use_dora == Some(true),
            // mlx-lm runs a tied head through the adapted embedding.
            keeps_head_tied: true,
            ..Self::default()
        })
    }

    fn from_peft(config: JsonObject, label: &str) -> Result<Self> {
        let invalid = |cause: String| Error::invalid(label, cause, SAVE_AGAIN);
        let kind = config.get("peft_type").unwrap_or(&Value::Null);
        if kind != "LORA" {
            let cause = format!("its peft_type is {kind}, and only LORA is read");
            return Err(Error::invalid(label, cause, MERGE_WITH_PEFT));
        }
        let file: File = deserialize(config, label)?;
        refuse_other_options(&file, label)?;
        let version = file.others.get("peft_version").and_then(Value::as_str);
        let numbers = version.unwrap_or_default().split('.');
        // The defaults are peft's.
        Ok(Self {
            is_mlx: false,
            peft_version: numbers.map_while(|number| number.parse().ok()).collect(),
            rank: ByModule::new(file.r.unwrap_or(8), file.rank_pattern).map_err(invalid)?,
            alpha: ByModule::new(file.lora_alpha.unwrap_or(8.0), file.alpha_pattern)
                .map_err(invalid)?,
            is_rank_stabilized: file.use_rslora == Some(true),
            has_magnitudes: file.use_dora == Some(true),
            keeps_head_tied: file.ensure_weight_tying == Some(true),
            copied_modules: file.modules_to_save.unwrap_or_default(),
            tokens: file.trainable_token_indices,
            target_parameters: file.target_parameters.unwrap_or_default(),
        })
    }

    /// The advice for an adapter that only its own library can merge.
    pub fn merge_elsewhere(&self) -> &'static str {
        match self.is_mlx {
            true => FUSE_WITH_MLX,
            false => MERGE_WITH_PEFT,
        }
    }

    /// Whether `target_parameters` selects a parameter, given by its full name.
    pub fn targets(&self, parameter: &str) -> bool {
        let mut starts = (self.target_parameters.iter()).filter_map(|t| parameter.strip_suffix(t));
        starts.any(|start| start.is_empty() || start.ends_with('.'))
    }

    pub fn rank(&self, module: &str) -> u64 {
        self.rank.of(module)
    }

    pub fn scale(&self, module: &str) -> f64 {
        let rank = self.rank(module) as f64;
        let divisor = match self.is_rank_stabilized {
            true => rank.sqrt(),
            false => rank,
        };
        self.alpha.of(module) / divisor
    }

    /// Whether training changed a copy of the module, which nothing is tied to.
    pub fn is_copied(&self, module: &str) -> bool {
        (self.copied_modules.iter()).any(|ending| module.ends_with(ending))
    }

    /// The rows that a module's trainable tokens replace.
    pub fn tokens(&self, module: &str) -> &[u64] {
        match &self.tokens {
            None => &[],
            Some(TokenIndices::OfEmbedding(rows)) => rows,
            Some(TokenIndices::ByModule(modules)) => (modules.iter())
                .find(|(ending, _)| module.ends_with(*ending))
                .map_or(&[], |(_, rows)| rows),
        }
    }
}

fn deserialize<T: DeserializeOwned>(config: JsonObject, label: &str) -> Result<T> {
    T::deserialize(Value::Object(config)).map_err(|error| {
        let cause = format!("not a LoRA configuration: {error}");
        Error::invalid(label, cause, SAVE_AGAIN)
    })
}

/// An option of a later peft is refused too, unless it is off.
fn refuse_other_options(file: &File, label: &str) -> Result<()> {
    let mut problems = Problems::default();
    for (option, value) in &file.others {
        let is_off = match value {
            Value::Null | Value::Bool(false) => true,
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            _ => false,
        };
        if is_off || WITHOUT_EFFECT.split(' ').any(|known| known == option) {
            continue;
        }
        let remedy = match option.as_str() {
            "alora_invocation_tokens" | "arrow_config" => {
                "Such an adapter depends on the input, so no merged model equals it. \
                 Run it in peft."
            }
            _ => MERGE_WITH_PEFT,
        };
        let cause = format!("the option {option} is not supported");
        problems.push(Error::invalid(label, cause, remedy));
    }
    if let Some(method) = file.init_lora_weights.as_str()
        && !PLAIN_INITIALIZATIONS.contains(&&*method.to_lowercase())
    {
        let cause = format!("init_lora_weights is {method}, which also changes the base model");
        problems.push(Error::invalid(label, cause, MERGE_WITH_PEFT));
    }
    problems.into_result()
}

/// A value with exceptions: the first pattern that matches whole last parts of a name decides.
#[derive(Default)]
struct ByModule<T> {
    usual: T,
    patterns: Vec<(Regex, T)>,
}

impl<T: Copy> ByModule<T> {
    fn new(usual: T, patterns: Option<IndexMap<String, T>>) -> Result<Self, String> {
        let compile = |(pattern, value)| match Regex::new(&format!(r"^(?:.*\.)?(?:{pattern})$")) {
            Ok(regex) => Ok((regex, value)),
            Err(error) => Err(format!("the pattern {pattern:?} is not valid: {error}")),
        };
        let patterns = patterns.into_iter().flatten().map(compile);
        let patterns = patterns.collect::<Result<_, _>>()?;
        Ok(Self { usual, patterns })
    }

    fn everywhere(usual: T) -> Self {
        let patterns = Vec::new();
        Self { usual, patterns }
    }

    fn of(&self, module: &str) -> T {
        let mut patterns = self.patterns.iter();
        let found = patterns.find(|(regex, _)| regex.is_match(module).unwrap_or(false));
        found.map_or(self.usual, |(_, value)| *value)
    }
}
