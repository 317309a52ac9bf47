//! One model's part of the cache, laid out as huggingface_hub lays it out.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::settings;
use crate::{platform, text};

const TREE_FORMAT: u32 = 1;

/// Every file of a commit.
pub type Listing = BTreeMap<String, Entry>;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Entry {
    pub size: u64,
    pub blob_id: String,
    /// Only large files have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl Entry {
    pub fn blob_name(&self) -> &str {
        self.lfs_sha256.as_ref().unwrap_or(&self.blob_id)
    }
}

/// The content of `trees/COMMIT.json`.
#[derive(Deserialize, Serialize)]
struct Tree {
    format_version: u32,
    files: Listing,
}

pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && is_hex(text)
}

/// Whether `name` stays inside any folder that it is joined to, and is not hidden.
pub fn is_plain_name(name: &str) -> bool {
    !name.contains(|c: char| c == '\\' || c == ':' || c.is_control())
        && (name.split('/')).all(|part| !part.is_empty() && !part.starts_with('.'))
}

/// `None` if there is no such file.
pub fn length(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.len())
}

pub struct Cache {
    root: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(folder: &Path, id: &str) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        Self {
            root: folder.join(&name),
            locks: folder.join(".locks").join(name),
        }
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    /// A file's link in a snapshot.
    pub fn pointer(&self, commit: &str, name: &str) -> PathBuf {
        self.snapshot(commit).join(name)
    }

    /// Only the size is checked: the hash was, when the file entered the cache. A blob serves
    /// every commit that has the same content.
    pub fn find(&self, commit: &str, name: &str, entry: &Entry) -> Option<PathBuf> {
        let blob = is_hex(entry.blob_name()).then(|| self.blob(entry));
        let mut places = [self.pointer(commit, name)].into_iter().chain(blob);
        places.find(|path| length(path) == Some(entry.size))
    }

    pub fn blob(&self, entry: &Entry) -> PathBuf {
        self.root.join("blobs").join(entry.blob_name())
    }

    /// Where a download stays until it is checked. No other program looks here.
    pub fn staging(&self, entry: &Entry) -> PathBuf {
        self.root.join(format!(".incomplete-{}", entry.blob_name()))
    }

    /// The commit that `revision` last named, if any of its files are here.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let saved = fs::read_to_string(self.root.join("refs").join(revision));
        let commit = saved.as_deref().unwrap_or(revision).trim();
        (is_commit(commit) && self.snapshot(commit).is_dir()).then(|| commit.to_owned())
    }

    pub fn listing(&self, commit: &str) -> Option<Listing> {
        let tree: Tree =
            serde_json::from_slice(&text::read_bytes(&self.tree(commit)).ok()?).ok()?;
        (tree.format_version == TREE_FORMAT).then_some(tree.files)
    }

    /// Whether huggingface_hub once asked for this file and found none.
    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.root.join(".no_exist").join(commit).join(name).exists()
    }

    /// Saves what a later run needs to work without the Hub.
    pub fn remember(&self, revision: &str, commit: &str, listing: &Listing) -> io::Result<()> {
        if self.listing(commit).is_none() {
            let tree = Tree {
                format_version: TREE_FORMAT,
                files: listing.clone(),
            };
            replace(&self.tree(commit), &*serde_json::to_vec(&tree)?)?;
        }
        if self.commit(revision).as_deref() != Some(commit) {
            replace(&self.root.join("refs").join(revision), commit.as_bytes())?;
        }
        Ok(())
    }

    /// Keeps other downloaders, Python's too, from this file until the result is dropped.
    pub fn lock(&self, entry: &Entry, before_waiting: impl FnOnce()) -> io::Result<File> {
        fs::create_dir_all(self.root.join("snapshots"))?;
        fs::create_dir_all(self.root.join("blobs"))?;
        fs::create_dir_all(&self.locks)?;
        let file = File::create(self.locks.join(format!("{}.lock", entry.blob_name())))?;
        // Any other error means a file system without locks, where the checks must do alone.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            before_waiting();
            file.lock()?;
        }
        Ok(file)
    }

    /// Makes a blob appear in a snapshot. No other snapshot has a link to one that `is_new`.
    pub fn link(&self, commit: &str, name: &str, entry: &Entry, is_new: bool) -> io::Result<()> {
        let pointer = self.pointer(commit, name);
        fs::create_dir_all(pointer.parent().unwrap_or(&self.root))?;
        fs::remove_file(&pointer).ok();
        let up = "../".repeat(name.split('/').count() + 1);
        let target = format!("{up}blobs/{}", entry.blob_name());
        if settings::may_use_symlinks() && platform::symlink(&target, &pointer).is_ok() {
            return Ok(());
        }
        // The blob may itself be a relative link, into huggingface_hub's store of shared blobs.
        let blob = fs::canonicalize(self.blob(entry))?;
        // Windows lets any user make a hard link. It takes no space, and the blob stays for others.
        fs::hard_link(&blob, &pointer).or_else(|_| match is_new {
            true => fs::rename(&blob, &pointer),
            false => replace(&pointer, File::open(&blob)?),
        })
    }

    /// The files of a snapshot that has no saved listing, with their sizes alone.
    pub fn present(&self, commit: &str) -> Listing {
        let snapshot = self.snapshot(commit);
        let found = WalkDir::new(&snapshot).into_iter().flatten();
        let files = found.filter(|file| !file.file_type().is_dir());
        let entries = files.filter_map(|file| {
            let name = file.path().strip_prefix(&snapshot).ok()?.to_str()?;
            // A broken link stays listed, so that reading it fails instead of passing as absent.
            let entry = Entry {
                size: length(file.path()).unwrap_or(0),
                ..Entry::default()
            };
            Some((name.replace(MAIN_SEPARATOR, "/"), entry))
        });
        entries.collect()
    }

    fn tree(&self, commit: &str) -> PathBuf {
        self.root.join("trees").join(format!("{commit}.json"))
    }
}

fn replace(path: &Path, mut content: impl Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // Not the private mode of a temporary file: a cache may be shared between users.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    io::copy(&mut content, &mut file)?;
    file.persist(path)?;
    Ok(())
}
