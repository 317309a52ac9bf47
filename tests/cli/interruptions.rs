//! Runs that end early: signals, kills and a lack of space.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Instant;

use crate::support::{RawGguf, Run, Running, TinyModel, Workspace};

const F32: u32 = 0;
const SMALL_EDIT: &str = "edit small.gguf out.gguf --set a:u8=1 --no-verify";

/// Returns once the run has begun a file, or has ended.
fn until_writing(workspace: &Workspace, line: &str) -> Running {
    let earlier = partials(workspace);
    Running::until(workspace, line, || {
        (partials(workspace).iter()).any(|name| !earlier.contains(name))
    })
}

/// The temporary files that have a size.
fn partials(workspace: &Workspace) -> Vec<String> {
    let has_size = |name: &str| fs::metadata(workspace.path(name)).is_ok_and(|file| file.len() > 0);
    let mut names = workspace.files();
    names.retain(|name| name.ends_with(".partial") && has_size(name));
    names
}

/// With `big.gguf`, which takes no room since it is all zeros, and an earlier output.
fn with_big_input(bytes: u64) -> Workspace {
    let workspace = Workspace::new();
    let keys = RawGguf::default().text("general.architecture", "novel");
    workspace.write("small.gguf", keys.header(32));
    workspace.write_sparse(
        "big.gguf",
        &keys
            .tensor("a.weight", &[256, bytes >> 10], F32, 0)
            .header(32),
        bytes,
    );
    workspace.write("out.gguf", "earlier");
    workspace
}

#[track_caller]
fn assert_untouched(workspace: &Workspace) {
    assert_eq!(workspace.files(), ["big.gguf", "out.gguf", "small.gguf"]);
    assert_eq!(workspace.read("out.gguf"), b"earlier");
}

#[test]
fn ctrl_c_and_sigterm_clean_up_and_end_the_run_as_usual() {
    let workspace = with_big_input(1 << 30);
    for (line, signal, number) in [
        ("quantize Q8_0,Q4_0 big.gguf out.gguf", "INT", 2),
        ("quantize Q8_0 big.gguf out.gguf", "TERM", 15),
        ("edit big.gguf --set a:u8=1", "INT", 2),
    ] {
        let mut running = until_writing(&workspace, line);
        running.send(signal);
        assert_eq!(running.0.wait().unwrap().signal(), Some(number));
        assert_untouched(&workspace);
    }
}

#[test]
fn the_next_run_removes_a_killed_runs_file_but_not_a_running_ones() {
    let workspace = with_big_input(1 << 30);
    let running = until_writing(&workspace, "quantize Q8_0 big.gguf out.gguf");
    running.send("STOP");
    let unfinished = partials(&workspace);
    assert_eq!(unfinished.len(), 1);
    workspace.run(SMALL_EDIT).succeeds();
    assert_eq!(partials(&workspace), unfinished);

    drop(running);
    workspace
        .run(SMALL_EDIT)
        .succeeds()
        .says(&["killed run", &unfinished[0]]);
    assert_eq!(workspace.files(), ["big.gguf", "out.gguf", "small.gguf"]);
}

/// With `parts.gguf`, whose four tensors take no room either.
fn with_big_tensors() -> Workspace {
    let (workspace, bytes) = (with_big_input(0), 1 << 28);
    let tensors = (0..4).fold(
        RawGguf::default().text("general.architecture", "novel"),
        |file, n| file.tensor(&format!("{n}.weight"), &[256, bytes >> 10], F32, n * bytes),
    );
    workspace.write_sparse("parts.gguf", &tensors.header(32), 4 * bytes);
    workspace.save("model", &TinyModel::llama());
    workspace
}

#[test]
fn a_second_run_for_the_same_parts_is_refused() {
    let workspace = with_big_tensors();
    let first = "quantize Q8_0 parts.gguf out.gguf --split-max-tensors 2";
    let running = until_writing(&workspace, first);
    running.send("STOP");
    let second = "--model model out.gguf --split-max-tensors 12";
    let refusal = ["out-00001-of-00002.gguf: another run is writing"];
    workspace.run(second).fails(&refusal);
    assert!(!workspace.path("out-00002-of-00002.gguf").exists());

    drop(running);
    workspace.run(second).succeeds();
    assert!(!workspace.files().concat().contains(".partial"));
}

#[test]
fn the_next_run_cleans_up_however_it_splits_the_model() {
    let workspace = with_big_tensors();
    for (killed, next) in [(1, 12), (2, 0), (0, 12)] {
        let line =
            format!("quantize Q8_0 parts.gguf new{killed}.gguf --split-max-tensors {killed}");
        drop(until_writing(&workspace, &line));
        let line = format!("--model model new{killed}.gguf --split-max-tensors {next}");
        workspace.run(&line).succeeds().says(&["killed run"]);
        assert!(!workspace.files().concat().contains(".partial"));
    }
}

#[test]
fn a_conversion_also_says_what_it_removed() {
    let workspace = with_big_input(1 << 30);
    workspace.save("model", &TinyModel::llama());
    drop(until_writing(&workspace, "quantize Q8_0 big.gguf out.gguf"));
    let run = workspace.run("--model model out.gguf --no-verify");
    run.succeeds().says(&["killed run"]);
}

#[test]
fn a_lack_of_space_is_found_before_anything_is_written() {
    let free = fs4::available_space(std::env::temp_dir()).unwrap();
    let workspace = with_big_input(free + free / 2);
    // Either 16-bit file alone would fit.
    for line in [
        "quantize F16,BF16 big.gguf out.gguf",
        "edit big.gguf --set a:u8=1",
    ] {
        let mut running = until_writing(&workspace, line);
        assert_eq!(
            running
                .0
                .try_wait()
                .unwrap()
                .and_then(|status| status.code()),
            Some(1)
        );
        workspace
            .run(line)
            .fails(&["not enough space", "are needed", "Free "]);
        workspace.run(&format!("{line} --dry-run")).succeeds();
        assert_untouched(&workspace);
    }
}

/// A limit on file size makes a write fail as a full disk does.
#[test]
fn a_write_that_fails_leaves_the_earlier_output() {
    let workspace = with_big_input(1 << 20);
    workspace.save("model", &TinyModel::llama());
    for line in [
        "--model model out.gguf",
        "quantize F16 big.gguf out.gguf",
        "edit big.gguf out.gguf --set a:u8=1",
    ] {
        let script = format!("ulimit -f 16; exec \"$0\" {line}");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .arg(workspace.command().get_program())
            .current_dir(workspace.path(""));
        Run::of(&mut shell).fails(&["out.gguf: cannot write", "ulimit -f"]);
        assert_untouched(&workspace);
    }
}

#[test]
fn a_hundred_kills_leave_the_earlier_file_or_the_whole_new_one() {
    let workspace = Workspace::with(&TinyModel::llama());
    workspace
        .run("--model model in.gguf --outtype f16")
        .succeeds();
    let earlier = workspace.read("in.gguf");
    let parts = ["out-00001-of-00002.gguf", "out-00002-of-00002.gguf"];
    let (mut random, mut cut_short) = (fastrand::Rng::with_seed(6), 0);
    for (line, outputs, kills) in [
        ("--model model out.gguf --no-verify", &["out.gguf"][..], 20),
        (
            "quantize F32 in.gguf out.gguf --split-max-tensors 12 --no-verify",
            &parts,
            40,
        ),
        (
            "edit out.gguf --set general.name=New --no-verify",
            &["out.gguf"],
            40,
        ),
    ] {
        let start = || {
            outputs
                .iter()
                .for_each(|name| workspace.write(name, &earlier));
            until_writing(&workspace, line)
        };
        let (mut running, began) = (start(), Instant::now());
        assert!(running.0.wait().unwrap().success());
        let writing = began.elapsed();
        let whole = Vec::from_iter(outputs.iter().map(|name| workspace.read(name)));

        for _ in 0..kills {
            let running = start();
            // Squared, since the first run may have been the slowest.
            sleep(writing.mul_f64(1.2 * random.f64().powi(2)));
            drop(running);
            cut_short += usize::from(!partials(&workspace).is_empty());
            for (name, whole) in outputs.iter().zip(&whole) {
                assert!([&earlier, whole].contains(&&workspace.read(name)), "{line}");
            }
        }
        assert!(start().0.wait().unwrap().success());
        assert_eq!(partials(&workspace), [""; 0]);
    }
    println!("{cut_short} kills came in the middle of writing");
    assert!(cut_short >= 10);
}
