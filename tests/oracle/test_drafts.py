"""Draft models, judged by the logits that llama.cpp gives with them beside their targets."""

import gguf
import pytest
from draft_models import DRAFTS
from judges import MAX_LOGIT_ERROR, convert
from models import edit_config, edited_tensors, to_f32


def built(case, folder):
    draft = DRAFTS[case]()
    draft.build(folder)
    return draft


@pytest.mark.parametrize("case", DRAFTS)
def test_draft_logits_match(case, tmp_path):
    draft = built(case, tmp_path)
    path = to_f32(tmp_path, *draft.flags(tmp_path))
    error = draft.error(tmp_path, path)
    print(f"{case}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR

    fields = gguf.GGUFReader(path).fields
    prefix = fields["general.architecture"].contents()
    assert {key: fields[f"{prefix}.{key}"].contents() for key in draft.keys} == draft.keys
    if prefix == "dflash":
        assert fields["tokenizer.ggml.mask_token_id"].contents() == draft.MASK
    convert("verify", path, "--model", tmp_path, *draft.flags(tmp_path))

    quantized = tmp_path / "q.gguf"
    assert "--spec-type draft-" in convert("quantize", "Q8_0", path, quantized).stdout
    # Unrelated logits differ by 1.4. In DSpark, one other choice of a token changes the later ones.
    assert draft.error(tmp_path, quantized) < 0.6


def refusal(folder, *flags):
    done = convert("--model", folder, folder / "out.gguf", *flags, status=1)
    assert not (folder / "out.gguf").exists()
    return " ".join(done.stderr.split())


@pytest.mark.parametrize("case", ["eagle3-specforge", "dflash"])
def test_a_missing_or_wrong_target_is_refused(case, tmp_path):
    flags = built(case, tmp_path).flags(tmp_path)
    assert "--target-model-dir" in refusal(tmp_path)
    edit_config(tmp_path / "target", num_hidden_layers=4)
    assert "the target model has 4 layers" in refusal(tmp_path, *flags)


@pytest.mark.parametrize(("offset", "cause"), [(1000, "outside"), (-1000, "outside"), (0, "twice")])
def test_a_bad_token_map_is_refused(offset, cause, tmp_path):
    flags = built("eagle3-specforge", tmp_path).flags(tmp_path)
    with edited_tensors(tmp_path) as tensors:
        tensors["d2t"][1] = offset or tensors["d2t"][0] - 1
    assert cause in refusal(tmp_path, *flags)
