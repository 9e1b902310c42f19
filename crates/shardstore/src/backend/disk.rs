//! The filesystem calls that change a local store. Tests substitute a disk that fails and loses
//! power.

use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::path::Path;

use bytes::Bytes;

use super::IfPresent;

pub(crate) trait Disk: Send + Sync {
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    fn create_file(&self, path: &Path, parts: &[Bytes]) -> io::Result<File>;
    fn sync_file(&self, path: &Path, file: &File) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    /// Fails with `AlreadyExists` when told to keep a file that is there.
    fn rename(&self, from: &Path, to: &Path, if_present: IfPresent) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
}

pub(crate) struct RealDisk;

impl Disk for RealDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn create_file(&self, path: &Path, parts: &[Bytes]) -> io::Result<File> {
        let mut file = File::create_new(path)?;
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut rest = slices.as_mut_slice();
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            match file.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(file)
    }

    fn sync_file(&self, _path: &Path, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        match File::open(path)?.sync_all() {
            // Some network and FUSE filesystems have no such call; their renames are final.
            Err(error) if is_unsupported(&error) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(()),
            outcome => outcome,
        }
    }

    fn rename(&self, from: &Path, to: &Path, if_present: IfPresent) -> io::Result<()> {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if if_present == IfPresent::Replace {
            return fs::rename(from, to);
        }
        match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE).map_err(io::Error::from) {
            // NFS lacks the flag, and a link refuses an existing name just as well.
            Err(error) if is_unsupported(&error) => {
                fs::hard_link(from, to).and_then(|()| fs::remove_file(from))
            }
            outcome => outcome,
        }
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}

fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported)
}
