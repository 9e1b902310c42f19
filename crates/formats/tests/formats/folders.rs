//! The saves under `fixtures/checkpoints`, and their tensors put together from the pieces.

use std::collections::BTreeMap;
use std::path::Path;

use shardstore_formats::checkpoints::{Checkpoint, FileView, assemble};
use shardstore_formats::{Layout, PiecedTensor, Severity, element_len};

use crate::files::{Tensor, fixture, layout, replaced, tensors};

/// Contents by path.
#[derive(Clone, Default)]
pub struct Folder(pub BTreeMap<String, Vec<u8>>);

pub fn twin(name: &str) -> Vec<Tensor> {
    tensors("a.safetensors", &fixture(&format!("checkpoints/twins/{name}.safetensors")))
}

impl Folder {
    /// A folder of fixtures, or one file.
    pub fn load(name: &str) -> Self {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoints").join(name);
        let mut folder = Self::default();
        let mut pending = vec![path.clone()];
        let root = if path.is_dir() { &path } else { path.parent().unwrap() };
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else {
                let relative = path.strip_prefix(root).unwrap().to_str().unwrap();
                folder.0.insert(relative.to_owned(), std::fs::read(&path).unwrap());
            }
        }
        folder
    }

    pub fn without(mut self, path: &str) -> Self {
        self.0.remove(path).unwrap();
        self
    }

    pub fn with(mut self, path: &str, bytes: &[u8]) -> Self {
        self.0.insert(path.to_owned(), bytes.to_vec());
        self
    }

    pub fn edited(self, path: &str, old: &[u8], new: &[u8]) -> Self {
        let bytes = replaced(&self.0[path], old, new);
        self.with(path, &bytes)
    }

    pub fn renamed(self, rename: impl Fn(&str) -> String) -> Self {
        Self(self.0.into_iter().map(|(path, bytes)| (rename(&path), bytes)).collect())
    }

    pub fn inspect<T>(&self, look: impl Fn(&[FileView]) -> T) -> T {
        let layouts: Vec<Layout> = self.0.iter().map(|(path, bytes)| layout(path, bytes)).collect();
        let files = (self.0.iter().zip(&layouts).rev()).map(|((path, bytes), layout)| FileView {
            path,
            size: bytes.len() as u64,
            layout,
        });
        look(&files.collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn checkpoint(&self) -> Checkpoint {
        let [checkpoint] = self.inspect(assemble).try_into().unwrap();
        checkpoint
    }

    /// The weights, or the training state, of a checkpoint that must be whole.
    #[track_caller]
    pub fn tensors(&self, training_state: bool) -> Vec<Tensor> {
        let checkpoint = self.checkpoint();
        assert!(checkpoint.is_whole, "{:?}", checkpoint.defects);
        assert!(checkpoint.defects.iter().all(|(_, defect)| defect.severity == Severity::Note));
        let wanted = checkpoint.tensors.iter().filter(|it| it.training_state == training_state);
        wanted.map(|tensor| self.gather(&checkpoint.files, tensor)).collect()
    }

    pub fn weights(&self) -> Vec<Tensor> {
        self.tensors(false)
    }

    /// Panics unless the pieces give each byte once.
    pub fn gather(&self, files: &[String], tensor: &PiecedTensor) -> Tensor {
        assert!(tensor.pieces.is_sorted_by_key(|piece| piece.start));
        let width = element_len(&tensor.dtype);
        let mut bytes = vec![None; tensor.bytes() as usize];
        for piece in &tensor.pieces {
            let file = &self.0[&files[piece.file as usize]];
            for run in piece.runs(0..piece.elements()) {
                for (at, byte) in (0..run.len).flat_map(|at| (0..width).map(move |it| (at, it))) {
                    let from = piece.offset + (run.in_file + at * piece.step()) * width + byte;
                    let to = (run.in_tensor + at) * width + byte;
                    assert_eq!(bytes[to as usize].replace(file[from as usize]), None);
                }
            }
        }
        let bytes = bytes.into_iter().map(Option::unwrap).collect();
        (tensor.name.clone(), tensor.dtype.clone(), tensor.shape.clone(), bytes)
    }

    /// Asserts that the checkpoint is not whole, for a fault of `path` that mentions `phrase`.
    #[track_caller]
    pub fn assert_fault(&self, path: &str, code: &str, phrase: &str) {
        let Checkpoint { is_whole, defects, .. } = self.checkpoint();
        let is_reported = (defects.iter()).any(|(at, defect)| {
            at == path && defect.code == code && defect.message.contains(phrase)
        });
        assert!(!is_whole && is_reported, "{defects:#?}");
    }
}

#[track_caller]
pub fn assert_includes(found: &[Tensor], expected: &[Tensor]) {
    assert!(!expected.is_empty());
    for tensor in expected {
        assert_eq!(found.iter().find(|it| it.0 == tensor.0), Some(tensor));
    }
}
