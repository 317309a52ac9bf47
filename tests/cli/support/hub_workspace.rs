//! A workspace whose program talks to a loopback Hub, and has an empty cache.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::hub::{Hub, Request};
use super::{Run, TinyModel, Workspace};

pub const ID: &str = "acme/tiny";
pub const SHARDS: [&str; 2] = [
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
];

/// The request for a safetensors header, which follows its length.
pub fn is_header(request: &Request) -> bool {
    request.at_cdn && request.range.is_some_and(|(first, _)| first == 8)
}

/// The request for the first shard, or for the rest of it.
pub fn is_weights(request: &Request) -> bool {
    static END: LazyLock<usize> =
        LazyLock::new(|| HubWorkspace::model().files()[SHARDS[0]].len() - 1);
    request.file.as_deref() == Some(SHARDS[0]) && request.range.is_none_or(|(_, last)| last == *END)
}

pub struct HubWorkspace {
    pub hub: Hub,
    pub workspace: Workspace,
}

impl HubWorkspace {
    /// With [`Self::model`] published as [`ID`].
    pub fn new() -> Self {
        let hub = Hub::start();
        hub.publish(ID, "main", Self::model().files());
        Self {
            hub,
            workspace: Workspace::new(),
        }
    }

    pub fn model() -> TinyModel {
        TinyModel {
            shards: SHARDS.len(),
            ..TinyModel::llama()
        }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.workspace.command();
        command
            .args(line.split_whitespace())
            .env_remove("HF_HUB_OFFLINE");
        command
            .env("HF_ENDPOINT", &self.hub.endpoint)
            .env("HF_HOME", "hf");
        command
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(&mut self.command(line))
    }

    pub fn run_with(&self, line: &str, variable: &str, value: &str) -> Run {
        Run::of(self.command(line).env(variable, value))
    }

    /// The part of the cache that holds [`ID`].
    pub fn cache(&self) -> PathBuf {
        self.workspace.path("hf/hub/models--acme--tiny")
    }

    /// The files that were asked for whole since the requests were last taken, sorted.
    pub fn downloads(&self) -> Vec<String> {
        let whole = self
            .hub
            .take_requests()
            .into_iter()
            .filter(|request| request.range.is_none());
        let mut names = Vec::from_iter(whole.filter_map(|request| request.file));
        names.sort();
        names
    }

    /// `out.gguf` has the tensors that `model` gives from a folder.
    #[track_caller]
    pub fn assert_output_is(&self, model: &TinyModel) {
        let folder = Workspace::with(model);
        folder.run("--model model out.gguf --no-verify").succeeds();
        assert!(self.workspace.tensors("out.gguf") == folder.tensors("out.gguf"));
    }

    /// Every blob is a file of [`Self::model`].
    #[track_caller]
    pub fn assert_cache_is_sound(&self) {
        let files = Self::model().files();
        for blob in fs::read_dir(self.cache().join("blobs"))
            .into_iter()
            .flatten()
        {
            let content = fs::read(blob.unwrap().path()).unwrap();
            assert!(files.values().any(|file| *file == content));
        }
    }
}
