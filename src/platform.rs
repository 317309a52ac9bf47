//! The calls that differ between operating systems.

use std::fs::File;
use std::io;
use std::path::Path;

/// Fills `buffer` from `offset`. Threads may share the file.
#[cfg(unix)]
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

/// Writes all of `bytes` at `offset`. Threads may share the file.
#[cfg(unix)]
pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    let mut done = 0;
    while done < buffer.len() {
        match file.seek_read(&mut buffer[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

#[cfg(windows)]
pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    let mut done = 0;
    while done < bytes.len() {
        match file.seek_write(&bytes[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}

/// Marks a file as in use for as long as it is open. Some file systems cannot.
#[cfg(unix)]
pub fn claim(file: &File) {
    file.try_lock().ok();
}

/// Whether it is certain that no process has claimed the file.
#[cfg(unix)]
pub fn is_unclaimed(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok())
}

/// Having the file open is the claim. A lock would keep the checks from reading it.
#[cfg(windows)]
pub fn claim(_: &File) {}

#[cfg(windows)]
pub fn is_unclaimed(path: &Path) -> bool {
    use std::os::windows::fs::OpenOptionsExt;
    File::options().read(true).share_mode(0).open(path).is_ok()
}

/// Past the limit this process aborts, and leaves no core file. A lower limit stays as it is.
#[cfg(unix)]
pub fn limit_memory(bytes: u64) {
    rlimit::Resource::DATA.set(bytes, bytes).ok();
    rlimit::Resource::CORE.set(0, 0).ok();
}

#[cfg(windows)]
pub fn limit_memory(_: u64) {}
