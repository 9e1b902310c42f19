//! Sizes, counts, times and durations, as people read and write them.

use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use shardstore::units::{parse_duration, parse_size};
pub use shardstore_views::units::{count, figure, grouped, share, size};

pub fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}
