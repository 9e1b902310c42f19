//! `import` and `serve`.
