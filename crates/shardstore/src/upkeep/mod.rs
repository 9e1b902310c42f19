//! Looking after a whole store: `verify`, `repair` and `gc`.

mod gc;
mod ledger;
mod reach;
mod repair;
mod scrub;
mod verify;

pub use self::gc::{GcOptions, GcReport};
pub use self::repair::RepairReport;
pub use self::verify::{Damaged, Depth, NotStored, VerifyReport};
