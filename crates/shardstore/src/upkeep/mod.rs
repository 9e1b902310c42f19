//! Looking after a whole store: `verify`, `protect`, `repair`, `gc` and `upgrade`.

mod coverage;
mod gc;
mod protect;
mod reach;
mod repair;
mod report;
mod rewrite;
mod scrub;
mod upgrade;
mod vanished;
mod verify;

pub(crate) use self::gc::gc;
pub use self::gc::{GcOptions, GcReport};
pub(crate) use self::protect::protect;
pub use self::protect::{ProtectOptions, ProtectReport};
pub use self::repair::RepairReport;
pub(crate) use self::repair::repair;
pub use self::report::{Damaged, NotStored, VerifyReport};
pub(crate) use self::upgrade::upgrade;
pub use self::upgrade::{AddedFeature, UpgradeReport};
pub use self::verify::Depth;
pub(crate) use self::verify::{verify, verify_against, verify_revision};
