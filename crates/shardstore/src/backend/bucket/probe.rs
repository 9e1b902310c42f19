//! Finds out whether a server honours create-if-absent. Some accept the header and overwrite
//! anyway.

use std::fs;
use std::path::PathBuf;

use object_store::{PutMode, PutPayload};

use super::failure::Kind;
use super::{Bucket, SILENCE, within};
use crate::backend::PROBE;
use crate::{Error, Id, Result};

/// The first write may succeed because the object is absent. So may the second, if an earlier
/// version's `gc` deleted it in between.
const MOST_WRITES: usize = 3;

impl Bucket {
    /// Fails if the server does not honour create-if-absent. A server that passes is not probed
    /// again from this machine.
    pub(super) fn check_conditional_writes(&self) -> Result<()> {
        let mut has_passed = self.has_passed_probe.lock();
        if *has_passed {
            return Ok(());
        }
        let record = self.record_of_probe();
        if !record.as_ref().is_some_and(|record| record.exists()) {
            self.probe()?;
            // Without the record, the probe only runs again.
            let _ =
                record.map(|it| it.parent().map(fs::create_dir_all).map(|_| fs::write(&it, "")));
        }
        *has_passed = true;
        Ok(())
    }

    fn probe(&self) -> Result<()> {
        let path = self.path(PROBE)?;
        for _ in 0..MOST_WRITES {
            let refusal = self.run("writing", async |objects| {
                let put = objects.put_opts(&path, PutPayload::new(), PutMode::Create.into());
                match within(SILENCE, put).await {
                    Err(it) if matches!(it.kind, Kind::Conflict | Kind::Unsupported) => {
                        Ok(Some(it.kind))
                    }
                    outcome => outcome.map(|_| None),
                }
            })?;
            match refusal.ok_or_else(|| self.failed("nothing can be stored there".into()))? {
                Some(Kind::Conflict) => return Ok(()),
                Some(_) => break,
                None => {}
            }
        }
        Err(Error::NoConditionalWrites { location: self.location.clone() })
    }

    fn record_of_probe(&self) -> Option<PathBuf> {
        let endpoint = self.client.endpoint.as_deref().unwrap_or_default();
        let name = Id::of(format!("{endpoint} {}", self.location).as_bytes()).to_string();
        Some(self.cache_dir.as_ref()?.join("probes").join(&name[..32]))
    }
}
