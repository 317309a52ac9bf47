//! Weights that are not where an index or the usual layout says.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;

use super::{CONVERT, HEAD, refused, same_as};
use crate::support::{TinyModel, Workspace};

const INDEX: &str = "model.safetensors.index.json";
const PAIR: &str = "model-00001-of-00002.safetensors, model-00002-of-00002.safetensors";

fn sharded(shards: usize) -> TinyModel {
    TinyModel {
        shards,
        ..TinyModel::llama()
    }
}

#[test]
fn a_stale_index_beside_a_whole_set_of_shards() {
    let mut earlier = sharded(5);
    earlier.values(HEAD)[0] += 1.0;
    let earlier = earlier.files();
    let saved = Workspace::with(&sharded(2));
    let add = |name: &str| saved.write(&format!("model/{name}"), &earlier[name]);
    let remove = |name: &str| fs::remove_file(saved.path(name)).unwrap();
    add(INDEX);
    same_as(&sharded(1), &saved).says(&["warning", "5 shards that are absent", PAIR]);
    remove("out.gguf");

    // The five may be an unfinished download.
    add("model-00004-of-00005.safetensors");
    refused(&saved, &["expected 5 shards, found 1", PAIR]);
    remove(&format!("model/{INDEX}"));
    same_as(&sharded(1), &saved).says(&["warning", PAIR]);
    remove("out.gguf");

    (earlier.keys().filter(|name| name.starts_with("model-"))).for_each(|name| add(name));
    refused(&saved, &["two sets", PAIR, "model-00001-of-00005"]);
}

/// The files of a mean-pooling embedder whose first module lies in `folder`.
fn embedder(folder: &str) -> BTreeMap<String, Vec<u8>> {
    let modules = json!([
        {"idx": 0, "path": folder, "type": "sentence_transformers.models.Transformer"},
        {"idx": 1, "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ]);
    let pooling = json!({"pooling_mode_mean_tokens": true});
    let mut files = BTreeMap::from([
        ("modules.json".into(), modules.to_string().into()),
        ("1_Pooling/config.json".into(), pooling.to_string().into()),
        ("config.json".into(), br#"{"__version__": "0.3.9"}"#.into()),
    ]);
    let in_folder = |name| format!("{folder}/{name}").trim_start_matches('/').into();
    files.extend((sharded(2).files().into_iter()).map(|(name, bytes)| (in_folder(name), bytes)));
    files
}

fn converted(files: BTreeMap<String, Vec<u8>>) -> Workspace {
    let workspace = Workspace::new();
    for (name, bytes) in files {
        workspace.write(&format!("model/{name}"), bytes);
    }
    workspace.run(CONVERT).succeeds();
    workspace
}

#[test]
fn weights_in_the_folder_that_modules_json_names() {
    let usual = converted(embedder(""));
    assert_eq!(
        usual.inspect("out.gguf")["metadata"]["llama.pooling_type"],
        1
    );
    for folder in ["0_Transformer", "0_BERT"] {
        let mut files = embedder(folder);
        files.insert("model.safetensors".into(), b"another model".into());
        let older = converted(files);
        assert!(older.read("out.gguf") == usual.read("out.gguf"));
        (older.run(&format!("--model model model/{folder}/config.json"))).exits(1);
        assert!(
            older
                .read(&format!("model/{folder}/config.json"))
                .starts_with(b"{")
        );
    }
}

#[cfg(feature = "hub")]
#[test]
fn weights_in_that_folder_on_the_hub() {
    use crate::support::hub_workspace::{HubWorkspace, ID};
    let usual = converted(embedder(""));
    for option in ["--remote", ""] {
        let setup = HubWorkspace::new();
        setup.hub.publish(ID, "main", embedder("0_Transformer"));
        (setup.run(&format!("--model {ID} out.gguf --outtype f32 {option}"))).succeeds();
        assert!(setup.workspace.tensors("out.gguf") == usual.tensors("out.gguf"));
        let keys = setup.workspace.inspect("out.gguf")["metadata"].take();
        assert_eq!(keys["llama.pooling_type"], 1);
    }
}
