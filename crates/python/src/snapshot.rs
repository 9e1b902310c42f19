//! An open revision, whose bytes go straight into the buffer that Python will own.

use std::io::{self, Write};

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use shardstore::{BoxRead, Observer, TensorHandle};

use crate::buffers::{Buffer, fill_in_turns};
use crate::call::{self, Call};
use crate::fork::OwnProcess;

/// Where a tensor lies. It serves any snapshot of its revision.
#[pyclass(frozen, module = "shardstore._native")]
pub struct Tensor(TensorHandle);

#[pymethods]
impl Tensor {
    /// Its own name, and then those of the tensors that are tied to it.
    #[getter]
    fn names(&self) -> Vec<&str> {
        [self.0.name()].into_iter().chain(self.0.aliases().iter().map(|it| &**it)).collect()
    }

    #[getter]
    fn weight_set(&self) -> &str {
        self.0.set()
    }

    #[getter]
    fn training_state(&self) -> bool {
        self.0.training_state()
    }

    #[getter]
    fn dtype(&self) -> &str {
        self.0.dtype()
    }

    #[getter]
    fn shape(&self) -> Vec<u64> {
        self.0.shape().to_vec()
    }

    #[getter]
    fn size(&self) -> u64 {
        self.0.bytes()
    }

    #[getter]
    fn file(&self) -> &str {
        self.0.file()
    }

    #[getter]
    fn offset(&self) -> u64 {
        self.0.offset()
    }
}

#[pyclass(frozen, module = "shardstore._native")]
pub struct Snapshot {
    snapshot: OwnProcess<shardstore::Snapshot>,
}

impl Snapshot {
    pub fn new(snapshot: shardstore::Snapshot) -> Self {
        Self { snapshot: OwnProcess::new(snapshot) }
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

    /// Each weight set's name, with its files.
    fn weight_sets(&self, py: Python<'_>) -> PyResult<Vec<(String, Vec<String>)>> {
        let sets = call::run(py, |_| self.snapshot.weight_sets())?;
        Ok(sets.into_iter().map(|set| (set.name, set.files)).collect())
    }

    /// Each place where weights may lie that no tensor accounts for, with the reason.
    fn unread(&self, py: Python<'_>) -> PyResult<Vec<(String, String)>> {
        let places = call::run(py, |_| self.snapshot.unread())?.into_iter();
        Ok(places.filter(|it| !it.alternative).map(|it| (it.path, it.reason)).collect())
    }

    fn tensors(&self, py: Python<'_>) -> PyResult<Vec<Tensor>> {
        Ok(call::run(py, |_| self.snapshot.handles())?.into_iter().map(Tensor).collect())
    }

    fn tensors_in_file(&self, py: Python<'_>, path: &str) -> PyResult<Vec<Tensor>> {
        let handles = call::run(py, |_| self.snapshot.handles_in_file(path))?;
        Ok(handles.into_iter().map(Tensor).collect())
    }

    fn read_tensor<'py>(
        &self,
        py: Python<'py>,
        tensor: &Tensor,
        start: u64,
        end: u64,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let len = end.min(tensor.0.bytes()).saturating_sub(start);
        filled(py, len, |out| self.snapshot.read_handle(&tensor.0, start..end, out))
    }

    /// Each box is a tensor, a corner and sizes, and goes to the memory at its position.
    fn read_boxes(
        &self,
        py: Python<'_>,
        boxes: Vec<(Py<Tensor>, Vec<u64>, Vec<u64>)>,
        mut memory: Vec<Buffer>,
    ) -> PyResult<()> {
        fill_in_turns(&mut memory, |turn| {
            let reads = turn.into_iter().map(|(position, out)| {
                let (tensor, corner, sizes) = &boxes[position];
                BoxRead::new(&tensor.get().0, corner, sizes, out)
            });
            call::run(py, |_| self.snapshot.read_boxes(reads.collect::<Result<_, _>>()?))
        })
    }

    #[pyo3(signature = (path, start = 0, end = u64::MAX))]
    fn read_file<'py>(
        &self,
        py: Python<'py>,
        path: &str,
        start: u64,
        end: u64,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let file = self.snapshot.revision().file(path).map_err(|it| call::exception(py, &it))?;
        let len = end.min(file.size).saturating_sub(start);
        filled(py, len, |out| self.snapshot.read_file(path, start..end, out))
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

/// A sink that fails when the call is cancelled. A snapshot keeps the observer that it was opened
/// with, so this is how a later read is stopped.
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
