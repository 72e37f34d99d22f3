//! Replacing a file so that a crash at any moment leaves the old one or the new one, whole.

use super::at;
use crate::Result;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let temporary = path.with_added_extension(format!("{}-{}.tmp", std::process::id(), WRITES.fetch_add(1, Relaxed)));
    let attempt = || {
        let mut file = BufWriter::new(File::create(&temporary).map_err(at(path))?);
        write(&mut file)?;
        file.flush().and_then(|()| file.get_ref().sync_all()).map_err(at(path))?;
        drop(file);
        fs::rename(&temporary, path).map_err(at(path))
    };
    attempt().inspect_err(|_| _ = fs::remove_file(&temporary))?;
    // This makes the rename itself durable. Windows and some file systems cannot sync a folder.
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
