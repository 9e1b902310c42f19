//! What a lease's key says of its holder.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;

use super::{FOLDER, Mode, holder};
use crate::id::unique_name;

pub(super) const DEFAULT_TERM: Duration = Duration::from_secs(60);
const RENEWAL: &str = "renewed.";

/// The leases that this process holds. Any other lease with this process id is a leftover.
static HELD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A lease's key, which says all that others need in order to judge it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct LeaseName {
    pub key: String,
    pub mode: Mode,
    pub term: Duration,
    pub id: String,
    process_table: String,
    pid: u32,
}

impl LeaseName {
    const MODES: [(Mode, &str); 3] = [
        (Mode::Shared, "shared"),
        (Mode::Collecting, "collecting"),
        (Mode::Exclusive, "exclusive"),
    ];

    /// The name of a lease that this process holds until it calls [`Self::give_up`].
    pub fn new(mode: Mode, term: Duration) -> Self {
        let (id, process_table, pid) = (unique_name(), holder::table_name(), std::process::id());
        let word = Self::MODES.iter().find(|it| it.0 == mode).map_or("", |it| it.1);
        let key = format!("{FOLDER}/store.{word}.{id}-{}-{process_table}-{pid}", term.as_millis());
        HELD.lock().insert(id.clone());
        Self { key, mode, term, id, process_table, pid }
    }

    pub fn give_up(&self) {
        HELD.lock().remove(&self.id);
    }

    pub fn parse(key: &str) -> Option<Self> {
        let (word, rest) = key.strip_prefix(&format!("{FOLDER}/store."))?.split_once('.')?;
        let mode = Self::MODES.iter().find(|it| it.1 == word)?.0;
        let mut parts = rest.split('-');
        let id = parts.next().filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))?.into();
        // An earlier version that raced with an upgrade may have left a lock whose name ends here.
        let term = parts.next().and_then(|it| it.parse().ok()).map(Duration::from_millis);
        let process_table = parts.next().unwrap_or_default().into();
        let pid = parts.next().and_then(|it| it.parse().ok()).unwrap_or(0);
        Some(Self {
            key: key.into(),
            mode,
            term: term.unwrap_or(DEFAULT_TERM),
            id,
            process_table,
            pid,
        })
    }

    /// Whether this machine can see that the holder is gone.
    pub fn has_ended(&self) -> bool {
        self.process_table == holder::table_name()
            && match self.pid == std::process::id() {
                true => !HELD.lock().contains(&self.id),
                false => holder::has_ended(self.pid),
            }
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let modes = [self.mode, other.mode];
        self.id != other.id && (modes.contains(&Mode::Exclusive) || modes == [Mode::Collecting; 2])
    }

    /// When two leases conflict, the one that comes first stays in place while it waits, which
    /// keeps newcomers out. `gc` comes before an exclusive lease, which would otherwise block
    /// writers for the whole of a long `gc`.
    pub fn comes_before(&self, other: &Self) -> bool {
        let rank = |it: &Self| (it.mode != Mode::Collecting, it.mode != Mode::Exclusive);
        (rank(self), &self.id) < (rank(other), &other.id)
    }

    /// The object that the holder rewrites to show that it is alive. The lease itself is written
    /// only once, since a folder's listing may miss a file that is being replaced.
    pub fn renewal_key(&self) -> String {
        format!("{FOLDER}/{RENEWAL}{}", self.id)
    }
}

pub(super) fn is_renewal(key: &str) -> bool {
    key.rsplit('/').next().is_some_and(|name| name.starts_with(RENEWAL))
}
