"""The families that transformers cannot build: llama.cpp must load and run their files."""

import tomllib

import pytest
from buffers import assert_memory_is_estimated
from forked_runtime import forked_runtime
from judges import ROOT, convert
from made_up import all_made_up

CASES = all_made_up()


@pytest.fixture(scope="module")
def complaint():
    with forked_runtime() as complaint:
        yield complaint


def test_every_unproven_architecture_has_a_checkpoint():
    files = {path.stem: tomllib.loads(path.read_text()) for path in ROOT.glob("arch/*.toml")}
    unproven = {name for name, file in files.items() if "unproven" in file}
    # These run only beside a target, in tests of their own.
    unproven -= {name for name, file in files.items() if "needs_target" in file}
    assert unproven <= {case.split("-")[0] for case in CASES} <= set(files)


@pytest.mark.parametrize("case", CASES)
def test_converts_verifies_and_runs(case, complaint, tmp_path):
    CASES[case].build(tmp_path)
    for outtype in ("f32", "Q4_K_M"):
        gguf = tmp_path / f"{outtype}.gguf"
        convert("--model", tmp_path, gguf, "--outtype", outtype)
        convert("verify", gguf, "--model", tmp_path)
        assert complaint(gguf) is None
    assert_memory_is_estimated(gguf)
