"""A real disk that is full, or fills meanwhile: a small tmpfs in a mount namespace of its own."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFWriter
from judges import BINARY, ROOT, convert, finish_gguf

MIB = 1 << 20
EARLIER = b"earlier"


@pytest.fixture
def disk(tmp_path):
    """Holds 100 MiB and an earlier output. It goes with the process that mounted it."""
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=100m none disk && echo mounted && read _"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout and holder.stdout.readline() == b"mounted\n"
        disk = Path(f"/proc/{holder.pid}/cwd/disk")
        (disk / "out.gguf").write_bytes(EARLIER)
        yield disk


@pytest.fixture
def source(tmp_path):
    """64 MiB."""
    writer = GGUFWriter(tmp_path / "in.gguf", "novel")
    writer.add_tensor("a.weight", np.ones((16 * 1024, 1024), np.float32))
    finish_gguf(writer)
    return tmp_path / "in.gguf"


def test_outputs_that_do_not_fit_together_are_refused(disk, source):
    refusal = convert("quantize", "F32,F16,BF16", source, disk / "out.gguf", status=1).stderr
    assert "not enough space: 128.00 MiB are needed" in refusal
    assert os.listdir(disk) == ["out.gguf"]

    convert("edit", source, disk / "out.gguf", "--set", "a:u8=1")
    whole = (disk / "out.gguf").read_bytes()
    refusal = convert("edit", disk / "out.gguf", "--set", "a=2", status=1).stderr
    assert "not enough space" in refusal
    assert (disk / "out.gguf").read_bytes() == whole


@pytest.mark.parametrize("words", [["quantize", "F32"], ["edit", "--set", "a:u8=1"]])
def test_a_disk_that_fills_meanwhile_leaves_the_earlier_output(disk, source, words):
    command = [BINARY, *words, source, disk / "out.gguf"]
    for _ in range(20):
        (disk / "out.gguf").write_bytes(EARLIER)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            while run.poll() is None and len(os.listdir(disk)) == 1:
                time.sleep(0.0002)
            run.send_signal(signal.SIGSTOP)
            with pytest.raises(OSError, match="No space"):
                (disk / "filler").write_bytes(bytes(100 * MIB))
            run.send_signal(signal.SIGCONT)
            message = run.communicate()[1]
        (disk / "filler").unlink()
        # A run that had all its space before it was stopped shows nothing.
        if run.returncode != 0:
            break
    assert run.returncode == 1
    assert "out.gguf: cannot write: No space left" in message
    assert os.listdir(disk) == ["out.gguf"]
    assert (disk / "out.gguf").read_bytes() == EARLIER


def test_a_calibration_that_does_not_fit_is_refused_before_types_are_measured(disk):
    line = ["--model", ROOT / "tests/compatibility/files/model", disk / "new.gguf"]
    # Room for the file, but not for the activations.
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - MIB))
    refusal = convert(*line, "--target-bpw", 8, status=1).stderr
    assert "new.gguf.calibration: not enough space" in refusal
    assert "takes about" not in refusal
    assert sorted(os.listdir(disk)) == ["filler", "out.gguf"]


def test_a_release_that_does_not_fit_is_refused_before_any_work(disk):
    release = ["release", ROOT / "tests/compatibility/files/model", disk / "new/out"]
    release += ["--chunks", 1, "--eval-chunks", 1]
    # Room for any one of its files, but not for all.
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 100 * 1024))
    refusal = convert(*release, status=1).stderr
    assert "not enough space" in refusal
    assert "will take" not in refusal
    assert sorted(os.listdir(disk)) == ["filler", "out.gguf"]

    # Finished files need no more room.
    os.truncate(disk / "filler", 99 * MIB)
    convert(*release)
    os.truncate(disk / "filler", 0)
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 32 * 1024))
    assert "wrote" not in convert(*release).stdout
