//! The options and tensors of a call, as Python gives them.

use std::collections::BTreeMap;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardstore::{
    CommitOptions, ForgetOptions, Globs, Result, Retention, Spacing, TensorData, units,
};

use crate::buffers::Buffer;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Commit {
    message: String,
    tags: Vec<String>,
    meta: BTreeMap<String, String>,
    base: Option<String>,
    exclude: Vec<String>,
    allow_broken: bool,
    standalone: bool,
}

impl Commit {
    pub fn into_options(self) -> Result<CommitOptions> {
        let mut options = CommitOptions::default();
        (options.message, options.tags, options.meta) = (self.message, self.tags, self.meta);
        (options.base, options.allow_broken) = (self.base, self.allow_broken);
        (options.exclude, options.standalone) = (Globs::new(self.exclude)?, self.standalone);
        Ok(options)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Forget {
    keep_last: Option<usize>,
    keep_within: Option<Duration>,
    keep_every_step: Option<u64>,
    keep_every_period: Option<Duration>,
    files: Vec<String>,
    training_state: bool,
    dry_run: bool,
}

impl Forget {
    pub fn into_options(self) -> Result<(Retention, ForgetOptions)> {
        let (mut retention, mut options) = (Retention::default(), ForgetOptions::default());
        (retention.keep_last, retention.keep_within) = (self.keep_last, self.keep_within);
        retention.keep_every = self
            .keep_every_step
            .map(Spacing::Steps)
            .or(self.keep_every_period.map(Spacing::Period));
        (options.files, options.dry_run) = (Globs::new(self.files)?, self.dry_run);
        options.training_state = self.training_state;
        Ok((retention, options))
    }
}

/// What a commit from memory stores.
#[derive(FromPyObject)]
pub struct Contents(Vec<(String, String, Vec<u64>, Buffer)>, Vec<(String, Buffer)>);

impl Contents {
    pub fn tensors(&self) -> Result<Vec<TensorData<'_>>> {
        let tensors = self.0.iter();
        tensors
            .map(|(name, dtype, shape, it)| TensorData::new(name, dtype, shape, it.bytes()))
            .collect()
    }

    pub fn files(&self) -> Vec<(&str, &[u8])> {
        self.1.iter().map(|(path, it)| (&**path, it.bytes())).collect()
    }
}

#[pyfunction]
pub fn parse_size(text: &str) -> PyResult<u64> {
    units::parse_size(text).map_err(PyValueError::new_err)
}

#[pyfunction]
pub fn parse_duration(text: &str) -> PyResult<Duration> {
    units::parse_duration(text).map_err(PyValueError::new_err)
}
