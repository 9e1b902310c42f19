//! A revision that ranks write together: the coordinator's draft, and each rank's part of it.

use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use shardstore::{FilePart, Result};

use crate::buffers::Buffer;
use crate::call::{Relay, locked};
use crate::fork::{OwnProcess, Running};
use crate::store::to_json;

/// A tensor's name, dtype and shape, and the corner and sizes of a box in it.
type PieceOf = (String, String, Vec<u64>, Vec<u64>, Vec<u64>);

#[pyclass(frozen, module = "shardstore._native")]
pub struct Draft(pub Session<shardstore::Draft>);

#[pymethods]
impl Draft {
    fn finish(
        &self,
        py: Python<'_>,
        receipts: Vec<PyBackedBytes>,
        files: Vec<(String, Buffer)>,
    ) -> PyResult<String> {
        let report = self.0.end(py, |mut draft| {
            draft.add_parts(&receipts)?;
            files.iter().try_for_each(|(path, bytes)| draft.add_bytes(path, &[bytes.bytes()]))?;
            draft.finish()
        })?;
        to_json(&report)
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

#[pyclass(frozen, module = "shardstore._native")]
pub struct DraftPart(pub Session<shardstore::DraftPart>);

#[pymethods]
impl DraftPart {
    fn add_file(
        &self,
        py: Python<'_>,
        path: &str,
        parts: Vec<(Buffer, Option<PieceOf>)>,
    ) -> PyResult<()> {
        let parts = Vec::from_iter(parts.iter().map(|(bytes, piece)| match piece {
            Some((name, dtype, shape, corner, sizes)) => {
                FilePart::new(bytes.bytes()).of_tensor(name, dtype, shape, corner, sizes)
            }
            None => FilePart::new(bytes.bytes()),
        }));
        self.0.step(py, |part| part.add_file(path, &parts))
    }

    fn finish(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.0.end(py, |part| part.finish())
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

/// Work that spans several calls. Its threads run between them too, so to `fork` it is one call.
pub struct Session<T> {
    open: OwnProcess<Mutex<Option<(T, Running)>>>,
    relay: Arc<Relay>,
}

impl<T: Send> Session<T> {
    pub fn begin(
        py: Python<'_>,
        store: &shardstore::Store,
        begin: impl FnOnce(shardstore::Store) -> Result<T> + Send,
    ) -> PyResult<Self> {
        let (running, relay) = (Running::begin(py)?, Arc::new(Relay::default()));
        let value = relay.run(py, || begin(store.with_observer(relay.clone())))?;
        Ok(Self { open: OwnProcess::new(Mutex::new(Some((value, running)))), relay })
    }

    fn step(&self, py: Python<'_>, work: impl FnOnce(&mut T) -> Result<()> + Send) -> PyResult<()> {
        let work = || locked(&self.open).as_mut().map(|(value, _)| work(value)).transpose();
        self.relay.run(py, work)?.ok_or_else(ended)
    }

    fn end<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(T) -> Result<R> + Send,
    ) -> PyResult<R> {
        let work = || locked(&self.open).take().map(|(value, _)| work(value)).transpose();
        self.relay.run(py, work)?.ok_or_else(ended)
    }

    fn close(&self, py: Python<'_>) {
        if !self.open.is_inherited() {
            py.detach(|| drop(locked(&self.open).take()));
        }
    }
}

fn ended() -> PyErr {
    PyValueError::new_err("this save has ended")
}
