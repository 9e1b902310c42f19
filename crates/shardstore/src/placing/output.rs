//! A staged file that is being filled.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::OFlags;

use crate::Result;
use crate::error::IoContext;

/// The file is opened only at its first write, because reads are planned many files ahead.
pub(crate) struct Output {
    pub(super) path: PathBuf,
    pub(super) size: u64,
    file: OnceLock<Result<File>>,
    direct: OnceLock<Option<File>>,
}

impl Output {
    pub(super) fn new(path: PathBuf, size: u64) -> Self {
        Self { path, size, file: OnceLock::new(), direct: OnceLock::new() }
    }

    /// Writes through the page cache.
    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let file = self.open()?;
        file.write_all_at(bytes, offset).at("write", &self.path)?;
        start_writeback(file, offset..offset + bytes.len() as u64);
        Ok(())
    }

    /// Writes with direct I/O, or through the page cache if the filesystem does not allow that.
    pub(super) fn write_directly(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match self.direct.get_or_init(|| self.open_direct()) {
            Some(file) if file.write_all_at(bytes, offset).is_ok() => Ok(()),
            // If the failure was a real one, the ordinary write fails too and reports it.
            _ => self.write(offset, bytes),
        }
    }

    pub(super) fn open(&self) -> Result<&File> {
        let open = || self.open_with(OFlags::empty()).at("write", &self.path);
        self.file.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    #[cfg(target_os = "linux")]
    fn open_direct(&self) -> Option<File> {
        let file = self.open_with(OFlags::DIRECT).ok()?;
        // The kernel serialises writes that extend a file, so allocate the whole file first.
        let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, self.size);
        Some(file)
    }

    #[cfg(not(target_os = "linux"))]
    fn open_direct(&self) -> Option<File> {
        None
    }

    fn open_with(&self, flags: OFlags) -> std::io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false);
        options.custom_flags((flags | OFlags::NOFOLLOW).bits() as i32).open(&self.path)
    }
}

/// Starts writing dirty pages to disk early, so that the final sync has little left to wait for.
fn start_writeback(file: &File, written: Range<u64>) {
    const STRIDE: u64 = 8 << 20;
    let boundary = written.end / STRIDE * STRIDE;
    #[cfg(target_os = "linux")]
    if boundary > written.start {
        // For dirty pages, this advice does not drop them. It only starts writing them out.
        let (start, len) = (boundary.saturating_sub(STRIDE), std::num::NonZero::new(STRIDE));
        let _ = rustix::fs::fadvise(file, start, len, rustix::fs::Advice::DontNeed);
    }
    let _ = (file, boundary);
}
