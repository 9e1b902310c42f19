//! Models in every format that we know, each with the tensors that its own loader gives.

use std::fs;
use std::path::{Path, PathBuf};

use shardstore_fixtures::{Model, Tree, read_tree};
use tempfile::TempDir;

use super::{Tensors, tensors_in};

pub struct Save {
    pub files: Tree,
    pub tensors: Tensors,
}

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/formats/tests/fixtures").join(name)
}

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(fixture_path(name)).unwrap()
}

pub fn twin(name: &str) -> Vec<u8> {
    fixture(&format!("checkpoints/twins/{name}.safetensors"))
}

impl Save {
    /// A folder or file that a real framework wrote, and the name of its safetensors twin.
    pub fn real(name: &str, twin_name: &str) -> Self {
        let path = fixture_path("checkpoints").join(name);
        let files = match name.split_once('/') {
            Some((_, file)) => Tree::from([(file.to_owned(), fs::read(path).unwrap())]),
            None => read_tree(&path),
        };
        Self { files, tensors: tensors_in(&twin(twin_name)) }
    }

    pub fn safetensors(shards: usize) -> Self {
        let (model, folder) = (Model::new(7, 2, 8), TempDir::new().unwrap());
        model.save(folder.path(), shards);
        Self { files: read_tree(folder.path()), tensors: tensors_in(&model.to_safetensors()) }
    }

    pub fn without_index(mut self) -> Self {
        self.files.remove("model.safetensors.index.json").unwrap();
        self
    }

    pub fn tied_torch() -> Self {
        let files = Tree::from([("pytorch_model.bin".to_owned(), fixture("tied.bin"))]);
        Self { files, tensors: tensors_in(&fixture("tied.safetensors")) }
    }

    pub fn gguf() -> Self {
        let file = fixture("model.gguf");
        let listed: Vec<(String, String, Vec<u64>, usize, usize)> =
            serde_json::from_slice(&fixture("model.gguf.json")).unwrap();
        let tensors =
            listed.into_iter().map(|(name, .., at, len)| (name, file[at..][..len].to_vec()));
        Self { tensors: tensors.collect(), files: Tree::from([("model.gguf".to_owned(), file)]) }
    }
}
