//! A folder beside the output with all that a run has finished, from which a killed run goes on.
//!
//! `progress.json` is replaced last, so the files that it names are always whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::graph::States;
use crate::report::Reporter;
use crate::{pipeline, platform, text};

const PROGRESS: &str = "progress.json";
const LOCK: &str = "lock";
/// The endings of its other files. Nothing else in the folder is ever removed.
const ENDINGS: [&str; 2] = ["states", "blocks"];

pub struct Checkpoint {
    pub folder: PathBuf,
    pub progress: Progress,
    lock: File,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// Of all that the result depends on.
    fingerprint: String,
    /// The embedding, then each layer, then the head.
    pub steps: usize,
    /// The tensors that each output has finished.
    pub finished: BTreeMap<usize, BTreeSet<String>>,
    /// The matrices that could not have error feedback.
    pub without_feedback: BTreeSet<String>,
    /// By name, to notice a file that was cut short or deleted.
    file_lens: BTreeMap<String, u64>,
}

/// Whose states: the exact model's, or those of an output.
pub type Stream = Option<usize>;

/// The batches' states after some steps, being written.
pub struct StatesWriter {
    file: BufWriter<File>,
    path: PathBuf,
}

impl Checkpoint {
    /// Keeps what a run with the same fingerprint left there.
    pub fn open(folder: PathBuf, fingerprint: String, reporter: &dyn Reporter) -> Result<Self> {
        fs::create_dir_all(&folder).map_err(Error::io(&folder, "create"))?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(folder.join(LOCK));
        let lock = lock.map_err(Error::io(&folder, "write"))?;
        take_lock(&lock, &folder)?;
        let earlier = text::read_json::<Progress>(&folder.join(PROGRESS), "progress").ok();
        let is_whole = |(name, &len): (&String, &u64)| {
            fs::metadata(folder.join(name)).is_ok_and(|file| file.len() >= len)
        };
        let obstacle =
            earlier
                .as_ref()
                .and_then(|earlier| match earlier.file_lens.iter().all(is_whole) {
                    _ if earlier.fingerprint != fingerprint => {
                        Some("is of another model, text, type, release or processor")
                    }
                    false => Some("is damaged"),
                    true => None,
                });
        if let Some(obstacle) = obstacle {
            let folder = folder.display();
            reporter.note(&format!(
                "the unfinished run in {folder} {obstacle}, so calibration starts anew"
            ));
        }
        let progress = earlier.filter(|_| obstacle.is_none());
        let checkpoint = Self {
            folder,
            progress: progress.unwrap_or(Progress {
                fingerprint,
                ..Progress::default()
            }),
            lock,
        };
        if checkpoint.progress.steps == 0 {
            fs::remove_file(checkpoint.folder.join(PROGRESS)).ok();
        }
        checkpoint.remove_unlisted();
        Ok(checkpoint)
    }

    /// Leaves the folder as it is, and unlocked.
    pub fn refuse_if_in_use(folder: &Path) -> Result<()> {
        let lock = File::options().append(true).open(folder.join(LOCK));
        lock.map_or(Ok(()), |lock| take_lock(&lock, folder))
    }

    /// On the disk, of what it has kept.
    pub fn bytes(&self) -> u64 {
        self.progress.file_lens.values().sum()
    }

    pub fn blocks_path(&self, output: usize) -> PathBuf {
        self.folder.join(format!("{output}.blocks"))
    }

    /// Each batch's states after the finished steps.
    pub fn read_states(&self, stream: Stream) -> Result<impl FnMut() -> Result<States>> {
        let path = self.states_path(stream, self.progress.steps);
        let mut file = BufReader::new(File::open(&path).map_err(Error::io(&path, "read"))?);
        Ok(move || States::load(&mut file).map_err(Error::io(&path, "read")))
    }

    /// For the states after the step that is under way.
    pub fn write_states(&self, stream: Stream) -> Result<StatesWriter> {
        let path = self.states_path(stream, self.progress.steps + 1);
        let file = BufWriter::new(File::create(&path).map_err(Error::io(&path, "create"))?);
        Ok(StatesWriter { file, path })
    }

    /// Counts a step as finished. Its files must be on the disk.
    pub fn advance(&mut self) -> Result<()> {
        self.progress.steps += 1;
        let outputs = || self.progress.finished.keys().copied();
        let streams = outputs().map(Some).chain([None]);
        let states = streams.map(|stream| self.states_path(stream, self.progress.steps));
        let paths = states.chain(outputs().map(|output| self.blocks_path(output)));
        let len_of = |path: PathBuf| Some((name_of(&path), fs::metadata(&path).ok()?.len()));
        self.progress.file_lens = paths.filter_map(len_of).collect();
        let json = serde_json::to_vec(&self.progress).expect("it has only plain keys");
        pipeline::write_whole(&self.folder.join(PROGRESS), &json)?;
        self.remove_unlisted();
        Ok(())
    }

    /// Removes the folder, unless the run has failed and has finished layers to go on from.
    pub fn close(mut self, has_failed: bool, reporter: &dyn Reporter) {
        if has_failed && self.progress.steps > 1 {
            let folder = self.folder.display();
            return reporter.note(&format!(
                "the finished layers are kept in {folder}, for the next run"
            ));
        }
        fs::remove_file(self.folder.join(PROGRESS)).ok();
        self.progress.file_lens.clear();
        self.remove_unlisted();
        fs::remove_file(self.folder.join(LOCK)).ok();
        drop(self.lock);
        fs::remove_dir(&self.folder).ok();
    }

    fn states_path(&self, stream: Stream, steps: usize) -> PathBuf {
        let stream = stream.map_or("exact".into(), |output| output.to_string());
        self.folder.join(format!("{stream}-{steps}.states"))
    }

    fn remove_unlisted(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        for path in entries.map(|entry| entry.path()) {
            let is_ours = ENDINGS
                .iter()
                .any(|it| path.extension() == Some(it.as_ref()));
            if is_ours && !self.progress.file_lens.contains_key(&name_of(&path)) {
                fs::remove_file(path).ok();
            }
        }
    }
}

impl StatesWriter {
    pub fn push(&mut self, states: &States) -> Result<()> {
        (states.save(&mut self.file)).map_err(Error::io(&self.path, "write"))
    }

    /// Waits until they are on the disk.
    pub fn finish(self) -> Result<()> {
        let file = self.file.into_inner().map_err(|error| error.into_error());
        (file.and_then(|file| platform::flush(&file))).map_err(Error::io(&self.path, "write"))
    }
}

fn take_lock(lock: &File, folder: &Path) -> Result<()> {
    // Any other error means that the file system has no locks, which must not stop the run.
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        return Err(Error::invalid(
            folder.display(),
            "another run is calibrating for this output",
            "Wait for that run to finish, or choose another output name.",
        ));
    }
    Ok(())
}

fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
