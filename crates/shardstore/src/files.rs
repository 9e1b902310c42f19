//! Small helpers for the local filesystem. Files are read and never mapped, so bytes cannot change
//! after they are hashed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::IoContext;

/// `len` bytes from `offset`, or fewer if the file ends first.
pub(crate) fn read_up_to(file: &File, offset: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len as usize)?;
    while (bytes.len() as u64) < len {
        let position = offset + bytes.len() as u64;
        // Reading into spare capacity skips zeroing the buffer.
        match rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), position) {
            Ok(0) => break,
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    bytes.truncate(len as usize);
    Ok(bytes)
}

pub(crate) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        // On NFS, a file that another machine has deleted is "stale".
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// `path` made absolute and free of links, as far as it exists.
pub(crate) fn resolved(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).at("find", path)?;
    let found = absolute.ancestors().find_map(|existing| {
        let mut real = existing.canonicalize().ok()?;
        real.extend(absolute.strip_prefix(existing).ok()?);
        Some(real)
    });
    Ok(found.unwrap_or(absolute))
}

/// Whether other machines may reach `path`, in which case `flock` cannot be relied on.
#[cfg(target_os = "linux")]
pub(crate) fn is_on_network(path: &Path) -> bool {
    const NETWORK_FILESYSTEMS: [u32; 13] = [
        0x6969,      // NFS
        0x517b,      // SMB
        0xff53_4d42, // CIFS
        0xfe53_4d42, // SMB2
        0x0bd0_0bd0, // Lustre
        0x4750_4653, // GPFS
        0x00c3_6400, // Ceph
        0x1983_0326, // BeeGFS
        0x1803_1977, // Weka
        0xaad7_aaea, // PanFS
        0x5346_414f, // AFS
        0x0102_1997, // 9P
        0x6573_5546, // FUSE
    ];
    let found = path.ancestors().find_map(|existing| rustix::fs::statfs(existing).ok());
    found.is_some_and(|found| NETWORK_FILESYSTEMS.contains(&(found.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_on_network(path: &Path) -> bool {
    const MNT_LOCAL: u64 = 0x1000;
    let found = path.ancestors().find_map(|existing| rustix::fs::statfs(existing).ok());
    found.is_some_and(|found| found.f_flags as u64 & MNT_LOCAL == 0)
}
