//! Embeds every file of `arch/`, so that a new architecture needs no list edited.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=arch");
    let mut entries = Vec::new();
    for entry in fs::read_dir("arch")? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        if let Some(name) = file.strip_suffix(".toml") {
            let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/arch/", {file:?})"#);
            entries.push(format!("({name:?}, include_str!({path}))"));
        }
    }
    entries.sort();
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let list = format!("&[{}]", entries.join(", "));
    fs::write(Path::new(&folder).join("architectures.rs"), list)
}
