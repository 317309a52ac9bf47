//! The settings of Pixtral's image encoder and of Voxtral's sound encoder.

use serde_json::{Value, json};

use super::params::{Fault, Params};

/// The config of the whole model, given that of its text model. The processor's settings are in it
/// too, under `processor`.
pub(super) fn around(text: Value, params: &mut Params) -> Result<Value, Fault> {
    let mut config = match (
        params.object("vision_encoder")?,
        params.object("multimodal")?,
    ) {
        (None, None) => return Ok(text),
        (Some(vision), None) => with_vision(vision)?,
        (None, Some(multimodal)) => with_audio(multimodal)?,
        _ => return Err("it has both vision_encoder and multimodal, as no known model has".into()),
    };
    config["tie_word_embeddings"] = text["tie_word_embeddings"].clone();
    config["text_config"] = text;
    Ok(config)
}

fn with_vision(mut encoder: Params) -> Result<Value, Fault> {
    let mut vision = json!({"model_type": "pixtral", "hidden_act": "silu"});
    let names = [
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
        "image_size",
        "patch_size",
    ];
    encoder.copy(&names.map(|name| (name, name)), &mut vision)?;
    let [width, heads] = ["hidden_size", "num_attention_heads"].map(|name| vision[name].as_u64());
    let head_dim = width
        .zip(heads)
        .and_then(|(width, heads)| width.checked_div(heads));
    vision["head_dim"] = head_dim.into();
    vision["num_channels"] = encoder.take_or("num_channels", 3);
    vision["rope_theta"] = encoder.take_or("rope_theta", 1e4);

    // The first Pixtral is LLaVA around this encoder. Later ones norm and merge the patches first.
    let merge_size = encoder.take_or("spatial_merge_size", 1);
    let merges = encoder.take("add_pre_mm_projector_layer_norm") == Some(true.into());
    encoder.expect("mm_projector_id", if merges { "patch_merge" } else { "" })?;
    let (model_type, class) = match merges {
        true => ("mistral3", "Mistral3ForConditionalGeneration"),
        false => ("llava", "LlavaForConditionalGeneration"),
    };
    let longest_edge = encoder.take_or("max_image_size", vision["image_size"].clone());
    let config = json!({
        "model_type": model_type,
        "architectures": [class],
        "image_token_index": encoder.take_or("image_token_id", 10),
        "multimodal_projector_bias": encoder.take_or("adapter_bias", !merges),
        "projector_hidden_act": "gelu",
        "spatial_merge_size": merge_size,
        "vision_feature_layer": -1,
        "vision_feature_select_strategy": "full",
        "processor": {
            "patch_size": vision["patch_size"],
            "spatial_merge_size": merge_size,
            "image_processor": {
                // This class has the mean and deviation that are built into Mistral's library.
                "image_processor_type": "PixtralImageProcessor",
                "size": {"longest_edge": longest_edge},
                "patch_size": vision["patch_size"],
            },
        },
        "vision_config": vision,
    });
    // The tokenizer has these, and some files give -1.
    encoder.take("image_break_token_id");
    encoder.take("image_end_token_id");
    encoder.finish().map(|()| config)
}

fn with_audio(mut multimodal: Params) -> Result<Value, Fault> {
    let inner = |outer: &mut Params, name: &str| {
        (outer.object(name)?).ok_or_else(|| format!("multimodal lacks {name}"))
    };
    let mut whisper = inner(&mut multimodal, "whisper_model_args")?;
    let mut encoder = inner(&mut whisper, "encoder_args")?;
    // Voxtral Realtime's encoder is another model.
    encoder.expect("causal", false)?;
    let mut audio = json!({"model_type": "voxtral_encoder", "activation_function": "gelu"});
    let names = [
        ("dim", "hidden_size"),
        ("n_layers", "num_hidden_layers"),
        ("hidden_dim", "intermediate_size"),
        ("n_heads", "num_attention_heads"),
    ];
    encoder.copy(&names, &mut audio)?;
    audio["max_source_positions"] = encoder.take_or("max_source_positions", 1500);
    let mut spectrum = inner(&mut encoder, "audio_encoding_args")?;
    audio["num_mel_bins"] = spectrum.required("num_mel_bins")?;
    let extractor = json!({
        "feature_extractor_type": "WhisperFeatureExtractor",
        "feature_size": audio["num_mel_bins"],
        "sampling_rate": spectrum.take_or("sampling_rate", 16000),
        "hop_length": spectrum.take_or("hop_length", 160),
        "n_fft": spectrum.take_or("window_size", 400),
    });
    Ok(json!({
        "model_type": "voxtral",
        "architectures": ["VoxtralForConditionalGeneration"],
        "projector_hidden_act": "gelu",
        "processor": {"feature_extractor": extractor},
        "audio_config": audio,
    }))
}
