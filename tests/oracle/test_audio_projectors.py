"""What the projectors' cases leave out for sound: the towers that are not proven, and Granite's adapter."""

import pytest
from audio_models import GRANITE_SPEECH, tiny_listener
from judges import MAX_EMBEDDING_ERROR, MAX_LOGIT_ERROR, convert
from models import logit_error, save, tiny_model, to_f32
from mtmd import runtime_embedding
from peft import LoraConfig, get_peft_model
from restated_towers import CASES


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """mtmd needs a text model of the projector's width, and any will do."""
    return to_f32(save(tiny_model("llama"), tmp_path_factory.mktemp("text")))


@pytest.mark.parametrize("case", CASES)
def test_unproven_tower_has_each_weight_in_its_place(case, text, tmp_path):
    wanted = CASES[case].build(tmp_path)
    done = convert("--model", tmp_path, tmp_path / "p.gguf", "--mmproj", "--outtype", "F32,Q8_0")
    assert "is not proven" in done.stderr
    error = CASES[case].error(wanted, text, tmp_path / "p-F32.gguf")
    print(f"{case}: {error:.5f}")
    assert error < MAX_EMBEDDING_ERROR
    assert CASES[case].error(wanted, text, tmp_path / "p-Q8_0.gguf") < 0.15
    convert("verify", tmp_path / "p-F32.gguf", "--model", tmp_path)


def test_llama_cpp_still_halves_voxtrals_tokens(text, tmp_path):
    """Once it gives transformers' 375 for 30 seconds, the file can be proven."""
    CASES["voxtral"].build(tmp_path)
    convert("--model", tmp_path, tmp_path / "p.gguf", "--mmproj")
    assert len(runtime_embedding(text, tmp_path / "p.gguf", CASES["voxtral"].media)) == 187


def test_granite_speech_takes_the_adapter_in_its_own_folder(tmp_path):
    model = tiny_listener("granite_speech", **GRANITE_SPEECH | {"has_lora_adapter": True})
    save(model, tmp_path)
    lora = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = get_peft_model(model, lora)
    adapted.save_pretrained(tmp_path)

    done = convert("--model", tmp_path, tmp_path / "plain.gguf", "--outtype", "f32")
    assert "understands sound only with the LoRA adapter" in done.stderr
    assert logit_error(adapted, tmp_path / "plain.gguf") > 10 * MAX_LOGIT_ERROR
    assert logit_error(adapted, to_f32(tmp_path, "--lora", tmp_path)) < MAX_LOGIT_ERROR
