//! `convert update-hashes`, against a Hub on loopback.

use serde_json::json;

use crate::support::hub::{Access, Fault};
use crate::support::hub_workspace::{HubWorkspace, ID};
use crate::support::{Run, TinyModel};

const BUILT_IN: &str = include_str!("../../pre_tokenizer_hashes.toml");
const USER_TABLE: &str = "config/pre_tokenizer_hashes.toml";

/// What Python's `tokenizers` and `hashlib` give for the tiny model.
const TINY_HASH: &str = "a94817f295b645a5a27e11be7b6178175dc3185656296e282e4b378bbf07cbb2";

fn row(name: &str, repo: &str, hash: &str) -> String {
    format!("\n[[tokenizer]]\nname = \"{name}\"\nrepo = \"{repo}\"\nhashes = [\"{hash}\"]\n")
}

fn text(setup: &HubWorkspace, name: &str) -> String {
    String::from_utf8(setup.workspace.read(name)).unwrap()
}

fn run_as_user(setup: &HubWorkspace, line: &str) -> Run {
    setup.run_with(line, "HF2GGUF_CONFIG_DIR", "config")
}

#[test]
fn the_bare_command_updates_a_checkout_despite_failing_repositories() {
    let setup = HubWorkspace::new();
    setup.workspace.write("Cargo.toml", "");
    setup.workspace.write("pre_tokenizer_hashes.toml", BUILT_IN);
    let (changed, gated) = ("openai-community/gpt2", "CohereLabs/tiny-aya-base");
    let (broken, empty) = ("tiiuae/falcon-7b", "microsoft/phi-2");
    for id in [changed, gated, broken] {
        setup.hub.publish(id, "main", HubWorkspace::model().files());
    }
    setup.hub.publish(
        empty,
        "main",
        [("README.md".into(), b"Moved".into())].into(),
    );
    setup.hub.restrict(gated, Access::Gated);
    setup.hub.fail(Fault::Status(500), usize::MAX, move |r| {
        is_tokenizer_of(&r.path, broken)
    });

    let run = setup.run("update-hashes").succeeds().prints(&[
        &format!("new        gpt-2 ({changed}): {TINY_HASH}"),
        &format!("failed     tiny_aya ({gated}): {gated}: the model is gated"),
        &format!(
            "failed     falcon ({broken}): {broken}/tokenizer.json: the Hub cannot be reached"
        ),
        &format!("failed     phi-2 ({empty})"),
        "0 unchanged, 1 new, 0 colliding",
        "Build again",
    ]);
    let failed = run.stdout.lines().filter(|line| line.starts_with("failed"));
    assert_eq!(failed.count(), BUILT_IN.matches("\nrepo = ").count() - 1);
    let mut fetched = setup.downloads();
    fetched.dedup();
    assert_eq!(fetched, ["tokenizer.json", "tokenizer_config.json"]);

    let old = "\"3ce83efda5659b07b1ad37ca97ca5797ea4285d9b9ab0dc679e4a720c9da7454\"";
    let both = format!("[\n    {old},\n    \"{TINY_HASH}\",\n]");
    let expected = BUILT_IN.replace(&format!("[{old}]"), &both);
    assert_eq!(text(&setup, "pre_tokenizer_hashes.toml"), expected);
    assert_eq!(
        setup.workspace.files(),
        ["Cargo.toml", "pre_tokenizer_hashes.toml"]
    );
}

fn is_tokenizer_of(path: &str, id: &str) -> bool {
    path.contains(id) && path.ends_with("/tokenizer.json")
}

#[test]
fn check_writes_nothing_and_a_rewrite_keeps_comments_and_line_ends() {
    let setup = HubWorkspace::new();
    let old = "0".repeat(64);
    let table = |hashes: &str| {
        let row = format!("[[tokenizer]]\nname = 'smollm' # why\nrepo = '{ID}'\nhashes = {hashes}");
        format!("# Mine\nschema = 1\n\n# About it\n{row}\n# The end\n").replace('\n', "\r\n")
    };
    let before = table(&format!("[\n    '{old}', # first\n]"));
    setup.workspace.write("t.toml", &before);
    let check = "update-hashes --table t.toml --check --json";

    let report = setup.run(check).fails(&["out of date"]).json();
    assert_eq!(report["written"], false);
    assert_eq!(report["rows"][0]["status"], "new");
    assert_eq!(report["rows"][0]["hash"], TINY_HASH);
    assert_eq!(text(&setup, "t.toml"), before);

    setup.run("update-hashes --table t.toml").succeeds();
    let after = table(&format!("[\n    '{old}', # first\n    \"{TINY_HASH}\",\n]"));
    assert_eq!(text(&setup, "t.toml"), after);
    assert_eq!(
        setup.run(check).succeeds().json()["rows"][0]["status"],
        "unchanged"
    );
}

#[test]
fn a_collision_is_reported_and_taken_over_only_on_request() {
    let setup = HubWorkspace::new();
    let rows = [row("olmo", ID, &"0".repeat(64)), row("mpt", ID, TINY_HASH)];
    let before = format!("schema = 1\n{}", rows.concat());
    setup.workspace.write("t.toml", &before);

    let run = setup.run("update-hashes --table t.toml").succeeds();
    run.prints(&[
        "collision  olmo",
        "left to mpt",
        "--add olmo=acme/tiny",
        "1 colliding",
    ]);
    assert_eq!(text(&setup, "t.toml"), before);

    for status in ["new", "unchanged"] {
        let run = setup
            .run("update-hashes --table t.toml --add olmo=acme/tiny")
            .succeeds();
        run.prints(&[&format!("{status:9}  olmo"), "collides with that of mpt"]);
        assert_eq!(
            text(&setup, "t.toml"),
            before.clone() + &row("olmo", ID, TINY_HASH)
        );
    }
}

#[test]
fn outside_a_checkout_a_user_table_steers_later_conversions() {
    let setup = HubWorkspace::new();
    setup.workspace.save("model", &TinyModel::llama());
    let converted_name = || {
        let run = run_as_user(&setup, "--model model out.gguf").succeeds();
        let name = setup.workspace.inspect("out.gguf")["metadata"]["tokenizer.ggml.pre"].take();
        (name, run.stderr.contains("found by its hash"))
    };
    assert_eq!(converted_name(), (json!("gpt-2"), false));

    let run = run_as_user(&setup, "update-hashes --add phi-2=model").succeeds();
    run.prints(&[
        "0 unchanged, 1 new, 0 colliding, 0 failed",
        "conversions now read",
    ]);
    assert!(setup.hub.take_requests().is_empty());
    assert_eq!(converted_name(), (json!("phi-2"), true));

    // The built-in row's repository is missing here; the added folder is read again.
    let run = run_as_user(&setup, "update-hashes --only phi-2").succeeds();
    run.prints(&["1 unchanged, 0 new, 0 colliding, 1 failed"]);
}

#[test]
fn the_user_table_holds_only_what_is_new() {
    let setup = HubWorkspace::new();
    setup.hub.publish(
        "openai-community/gpt2",
        "main",
        HubWorkspace::model().files(),
    );
    for _ in 0..2 {
        run_as_user(&setup, "update-hashes --only gpt-2").succeeds();
        let rows = row("gpt-2", "openai-community/gpt2", TINY_HASH);
        assert!(text(&setup, USER_TABLE).ends_with(&format!("schema = 1\n{rows}")));
    }
}

#[test]
fn an_unreachable_hub_fails_without_a_long_wait() {
    let setup = HubWorkspace::new();
    setup.hub.fail(Fault::Status(429), usize::MAX, |_| true);
    run_as_user(&setup, "update-hashes").fails(&["no repository could be read"]);
    assert!(setup.hub.take_requests().len() < BUILT_IN.matches("\nrepo = ").count() + 10);
    assert!(!setup.workspace.path(USER_TABLE).exists());
}

#[test]
fn mistakes_are_refused() {
    let setup = HubWorkspace::new();
    setup
        .workspace
        .write("bad.toml", "schema = 1\n[[tokenizer]\n");
    let run = |options: &str| run_as_user(&setup, &format!("update-hashes {options}"));
    run("--only gpt2").fails(&["no repository under this name", "nearest name is gpt-2"]);
    run("--table missing.toml").fails(&["missing.toml"]);
    run("--table bad.toml").fails(&["bad.toml", "line 2"]);
    run("--add qwen2").exits(2);
    run("--add qwen2=acme/none")
        .fails(&["acme/none could not be added"])
        .prints(&["no such model"]);
    assert!(!setup.workspace.path(USER_TABLE).exists());
    run("--add mine=acme/tiny")
        .succeeds()
        .says(&["warning: `mine` is a new name"]);
}
