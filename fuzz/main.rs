//! Joins libFuzzer to the target that `FUZZ_TARGET` names. `fuzz/run` starts it.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use hf2gguf::fuzzing::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    let target = TARGETS.iter().find(|target| target.name == name);
    target.expect("FUZZ_TARGET names a target")
});
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| folder("FUZZ_SCRATCH"));

fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).expect("fuzz/run sets it").into()
}

fn write_seeds() {
    for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        let path = folder("FUZZ_CORPUS").join(format!("seed-{index}"));
        fs::write(path, seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    // A refusal is a right answer.
    (TARGET.run)(input, &SCRATCH).ok();
});
