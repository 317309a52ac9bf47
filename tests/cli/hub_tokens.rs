//! A token that the Hub rejects is named, and blocks only what needs a token.

use crate::support::TinyModel;
use crate::support::hub::{Access, EXPIRED_TOKEN, Fault, TOKEN};
use crate::support::hub_workspace::{HubWorkspace, ID, SHARDS, is_header};

const CONVERT: &str = "--model acme/tiny out.gguf --no-verify";
const EXPIRED: &str = "the token in HF_TOKEN has expired";

#[test]
fn a_public_model_converts_despite_a_rejected_token() {
    let invalid = "the Hub rejects the token in HF_TOKEN";
    for (token, why) in [(EXPIRED_TOKEN, EXPIRED), ("hf_mistyped", invalid)] {
        let setup = HubWorkspace::new();
        let run = setup.run_with(CONVERT, "HF_TOKEN", token).succeeds();
        assert_eq!(run.stderr.matches(why).count(), 1, "{}", run.stderr);
        assert!(!run.stderr.contains(token));
        setup.assert_output_is(&HubWorkspace::model());
        let requests = setup.hub.take_requests();
        assert_eq!(requests.iter().filter(|r| r.token.is_some()).count(), 1);
    }
}

#[test]
fn a_token_may_expire_during_a_run() {
    for flag in ["", "--remote"] {
        let setup = HubWorkspace::new();
        setup.hub.fail(Fault::ExpireToken, 1, |request| {
            is_header(request) && request.file.as_deref() == Some(SHARDS[1])
        });
        let run = setup.run_with(&format!("{CONVERT} {flag}"), "HF_TOKEN", TOKEN);
        run.succeeds().says(&[EXPIRED]);
        setup.assert_output_is(&HubWorkspace::model());
    }
}

#[test]
fn a_closed_model_blames_the_token_unless_it_is_cached() {
    for access in [Access::Private, Access::Gated] {
        let setup = HubWorkspace::new();
        setup.hub.restrict(ID, access);
        let expired = || setup.run_with(CONVERT, "HF_TOKEN", EXPIRED_TOKEN);
        let refusal = format!("error: acme/tiny: {EXPIRED}");
        expired().fails(&[&refusal, "Replace the token"]);

        // The small files alone are not enough.
        (setup.run_with("--model acme/tiny --dry-run", "HF_TOKEN", TOKEN)).succeeds();
        expired().fails(&[&format!("{}: {EXPIRED}", SHARDS[0])]);

        setup.run_with(CONVERT, "HF_TOKEN", TOKEN).succeeds();
        setup.hub.publish(ID, "main", TinyModel::cohere2().files());
        std::fs::remove_file(setup.workspace.path("out.gguf")).unwrap();
        expired().succeeds().says(&[EXPIRED, "the cached commit"]);
        setup.assert_output_is(&HubWorkspace::model());
    }
}

#[test]
fn a_saved_token_that_has_expired_is_named_by_its_file() {
    let setup = HubWorkspace::new();
    setup.workspace.write("hf/token", EXPIRED_TOKEN);
    let run = setup.run("--model acme/tiny --dry-run").succeeds();
    run.says(&["the token in hf", "token has expired"]);
}

#[test]
fn a_malformed_token_is_refused_and_not_shown() {
    let run = HubWorkspace::new().run_with(CONVERT, "HF_TOKEN", "hf_two words");
    let run = run.fails(&["HF_TOKEN: ", "has spaces"]);
    assert!(!run.stderr.contains("hf_two"));
}
