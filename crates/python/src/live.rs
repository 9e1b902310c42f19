//! Followers and publishers. Their threads rest between calls, and each call can be interrupted.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use shardstore::{FollowOptions, LiveTensor, Result};

use crate::buffers::{Buffer, lend_together};
use crate::call::{Relay, locked};
use crate::fork::OwnProcess;
use crate::options::{Commit, Contents};
use crate::store::to_json;

/// A followed tensor's description. Its memory is passed separately.
#[derive(FromPyObject)]
pub struct Live {
    name: String,
    aliases: Vec<String>,
    dtype: String,
    shape: Vec<u64>,
    ranges: Vec<(u64, u64)>,
}

fn with_tensors<R: Send>(
    py: Python<'_>,
    relay: &Relay,
    (tensors, mut memory): (&[Live], Vec<Buffer>),
    work: impl FnOnce(&mut [LiveTensor]) -> Result<R> + Send,
) -> PyResult<R> {
    let slice_of = |it: &Live| it.ranges.iter().map(|&(start, end)| start..end).collect();
    let slices: Vec<Vec<Range<u64>>> = tensors.iter().map(slice_of).collect();
    lend_together(&mut memory, |memory| {
        relay.run(py, || {
            let live = tensors.iter().zip(&slices).zip(memory).map(|((it, slice), bytes)| {
                let tensor = LiveTensor::new(&it.name, &it.dtype, &it.shape, bytes)?;
                Ok(tensor.as_slice(slice).with_aliases(&it.aliases))
            });
            work(&mut live.collect::<Result<Vec<_>>>()?)
        })
    })
}

/// The Python side makes one call at a time, so nobody waits for these locks under the GIL.
#[pyclass(frozen, module = "shardstore._native")]
pub struct Follower {
    follower: OwnProcess<Mutex<shardstore::Follower>>,
    store: OwnProcess<shardstore::Store>,
    /// The tensors that were changed but not yet reported to Python. Ctrl-C may arrive just as an
    /// update ends.
    unreported: Mutex<BTreeSet<String>>,
    relay: Arc<Relay>,
}

impl Follower {
    pub fn begin(
        py: Python<'_>,
        store: &shardstore::Store,
        selector: &str,
        tensors: (&[Live], Vec<Buffer>),
        options: &FollowOptions,
    ) -> PyResult<Self> {
        let relay = Arc::new(Relay::default());
        let store = store.with_observer(relay.clone());
        let follower = with_tensors(py, &relay, tensors, |it| store.follow(selector, it, options))?;
        let follower = OwnProcess::new(Mutex::new(follower));
        Ok(Self { follower, store: OwnProcess::new(store), unreported: Mutex::default(), relay })
    }
}

#[pymethods]
impl Follower {
    fn is_inherited(&self) -> bool {
        self.follower.is_inherited()
    }

    fn revision(&self) -> Option<String> {
        locked(&self.follower).revision().map(|id| id.to_string())
    }

    /// Whether a call that raised has written to the tensors.
    fn has_written(&self) -> bool {
        locked(&self.follower).is_mixed() || !locked(&self.unreported).is_empty()
    }

    fn update(
        &self,
        py: Python<'_>,
        tensors: Vec<Live>,
        memory: Vec<Buffer>,
        revision: Option<&str>,
    ) -> PyResult<String> {
        let mut report = with_tensors(py, &self.relay, (&tensors, memory), |tensors| {
            let mut follower = locked(&self.follower);
            let mut report = match revision {
                Some(revision) => follower.update_to(&self.store.resolve(revision)?, tensors)?,
                None => follower.update(tensors)?,
            };
            locked(&self.unreported).extend(report.changed.drain(..));
            Ok(report)
        })?;
        report.changed.extend(std::mem::take(&mut *locked(&self.unreported)));
        to_json(&report)
    }
}

#[pyclass(frozen, module = "shardstore._native")]
pub struct Publisher {
    publisher: OwnProcess<Mutex<shardstore::Publisher>>,
    relay: Arc<Relay>,
}

impl Publisher {
    pub fn begin(
        py: Python<'_>,
        store: &shardstore::Store,
        model: &str,
        tag: Option<&str>,
    ) -> PyResult<Self> {
        let relay = Arc::new(Relay::default());
        let publisher =
            relay.run(py, || store.with_observer(relay.clone()).publisher(model, tag))?;
        Ok(Self { publisher: OwnProcess::new(Mutex::new(publisher)), relay })
    }
}

#[pymethods]
impl Publisher {
    fn is_inherited(&self) -> bool {
        self.publisher.is_inherited()
    }

    /// The report, and the memory that the publisher then takes.
    fn publish(
        &self,
        py: Python<'_>,
        contents: Contents,
        options: Commit,
    ) -> PyResult<(String, u64)> {
        let (report, memory) = self.relay.run(py, || {
            let (mut publisher, options) = (locked(&self.publisher), options.into_options()?);
            let report = publisher.publish(&contents.tensors()?, &contents.files(), &options)?;
            Ok((report, publisher.memory_bytes()))
        })?;
        Ok((to_json(&report)?, memory))
    }
}
