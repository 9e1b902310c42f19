//! The store as a filesystem. These tests need FUSE.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use shardstore_fixtures::{Model, Tensor, assert_same_tree, noise, read_tree, write_file};

use crate::sandbox::{Ran, Sandbox, end_of, start};

/// The command, running on the sandbox's folder `mnt`.
pub struct Mounted {
    child: Option<Child>,
    folder: PathBuf,
}

impl Mounted {
    pub fn new(sandbox: &Sandbox, options: &str) -> Self {
        let mut child = start(sandbox.command(&format!("mount mnt {options}")));
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("Mounted"), "{}", end_of(child).stderr);
        Self { child: Some(child), folder: sandbox.path("mnt") }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.join(relative)
    }

    fn names(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Waits for a link to lead to the revision.
    #[track_caller]
    pub fn sees(&self, link: &str, revision: &serde_json::Value) {
        let id = revision["revision"].as_str().unwrap();
        eventually(|| self.path(link).canonicalize().is_ok_and(|target| target.ends_with(id)));
    }

    fn end_with(&mut self, signal: Signal) -> Ran {
        let child = self.child.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        end_of(child)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        if self.child.is_some() {
            self.end_with(Signal::TERM);
        }
    }
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let pause = || std::thread::sleep(Duration::from_millis(20));
    assert!((0..3000).any(|_| holds() || (pause(), false).1));
}

fn unmount(folder: &Path) {
    let tools = [("umount", "-l"), ("fusermount3", "-uz"), ("fusermount", "-uz")];
    let run = |(tool, flag)| Command::new(tool).arg(flag).arg(folder).output();
    assert!(tools.into_iter().any(|tool| run(tool).is_ok_and(|it| it.status.success())));
}

/// Tensors of this many KiB, which do not compress.
pub fn model_of(seed: u64, sizes: &[usize]) -> Model {
    let tensor = |(size, number): (&usize, u64)| {
        let bytes = noise(seed * 1000 + number, size << 10);
        Tensor::new(&format!("t{number}"), "U8", &[bytes.len()], bytes)
    };
    Model { tensors: sizes.iter().zip(0..).map(tensor).collect() }
}

fn commit_one_file(sandbox: &Sandbox, model: &Model, rest: &str) -> (Vec<u8>, serde_json::Value) {
    model.save(&sandbox.path("saved"), 1);
    (model.to_safetensors(), sandbox.json(&format!("commit saved {rest}")))
}

fn read_all(mut file: &File) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}

#[test]
fn it_shows_each_revision_exactly_and_takes_no_writes() {
    let sandbox = Sandbox::new();
    for path in ["a/b/deep", "a.txt", "a b/größe", "a0", "run.sh"] {
        write_file(&sandbox.path(&format!("v1/{path}")), path);
    }
    write_file(&sandbox.path("v1/empty"), "");
    fs::set_permissions(sandbox.path("v1/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    (0..300).for_each(|number| write_file(&sandbox.path(&format!("v1/many/{number:0200}")), "x"));
    let first = sandbox.commit(&Model::new(1, 2, 64), "v1", "m --tag v1");
    let crumbs = (0..3000).map(|it| Tensor::new(&format!("t{it}"), "U8", &[4], noise(it, 4)));
    let second = sandbox.commit(&Model { tensors: crumbs.collect() }, "v2", "m");
    let ids = [&first, &second].map(|it| it["revision"].as_str().unwrap());

    let mount = Mounted::new(&sandbox, "");
    assert_eq!(mount.names("m"), ["latest", "revisions", "tags"]);
    assert_eq!(mount.names("m/revisions"), ids);
    assert_same_tree(&sandbox.path("v1"), &mount.path("m/tags/v1"));
    assert_same_tree(&sandbox.path("v2"), &mount.path("m/latest"));
    mount.sees(&format!("m/revisions/{}", &ids[0][..8]), &first);
    let mode = |path| fs::metadata(mount.path("m/tags/v1").join(path)).unwrap().mode() & 0o777;
    assert_eq!([mode("run.sh"), mode("a0")], [0o555, 0o444]);

    for absent in ["n", "m@v1", "m/x", "m/tags/v2", "m/tags/v1~1", "m/revisions/0", "m/latest/a"] {
        assert_eq!(fs::metadata(mount.path(absent)).unwrap_err().kind(), ErrorKind::NotFound);
    }
    for path in ["m/latest/config.json", "m/latest/new", "new"] {
        let refusal = fs::write(mount.path(path), "x").unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ReadOnlyFilesystem);
    }
}

#[test]
fn every_name_with_a_slash_can_be_reached() {
    let sandbox = Sandbox::new();
    let lines =
        ["org/m --tag rc/2/a --tag v1 --tag v1/best --tag v1.1", "org", "org/tags", "x/tags"];
    let made = [0, 1, 2, 3].map(|it| sandbox.commit(&Model::new(it as u64, 1, 8), "v", lines[it]));
    let mount = Mounted::new(&sandbox, "");
    assert_eq!(mount.names(""), ["org", "org%2Ftags", "x"]);
    assert_eq!(mount.names("org"), ["latest", "revisions", "tags", "m"]);
    assert_eq!(mount.names("x"), ["tags"]);
    assert_eq!(mount.names("org/m/tags"), ["rc", "v1", "v1%2Fbest", "v1.1"]);
    assert_eq!(mount.names("org/m/tags/rc/2"), ["a"]);
    for link in ["org/m/tags/rc/2/a", "org/m/tags/v1%2Fbest", "org%2Fm/tags/rc%2F2%2Fa"] {
        mount.sees(link, &made[0]);
    }
    for (link, made) in ["org/latest", "org%2Ftags/latest", "x/tags/latest"].iter().zip(&made[1..])
    {
        mount.sees(link, made);
    }
}

#[test]
fn readers_get_the_right_bytes_in_any_order_from_a_small_cache() {
    let sandbox = Sandbox::new();
    let (bytes, _) = commit_one_file(&sandbox, &model_of(1, &[1, 14_001, 3, 700, 15_000]), "m");
    let mount = Mounted::new(&sandbox, "--cache-size 16MiB");
    let file = File::open(mount.path("m/latest/model.safetensors")).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..6 {
            let (file, bytes, mut random) = (&file, &bytes, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..8 {
                    let start = random.usize(..bytes.len());
                    let most = 1 << random.u32(..23);
                    let mut read = vec![0; (bytes.len() - start).min(most)];
                    file.read_exact_at(&mut read, start as u64).unwrap();
                    assert!(read == bytes[start..][..read.len()]);
                }
            });
        }
    });
    assert!(read_all(&file).unwrap() == bytes);
}

#[test]
fn open_files_keep_their_revision_while_others_commit_move_tags_and_collect() {
    let sandbox = Sandbox::new();
    let (base, _) = (Model::new(1, 1, 512), sandbox.commit(&Model::new(9, 1, 8), "v", "other"));
    let mut mount = Mounted::new(&sandbox, "");
    let (_, first) = commit_one_file(&sandbox, &base, "m");
    let (old_bytes, old) = commit_one_file(&sandbox, &base.stepped(0.5, 1), "m --tag live");
    mount.sees("m/tags/live", &old);
    let kept = File::open(mount.path("m/tags/live/model.safetensors")).unwrap();
    kept.read_exact_at(&mut [0; 8], 0).unwrap();

    let (_, doomed) = commit_one_file(&sandbox, &model_of(2, &[2000]), "m");
    mount.sees("m/latest", &doomed);
    let lost = File::open(mount.path("m/latest/model.safetensors")).unwrap();
    let (new_bytes, new) = commit_one_file(&sandbox, &model_of(3, &[2000]), "m");
    sandbox.ok("tag m live --force");
    let gone = [&first, &doomed].map(|it| it["revision"].as_str().unwrap());
    sandbox.ok(&format!("forget m@{} m@{}", gone[0], gone[1]));
    // The base of the open file goes, so its chunks are coded again into other packs.
    assert_ne!(sandbox.json("gc --thorough")["recoded_chunks"], 0);

    mount.sees("m/tags/live", &new);
    assert!(fs::read(mount.path("m/tags/live/model.safetensors")).unwrap() == new_bytes);
    assert!(read_all(&kept).unwrap() == old_bytes);
    assert_eq!(Errno::from_io_error(&read_all(&lost).unwrap_err()), Some(Errno::IO));
    eventually(|| !mount.path("m/revisions").join(gone[0]).exists());
    sandbox.ok("untag m live");
    eventually(|| mount.names("m/tags").is_empty() && !mount.path("m/tags/live").exists());
    mount.end_with(Signal::INT).ends_with(0).says("the revision was forgotten");
}

#[test]
fn damage_is_an_error_where_it_lies_until_it_is_healed() {
    std::thread::scope(|scope| {
        scope.spawn(|| damage_and_heal(|sandbox, _| _ = sandbox.ok("commit saved m")));
        damage_and_heal(|_, put_the_pack_back| put_the_pack_back());
    });
}

fn damage_and_heal(heal: fn(&Sandbox, &dyn Fn())) {
    let sandbox = Sandbox::new();
    let model = model_of(1, &[300; 12]);
    let (bytes, _) = commit_one_file(&sandbox, &model, "m");
    let packs = read_tree(&sandbox.path("store/packs")).into_iter();
    let (name, whole) = packs.max_by_key(|(_, pack)| pack.len()).unwrap();
    let (pack, mut damaged) = (sandbox.path("store/packs").join(name), whole.clone());
    damaged[whole.len() / 2 + 100_000] ^= 1;
    write_file(&pack, damaged);

    let mut mount = Mounted::new(&sandbox, "");
    let path = mount.path("m/latest/model.safetensors");
    let (file, mut failed) = (File::open(&path).unwrap(), 0);
    for (expected, number) in bytes.chunks(64 << 10).zip(0..) {
        let mut read = vec![0; expected.len()];
        match file.read_exact_at(&mut read, number << 16) {
            Ok(()) => assert!(read == expected),
            Err(error) => failed += u32::from(Errno::from_io_error(&error).unwrap() == Errno::IO),
        }
    }
    assert!((5..=6).contains(&failed), "{failed}");
    heal(&sandbox, &|| write_file(&pack, &whole));
    eventually(|| fs::read(&path).is_ok_and(|read| read == bytes));
    mount.end_with(Signal::INT).ends_with(0).says("cannot read model.safetensors of m@");
}

#[test]
fn it_ends_cleanly_however_it_is_asked_to() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 1, 8), "v", "m");
    let mut mount = Mounted::new(&sandbox, "");
    let _in_use = File::open(mount.path("m/latest/config.json")).unwrap();
    sandbox.run("mount mnt").ends_with(2).says("not an empty folder");
    assert_eq!(mount.end_with(Signal::INT).ends_with(0).stderr, "");
    assert_eq!(mount.names(""), [""; 0]);

    let mut mount = Mounted::new(&sandbox, "");
    unmount(&mount.folder);
    end_of(mount.child.take().unwrap()).ends_with(0);

    Mounted::new(&sandbox, "").end_with(Signal::KILL);
    let refused = sandbox.run("mount mnt");
    unmount(&mount.folder);
    refused.ends_with(2).says("whose process has died").says("umount -l");
}

#[test]
fn it_says_why_it_cannot_mount() {
    let sandbox = Sandbox::new();
    sandbox.run("mount mnt").ends_with(2).says("there is no store");
    sandbox.commit(&Model::new(1, 1, 8), "v", "m");
    sandbox.run("mount v/config.json").ends_with(2).says("not an empty folder");
    sandbox.run("mount store/models/x").ends_with(2).says("outside the store");
    sandbox.run("mount mnt --cache-size 1MB").ends_with(2).says("at least 16 MiB");
    assert!(!sandbox.path("mnt").exists() && !sandbox.path("store/models/x").exists());

    // As in a container without the device. Only root may give a process its own /dev.
    if rustix::process::geteuid().is_root() {
        let mut shell = sandbox.surround(Command::new("unshare"));
        let script = r#"mount -t tmpfs none /dev && exec "$0" mount mnt --json"#;
        shell.args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_shardstore")]);
        let ran = Ran::of(&mut shell).ends_with(2).says("there is no /dev/fuse").says("modprobe");
        assert_eq!(ran.json()["error"]["code"], "no_fuse");
        assert!(!sandbox.path("mnt").exists());
    }
}
