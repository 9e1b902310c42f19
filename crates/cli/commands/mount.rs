use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use shardstore::shell_word;
use shardstore_mount::{Error, Mount, MountOptions};

use crate::context::Context;
use crate::failure::{Failure, Outcome, Status};
use crate::page::Page;
use crate::units::parse_size;

/// Memory grows with each thread, and a mount stays up beside other work.
const MAX_DEFAULT_THREADS: usize = 8;

/// Use the store's models as read-only folders, without a checkout
///
/// Bytes are fetched and verified as programs read them. Each model becomes a folder that holds
/// `latest`, `tags` and `revisions`, so a program can load from DIR/my-model/tags/best. It needs
/// FUSE, and runs until you press Ctrl-C.
#[derive(clap::Args)]
pub struct Args {
    /// The folder to mount on, which must be new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// How much memory to use for caching. Up to half of it is used to read ahead [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    cache_size: Option<u64>,

    /// Let every user of this machine, and its containers, read every model
    #[arg(long)]
    allow_other: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = MountOptions::default();
        options.cache_size = self.cache_size.unwrap_or(options.cache_size);
        options.allow_other = self.allow_other;
        // The allocator gives each of the mount's many threads its own huge pages, mostly unused.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
        // Each revision that is being read holds the files of the index open.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let mut settings = context.settings.clone();
        if settings.threads == 0 {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            settings.threads = cores.min(MAX_DEFAULT_THREADS);
        }
        let store = Context { settings, progress: context.progress.clone(), ..*context }.store()?;
        let warn = |cause: &str| {
            _ = Page::write(std::io::stderr().lock(), |page| {
                page.line(format!("warning: {cause}"))
            });
        };
        let mount = Mount::new(&store, &self.folder, &options, warn).map_err(explain)?;
        let folder = mount.folder().display().to_string();
        context.print(&json!({ "folder": folder, "store": store.location() }), |page| {
            page.line(format!("Mounted {} at {folder}. Ctrl-C unmounts it.", store.location()));
        })?;
        mount.run(&*context.progress).map_err(explain)?;
        Ok(Status::Done)
    }
}

fn explain(error: Error) -> Failure {
    let hint = match &error {
        Error::Store(nested @ shardstore::Error::Nested { .. }) => {
            let hint = Some("mount on a folder outside the store".into());
            return Failure { hint, ..nested.clone().into() };
        }
        Error::Store(error) => return error.clone().into(),
        Error::NoFuse { remedy, .. } => Some(format!("{remedy}; `checkout` needs no FUSE")),
        Error::NotEmpty { .. } => Some("mount on a new or empty folder".into()),
        Error::Abandoned { folder } => {
            let folder = shell_word(&folder.to_string_lossy());
            Some(format!("unmount it with `fusermount3 -uz {folder}` or `umount -l {folder}`"))
        }
        _ => None,
    };
    Failure { code: error.code(), hint, ..Failure::usage(error.to_string()) }
}
