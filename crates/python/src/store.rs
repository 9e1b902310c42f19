//! The store's operations. Options arrive as dictionaries, and reports leave as JSON.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use shardstore::diff::{DiffOptions, Side};
use shardstore::{
    CheckoutOptions, CommitOptions, Depth, Globs, Id, LogOptions, Result, Settings, TagOptions,
    TensorData,
};

use crate::buffers::Buffer;
use crate::call;
use crate::draft::{Draft, DraftPart, Session};
use crate::fork::OwnProcess;
use crate::snapshot::Snapshot;

#[pyclass(frozen, module = "shardstore._native")]
pub struct Store(OwnProcess<shardstore::Store>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Commit {
    message: String,
    tags: Vec<String>,
    meta: BTreeMap<String, String>,
    base: Option<String>,
    exclude: Vec<String>,
    allow_broken: bool,
    standalone: bool,
}

impl Commit {
    fn into_options(self) -> Result<CommitOptions> {
        let mut options = CommitOptions::default();
        (options.message, options.tags, options.meta) = (self.message, self.tags, self.meta);
        (options.base, options.allow_broken) = (self.base, self.allow_broken);
        (options.exclude, options.standalone) = (Globs::new(self.exclude)?, self.standalone);
        Ok(options)
    }
}

#[derive(FromPyObject)]
enum Compared {
    Text(String),
    Path(PathBuf),
}

impl Compared {
    fn into_side(self, store: &shardstore::Store) -> Result<Side> {
        match self {
            Self::Text(text) => store.side(&text),
            Self::Path(path) => Ok(Side::Folder(path)),
        }
    }
}

impl Store {
    fn report<T: Serialize + Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(shardstore::Store) -> Result<T> + Send,
    ) -> PyResult<String> {
        to_json(&call::run(py, |call| work(self.0.with_observer(call)))?)
    }
}

pub fn to_json(report: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(report).map_err(|cause| PyValueError::new_err(cause.to_string()))
}

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python<'_>, location: Option<OsString>, threads: usize) -> PyResult<Self> {
        let mut settings = Settings::from_variables(std::env::vars_os());
        settings.threads = threads;
        let location = location.or(settings.default_store.take()).unwrap_or_default();
        let store = call::run(py, |_| shardstore::Store::open(location, &settings))?;
        Ok(Self(OwnProcess::new(store)))
    }

    fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    fn location(&self) -> &str {
        self.0.location()
    }

    fn commit(
        &self,
        py: Python<'_>,
        source: PathBuf,
        model: &str,
        options: Commit,
    ) -> PyResult<String> {
        self.report(py, |store| store.commit(source, model, &options.into_options()?))
    }

    fn commit_each(
        &self,
        py: Python<'_>,
        sources: Vec<PathBuf>,
        model: &str,
        options: Commit,
    ) -> PyResult<String> {
        self.report(py, |store| {
            store.commit_each(&sources, model, &options.into_options()?, |_, _| {})
        })
    }

    fn commit_tensors(
        &self,
        py: Python<'_>,
        tensors: Vec<(String, String, Vec<u64>, Buffer)>,
        files: Vec<(String, Buffer)>,
        model: &str,
        options: Commit,
    ) -> PyResult<String> {
        self.report(py, |store| {
            let tensors = tensors
                .iter()
                .map(|(name, dtype, shape, it)| TensorData::new(name, dtype, shape, it.bytes()))
                .collect::<Result<Vec<_>>>()?;
            let files = Vec::from_iter(files.iter().map(|(path, it)| (&**path, it.bytes())));
            store.commit_tensors(&tensors, &files, model, &options.into_options()?)
        })
    }

    fn draft(&self, py: Python<'_>, model: &str, options: Commit, bytes: u64) -> PyResult<Draft> {
        Session::begin(py, &self.0, |store| store.draft(model, &options.into_options()?, bytes))
            .map(Draft)
    }

    fn draft_part(
        &self,
        py: Python<'_>,
        model: &str,
        options: Commit,
        bytes: u64,
    ) -> PyResult<DraftPart> {
        Session::begin(py, &self.0, |it| it.draft_part(model, &options.into_options()?, bytes))
            .map(DraftPart)
    }

    fn checkout(
        &self,
        py: Python<'_>,
        revision: &str,
        folder: PathBuf,
        include: Vec<String>,
        exclude: Vec<String>,
        force: bool,
    ) -> PyResult<String> {
        self.report(py, |store| {
            let mut options = CheckoutOptions::default();
            (options.include, options.exclude) = (Globs::new(include)?, Globs::new(exclude)?);
            options.force = force;
            store.checkout(&store.resolve(revision)?, &folder, &options)
        })
    }

    fn models(&self, py: Python<'_>) -> PyResult<String> {
        self.report(py, |store| store.models())
    }

    fn log(
        &self,
        py: Python<'_>,
        model: &str,
        tensors: Vec<String>,
        limit: Option<usize>,
    ) -> PyResult<String> {
        self.report(py, |store| {
            let mut options = LogOptions::default();
            (options.tensors, options.limit) = (Globs::new(tensors)?, limit);
            store.log(model, &options)
        })
    }

    fn diff(
        &self,
        py: Python<'_>,
        old: Compared,
        new: Compared,
        values: bool,
        tensors: Vec<String>,
        expect_only: Vec<String>,
    ) -> PyResult<String> {
        self.report(py, |store| {
            let mut options = DiffOptions::default();
            (options.tensors, options.expect_only) =
                (Globs::new(tensors)?, Globs::new(expect_only)?);
            options.values = values;
            store.diff(&old.into_side(&store)?, &new.into_side(&store)?, &options)
        })
    }

    fn resolve(&self, py: Python<'_>, revision: &str) -> PyResult<String> {
        self.report(py, |store| Ok(store.resolve(revision)?.reference()))
    }

    fn tag(
        &self,
        py: Python<'_>,
        revision: &str,
        name: &str,
        force: bool,
        expect: Option<&str>,
    ) -> PyResult<String> {
        self.report(py, |store| {
            let id_of =
                |it: &str| it.parse::<Id>().or_else(|_| store.resolve(it).map(|it| it.id()));
            let mut options = TagOptions::default();
            (options.force, options.expect) = (force, expect.map(id_of).transpose()?);
            store.tag(&store.resolve(revision)?, name, &options)
        })
    }

    fn untag(&self, py: Python<'_>, model: &str, name: &str) -> PyResult<String> {
        self.report(py, |store| store.untag(model, name))
    }

    fn verify(&self, py: Python<'_>, revision: Option<&str>) -> PyResult<String> {
        self.report(py, |store| match revision {
            Some(revision) => store.verify_revision(&store.resolve(revision)?, Depth::Full),
            None => store.verify(Depth::Full),
        })
    }

    fn verify_against(&self, py: Python<'_>, revision: &str, folder: PathBuf) -> PyResult<String> {
        self.report(py, |store| store.verify_against(&store.resolve(revision)?, &folder))
    }

    fn open(&self, py: Python<'_>, revision: &str) -> PyResult<Snapshot> {
        call::run(py, |call| {
            let store = self.0.with_observer(call);
            store.snapshot(&store.resolve(revision)?).map(Snapshot::new)
        })
    }
}
