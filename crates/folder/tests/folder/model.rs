//! A folder to build a model in, and short forms of what a check says of it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, json};
use shardstore_folder::{CheckOptions, CheckReport, Finding, Severity, check, scan};
use tempfile::TempDir;

pub const INDEX: &str = "model.safetensors.index.json";
pub const FIRST: &str = "model-00001-of-00002.safetensors";
pub const SECOND: &str = "model-00002-of-00002.safetensors";

pub struct Model {
    pub root: PathBuf,
    _scratch: TempDir,
}

impl Model {
    pub fn empty() -> Self {
        Self::empty_at("model")
    }

    pub fn empty_at(folder: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        let root = scratch.path().join(folder);
        fs::create_dir_all(&root).unwrap();
        Self { root, _scratch: scratch }
    }

    /// Whole, with tensor `a` in [`FIRST`] and `b` in [`SECOND`].
    pub fn sharded() -> Self {
        let model = Self::empty();
        model.write("config.json", r#"{"vocab_size": 8, "tie_word_embeddings": true}"#);
        model.write("tokenizer.json", "{}");
        model.shard(FIRST, &["a"]).shard(SECOND, &["b"]);
        model.index(INDEX, &[("a", FIRST), ("b", SECOND)]);
        model
    }

    /// A copy of a folder that a real framework saved.
    pub fn saved(name: &str) -> Self {
        let model = Self::empty();
        for file in scan(&fixtures().join("checkpoints").join(name), &|_| false).unwrap().files {
            model.write(&file.path, fs::read(file.location).unwrap());
        }
        model
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.path(path)).unwrap();
        self
    }

    /// Each tensor has 32 bytes, the same in all.
    pub fn shard(&self, path: &str, names: &[&str]) -> &Self {
        let tensors: Vec<_> = names.iter().map(|&name| (name, "U8", &[1; 32][..])).collect();
        self.write(path, safetensors(&tensors))
    }

    /// F32 tensors of these shapes, whose every byte is `fill`.
    pub fn shaped(&self, path: &str, fill: u8, tensors: &[(&str, &[usize])]) -> &Self {
        let (mut header, mut end) = (Map::new(), 0);
        for &(name, shape) in tensors {
            let offsets = [end, end + 4 * shape.iter().product::<usize>()];
            header.insert(
                name.into(),
                json!({"dtype": "F32", "shape": shape, "data_offsets": offsets}),
            );
            end = offsets[1];
        }
        let header = serde_json::to_vec(&header).unwrap();
        self.write(
            path,
            [(header.len() as u64).to_le_bytes().into(), header, vec![fill; end]].concat(),
        )
    }

    pub fn rename(&self, from: &str, to: &str) -> &Self {
        self.write(to, self.read(from)).remove(from)
    }

    pub fn index(&self, path: &str, entries: &[(&str, &str)]) -> &Self {
        let map: Map<_, _> =
            entries.iter().map(|&(name, file)| (name.into(), file.into())).collect();
        let index = json!({"metadata": {"total_size": 32 * entries.len()}, "weight_map": map});
        self.write(path, format!("{index:#}"))
    }

    /// A file that the real torch or gguf wrote.
    pub fn fixture(&self, path: &str, name: &str) -> &Self {
        self.write(path, fs::read(fixtures().join(name)).unwrap())
    }

    pub fn check(&self) -> CheckReport {
        check_with(&self.root, |_| {})
    }

    pub fn check_deep(&self) -> CheckReport {
        check_with(&self.root, |options| options.deep = true)
    }

    /// Asserts the findings, each as `severity code path`, and the verdicts that follow from them.
    #[track_caller]
    pub fn expect(&self, expected: &[&str]) -> Vec<Finding> {
        let report = self.check();
        assert_eq!(summary(&report), expected, "{:#?}", report.findings);
        assert_eq!(report.ok, !expected.iter().any(|line| line.starts_with("error")));
        let strict = check_with(&self.root, |options| options.strict = true);
        let harmless = expected.iter().all(|line| line.starts_with("note"));
        assert_eq!(strict.ok, harmless && report.unread.is_empty());
        report.findings
    }

    /// Asserts that there is one finding, and that its message holds `phrase`.
    #[track_caller]
    pub fn expect_one(&self, kind: &str, path: &str, phrase: &str) -> Finding {
        let finding = self.expect(&[&format!("{kind} {path}")]).remove(0);
        assert!(finding.message.contains(phrase), "{}", finding.message);
        finding
    }

    /// Asserts what was not read, each as its path and then `missing` or `alternative` if it is.
    #[track_caller]
    pub fn expect_unread(&self, expected: &[&str]) -> &Self {
        let unread = self.check().unread;
        let lines = unread.iter().map(|place| match (place.missing, place.alternative) {
            (true, _) => format!("{} missing", place.path),
            (_, true) => format!("{} alternative", place.path),
            _ => place.path.clone(),
        });
        assert_eq!(Vec::from_iter(lines), expected, "{unread:#?}");
        self
    }

    pub fn set_names(&self) -> Vec<String> {
        self.check().weight_sets.into_iter().map(|set| set.name).collect()
    }
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../formats/tests/fixtures")
}

pub fn check_with(path: &Path, adjust: impl FnOnce(&mut CheckOptions)) -> CheckReport {
    let mut options = CheckOptions::default();
    adjust(&mut options);
    check(path, &options, &|_, _| true).unwrap()
}

pub fn summary(report: &CheckReport) -> Vec<String> {
    let word = |severity| match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "note",
    };
    let line = |found: &Finding| format!("{} {} {}", word(found.severity), found.code, found.path);
    report.findings.iter().map(line).collect()
}

/// From each tensor's name, dtype and bytes.
pub fn safetensors(tensors: &[(&str, &str, &[u8])]) -> Vec<u8> {
    let (mut header, mut data) = (Map::new(), Vec::new());
    for &(name, dtype, bytes) in tensors {
        let count = bytes.len() * 8 / shardstore_formats::dtype_bits(dtype).unwrap() as usize;
        let offsets = [data.len(), data.len() + bytes.len()];
        header.insert(
            name.into(),
            json!({"dtype": dtype, "shape": [count], "data_offsets": offsets}),
        );
        data.extend(bytes);
    }
    let header = serde_json::to_vec(&header).unwrap();
    [(header.len() as u64).to_le_bytes().into(), header, data].concat()
}
