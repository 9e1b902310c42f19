//! An open revision, whose bytes go straight into the buffer that Python will own.

use std::io::{self, Write};

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use shardstore::{Observer, Tensor};

use crate::call::{self, Call};
use crate::fork::OwnProcess;

#[pyclass(frozen, module = "shardstore._native")]
pub struct Snapshot {
    snapshot: OwnProcess<shardstore::Snapshot>,
    tensors: Vec<Tensor>,
}

impl Snapshot {
    pub fn new(snapshot: shardstore::Snapshot) -> shardstore::Result<Self> {
        Ok(Self { tensors: snapshot.tensors()?, snapshot: OwnProcess::new(snapshot) })
    }

    fn tensor(&self, number: usize) -> PyResult<&Tensor> {
        self.tensors.get(number).ok_or_else(|| PyIndexError::new_err(number))
    }
}

#[pymethods]
impl Snapshot {
    fn is_inherited(&self) -> bool {
        self.snapshot.is_inherited()
    }

    fn revision(&self) -> (&str, String) {
        let revision = self.snapshot.revision();
        (revision.model(), revision.id().to_string())
    }

    fn files(&self) -> Vec<&str> {
        self.snapshot.revision().files().iter().map(|file| &*file.path).collect()
    }

    /// Each weight set's name, and whether it is training state.
    fn weight_sets(&self) -> Vec<(&str, bool)> {
        let sets = self.tensors.chunk_by(|a, b| a.set == b.set);
        sets.map(|set| (&*set[0].set, set[0].training_state)).collect()
    }

    /// The names in a weight set, those of tied tensors too, each with its tensor's number.
    fn names(&self, set: &str) -> Vec<(&str, usize)> {
        let tensors = self.tensors.iter().enumerate().filter(|(_, tensor)| tensor.set == set);
        let names = tensors.flat_map(|(number, tensor)| {
            [&tensor.name].into_iter().chain(&tensor.aliases).map(move |name| (&**name, number))
        });
        names.collect()
    }

    fn layout(&self, number: usize) -> PyResult<(&str, Vec<u64>, u64)> {
        self.tensor(number).map(|tensor| (&*tensor.dtype, tensor.shape.clone(), tensor.bytes))
    }

    fn read_tensor<'py>(
        &self,
        py: Python<'py>,
        number: usize,
        start: u64,
        end: u64,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let tensor = self.tensor(number)?;
        let len = end.min(tensor.bytes).saturating_sub(start);
        filled(py, len, |out| self.snapshot.read_tensor(tensor, start..end, out))
    }

    fn read_file<'py>(&self, py: Python<'py>, path: &str) -> PyResult<Bound<'py, PyByteArray>> {
        let file = self.snapshot.revision().file(path).map_err(|it| call::exception(py, &it))?;
        filled(py, file.size, |out| self.snapshot.read_file(path, .., out))
    }
}

fn filled<'py>(
    py: Python<'py>,
    len: u64,
    read: impl FnOnce(&mut dyn Write) -> shardstore::Result<()> + Send,
) -> PyResult<Bound<'py, PyByteArray>> {
    PyByteArray::new_with(py, isize::try_from(len)?.unsigned_abs(), |rest| {
        call::run(py, |call| read(&mut Cancellable { rest, call: &call }))
    })
}

/// A snapshot keeps the observer that it was opened with, so a read is stopped from its sink.
struct Cancellable<'a> {
    rest: &'a mut [u8],
    call: &'a Call,
}

impl Write for Cancellable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.call.is_cancelled() {
            true => Err(io::Error::other("interrupted")),
            false => self.rest.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
