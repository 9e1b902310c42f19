//! What several fuzz targets share.

#[cfg(feature = "formats")]
pub mod layout;
