//! Readies the folder to mount on, and says what is missing when mounting fails.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use shardstore::Store;

use crate::Error;

const DEVICE: &str = "/dev/fuse";
const IN_A_CONTAINER: &str = "start a container with `--device /dev/fuse --cap-add SYS_ADMIN`";

pub(crate) struct MountPoint {
    /// Absolute, and free of links.
    pub folder: PathBuf,
    is_new: bool,
}

impl MountPoint {
    pub fn remove_if_new(&self) {
        if self.is_new {
            let _ = fs::remove_dir(&self.folder);
        }
    }
}

/// The folder must be empty. A mount that hid the store or its cache would deadlock on itself.
pub(crate) fn prepare(folder: &Path, store: &Store) -> Result<MountPoint, Error> {
    let failed = |action, cause| Error::from(shardstore::Error::io(action, folder, cause));
    let is_new = match fs::read_dir(folder).map(|mut entries| entries.next().is_none()) {
        Ok(true) => false,
        Ok(false) => return Err(Error::NotEmpty { folder: folder.into() }),
        Err(cause) => match cause.kind() {
            ErrorKind::NotFound => true,
            ErrorKind::NotADirectory => return Err(Error::NotEmpty { folder: folder.into() }),
            ErrorKind::NotConnected => return Err(Error::Abandoned { folder: folder.into() }),
            _ => return Err(failed("use", cause)),
        },
    };
    let absolute = std::path::absolute(folder).map_err(|cause| failed("find", cause))?;
    let existing = absolute.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    if existing.is_some_and(|existing| existing.starts_with(store.location())) {
        let store = store.location().into();
        return Err(shardstore::Error::Nested { store, folder: absolute }.into());
    }
    fs::create_dir_all(folder).map_err(|cause| failed("create", cause))?;
    Ok(MountPoint { folder: folder.canonicalize().map_err(|cause| failed("find", cause))?, is_new })
}

pub(crate) fn explain(folder: &Path, cause: io::Error) -> Error {
    let lacks = |missing: String, remedy| Error::NoFuse { missing, remedy };
    let said = cause.to_string().trim().replace('\n', "; ");
    if cfg!(target_os = "macos") {
        return lacks(said, "install macFUSE");
    }
    match OpenOptions::new().read(true).write(true).open(DEVICE) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => lacks(
            format!("there is no {DEVICE}"),
            "run `modprobe fuse`, or start a container with `--device /dev/fuse --cap-add SYS_ADMIN`",
        ),
        Err(cause) => lacks(
            format!("{DEVICE} cannot be opened: {cause}"),
            "ask for the right to read and write it, and for the kernel's `fuse` module",
        ),
        Ok(_) if cause.kind() == ErrorKind::NotFound && folder.is_dir() => lacks(
            "this user may not mount, and `fusermount3` is not installed".into(),
            "install the `fuse3` package",
        ),
        Ok(_) if said.contains("user_allow_other") => lacks(
            "this user may not share a mount".into(),
            "add the line `user_allow_other` to /etc/fuse.conf, or leave out --allow-other",
        ),
        // `fusermount` reports this cause only in its message.
        Ok(_) if said.contains("not permitted") => lacks(said, IN_A_CONTAINER),
        Ok(_) => shardstore::Error::io("mount on", folder, io::Error::other(said)).into(),
    }
}
