//! What several fuzz targets share.

#[cfg(feature = "formats")]
pub mod checkpoints;
#[cfg(feature = "formats")]
pub mod layout;
