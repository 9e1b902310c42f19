//! The store's operations. Options arrive as dictionaries, and reports leave as JSON.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use shardstore::diff::{DiffOptions, Side};
use shardstore::export::ExportOptions;
use shardstore::{
    CheckOptions, CheckoutOptions, CopyOptions, Depth, FollowOptions, GcOptions, Globs, Id,
    LogOptions, Result, Settings, TagOptions, WaitOptions,
};

use crate::buffers::Buffer;
use crate::call;
use crate::draft::{Draft, DraftPart, Session};
use crate::fork::OwnProcess;
use crate::live::{Follower, Live, Publisher};
use crate::options::{Commit, Contents, Forget};
use crate::snapshot::Snapshot;

#[pyclass(frozen, module = "shardstore._native")]
pub struct Store(OwnProcess<shardstore::Store>);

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

/// The id that `revision` is or selects.
fn expected(store: &shardstore::Store, revision: Option<&str>) -> Result<Option<Id>> {
    let id_of = |it: &str| it.parse().or_else(|_| store.resolve(it).map(|it| it.id()));
    revision.map(id_of).transpose()
}

pub fn to_json(report: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(report).map_err(|cause| PyValueError::new_err(cause.to_string()))
}

#[pyfunction]
pub fn check(
    py: Python<'_>,
    path: PathBuf,
    deep: bool,
    strict: bool,
    threads: usize,
) -> PyResult<String> {
    let (mut options, mut settings) = (CheckOptions::default(), Settings::default());
    (options.deep, options.strict, settings.threads) = (deep, strict, threads);
    to_json(&call::run(py, |call| shardstore::check(path, &options, &settings, &*call))?)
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
        contents: Contents,
        model: &str,
        options: Commit,
    ) -> PyResult<String> {
        self.report(py, |store| {
            let options = options.into_options()?;
            store.commit_tensors(&contents.tensors()?, &contents.files(), model, &options)
        })
    }

    fn publisher(&self, py: Python<'_>, model: &str, tag: Option<&str>) -> PyResult<Publisher> {
        Publisher::begin(py, &self.0, model, tag)
    }

    fn follow(
        &self,
        py: Python<'_>,
        revision: &str,
        tensors: Vec<Live>,
        memory: Vec<Buffer>,
        weight_set: Option<String>,
        staging_bytes: Option<u64>,
    ) -> PyResult<Follower> {
        let mut options = FollowOptions::default();
        (options.weight_set, options.staging_bytes) = (weight_set, staging_bytes);
        Follower::begin(py, &self.0, revision, (&tensors, memory), &options)
    }

    fn wait(
        &self,
        py: Python<'_>,
        revision: &str,
        held: Option<&str>,
        timeout: Option<Duration>,
        interval: Duration,
    ) -> PyResult<String> {
        self.report(py, |store| {
            let mut options = WaitOptions::default();
            (options.timeout, options.interval) = (timeout, interval);
            let moved = store.wait(revision, held.map(str::parse).transpose()?, &options)?;
            Ok(moved.map(|it| it.reference()))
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

    fn export(
        &self,
        py: Python<'_>,
        revision: &str,
        folder: PathBuf,
        max_shard_size: u64,
        tensors: Vec<String>,
        allow_broken: bool,
    ) -> PyResult<String> {
        self.report(py, |store| {
            let mut options = ExportOptions::default();
            (options.max_shard_size, options.allow_broken) = (max_shard_size, allow_broken);
            options.tensors = Globs::new(tensors)?;
            store.export(&store.resolve(revision)?, &folder, &options)
        })
    }

    fn copy_to(&self, py: Python<'_>, other: &Self, revision: &str, all: bool) -> PyResult<String> {
        let mut options = CopyOptions::default();
        options.all = all;
        to_json(&call::run(py, |call| {
            let other = other.0.with_observer(call.clone());
            self.0.with_observer(call).copy_to(&other, revision, &options)
        })?)
    }

    fn forget(&self, py: Python<'_>, revisions: Vec<String>, options: Forget) -> PyResult<String> {
        self.report(py, |store| store.forget(&revisions, &options.into_options()?.1))
    }

    fn retain(&self, py: Python<'_>, model: &str, options: Forget) -> PyResult<String> {
        self.report(py, |store| {
            let (retention, options) = options.into_options()?;
            store.retain(model, &retention, &options)
        })
    }

    fn unforget(&self, py: Python<'_>, revision: &str, dry_run: bool) -> PyResult<String> {
        self.report(py, |store| store.unforget(revision, dry_run))
    }

    fn gc(
        &self,
        py: Python<'_>,
        dry_run: bool,
        thorough: bool,
        max_time: Option<Duration>,
    ) -> PyResult<String> {
        let mut options = GcOptions::default();
        (options.dry_run, options.thorough, options.max_time) = (dry_run, thorough, max_time);
        self.report(py, |store| store.gc(&options))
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
            let mut options = TagOptions::default();
            (options.force, options.expect) = (force, expected(&store, expect)?);
            store.tag(&store.resolve(revision)?, name, &options)
        })
    }

    fn undo_tag(
        &self,
        py: Python<'_>,
        model: &str,
        name: &str,
        expect: Option<&str>,
    ) -> PyResult<String> {
        self.report(py, |store| store.undo_tag(model, name, expected(&store, expect)?))
    }

    fn tag_log(
        &self,
        py: Python<'_>,
        model: &str,
        name: &str,
        limit: Option<usize>,
    ) -> PyResult<String> {
        self.report(py, |store| store.tag_log(model, name, limit))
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
