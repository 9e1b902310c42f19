//! Uses every public item of one release. `scripts/record-release` wrote this.
#![allow(warnings, clippy::all)]

mod shardstore_CheckOptions {
    fn _fields(it: &shardstore::CheckOptions) {
        if let shardstore::CheckOptions { deep: f0, strict: f1, .. } = it {
            let _: bool = *f0;
            let _: bool = *f1;
        }
    }
    fn _traits()
    where
        shardstore::CheckOptions: std::clone::Clone,
        shardstore::CheckOptions: std::cmp::Eq,
        shardstore::CheckOptions: std::cmp::PartialEq,
        shardstore::CheckOptions: std::default::Default,
        shardstore::CheckOptions: std::fmt::Debug,
        shardstore::CheckOptions: std::marker::Copy,
        shardstore::CheckOptions: std::marker::Send,
        shardstore::CheckOptions: std::marker::Sync,
        shardstore::CheckOptions: std::marker::Unpin,
        shardstore::CheckOptions: std::panic::RefUnwindSafe,
        shardstore::CheckOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_CheckReport {
    fn _fields(it: &shardstore::CheckReport) {
        if let shardstore::CheckReport {
            ok: f0,
            shards: f1,
            tensors: f2,
            weight_sets: f3,
            findings: f4,
            contents_read: f5,
            ..
        } = it
        {
            let _: bool = *f0;
            let _: usize = *f1;
            let _: usize = *f2;
            let _: std::vec::Vec<shardstore::CheckedSet> = *f3;
            let _: std::vec::Vec<shardstore::Finding> = *f4;
            let _: bool = *f5;
        }
    }
    fn _traits()
    where
        shardstore::CheckReport: serde::Serialize,
        shardstore::CheckReport: std::clone::Clone,
        shardstore::CheckReport: std::cmp::Eq,
        shardstore::CheckReport: std::cmp::PartialEq,
        shardstore::CheckReport: std::fmt::Debug,
        shardstore::CheckReport: std::marker::Send,
        shardstore::CheckReport: std::marker::Sync,
        shardstore::CheckReport: std::marker::Unpin,
        shardstore::CheckReport: std::panic::RefUnwindSafe,
        shardstore::CheckReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_CheckedSet {
    fn _fields(it: &shardstore::CheckedSet) {
        if let shardstore::CheckedSet {
            name: f0,
            files: f1,
            shard_index: f2,
            training_state: f3,
            tensors: f4,
            bytes: f5,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
            let _: std::option::Option<std::string::String> = *f2;
            let _: bool = *f3;
            let _: usize = *f4;
            let _: u64 = *f5;
        }
    }
    fn _traits()
    where
        for<'de> shardstore::CheckedSet: serde::Deserialize<'de>,
        shardstore::CheckedSet: serde::Serialize,
        shardstore::CheckedSet: std::clone::Clone,
        shardstore::CheckedSet: std::cmp::Eq,
        shardstore::CheckedSet: std::cmp::PartialEq,
        shardstore::CheckedSet: std::fmt::Debug,
        shardstore::CheckedSet: std::marker::Send,
        shardstore::CheckedSet: std::marker::Sync,
        shardstore::CheckedSet: std::marker::Unpin,
        shardstore::CheckedSet: std::panic::RefUnwindSafe,
        shardstore::CheckedSet: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_CheckoutOptions {
    fn _fields(it: &shardstore::CheckoutOptions) {
        if let shardstore::CheckoutOptions {
            include: f0,
            exclude: f1,
            force: f2,
            skip_damaged: f3,
            ..
        } = it
        {
            let _: shardstore::Globs = *f0;
            let _: shardstore::Globs = *f1;
            let _: bool = *f2;
            let _: bool = *f3;
        }
    }
    fn _traits()
    where
        shardstore::CheckoutOptions: std::clone::Clone,
        shardstore::CheckoutOptions: std::default::Default,
        shardstore::CheckoutOptions: std::fmt::Debug,
        shardstore::CheckoutOptions: std::marker::Send,
        shardstore::CheckoutOptions: std::marker::Sync,
        shardstore::CheckoutOptions: std::marker::Unpin,
        shardstore::CheckoutOptions: std::panic::RefUnwindSafe,
        shardstore::CheckoutOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_CheckoutReport {
    fn _fields(it: &shardstore::CheckoutReport) {
        if let shardstore::CheckoutReport {
            model: f0,
            revision: f1,
            changed: f2,
            files: f3,
            bytes: f4,
            written_files: f5,
            written_bytes: f6,
            removed: f7,
            damaged: f8,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: bool = *f2;
            let _: usize = *f3;
            let _: u64 = *f4;
            let _: usize = *f5;
            let _: u64 = *f6;
            let _: std::vec::Vec<std::string::String> = *f7;
            let _: std::vec::Vec<std::string::String> = *f8;
        }
    }
    fn _traits()
    where
        shardstore::CheckoutReport: serde::Serialize,
        shardstore::CheckoutReport: std::clone::Clone,
        shardstore::CheckoutReport: std::fmt::Debug,
        shardstore::CheckoutReport: std::marker::Send,
        shardstore::CheckoutReport: std::marker::Sync,
        shardstore::CheckoutReport: std::marker::Unpin,
        shardstore::CheckoutReport: std::panic::RefUnwindSafe,
        shardstore::CheckoutReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_CommitOptions {
    fn _fields(it: &shardstore::CommitOptions) {
        if let shardstore::CommitOptions {
            message: f0,
            tags: f1,
            meta: f2,
            base: f3,
            exclude: f4,
            allow_broken: f5,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
            let _: std::collections::BTreeMap<std::string::String, std::string::String> = *f2;
            let _: std::option::Option<std::string::String> = *f3;
            let _: shardstore::Globs = *f4;
            let _: bool = *f5;
        }
    }
    fn _traits()
    where
        shardstore::CommitOptions: std::clone::Clone,
        shardstore::CommitOptions: std::default::Default,
        shardstore::CommitOptions: std::fmt::Debug,
        shardstore::CommitOptions: std::marker::Send,
        shardstore::CommitOptions: std::marker::Sync,
        shardstore::CommitOptions: std::marker::Unpin,
        shardstore::CommitOptions: std::panic::RefUnwindSafe,
        shardstore::CommitOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_CommitReport {
    fn _fields(it: &shardstore::CommitReport) {
        if let shardstore::CommitReport {
            model: f0,
            revision: f1,
            created: f2,
            files: f3,
            bytes: f4,
            stored_bytes: f5,
            new_bytes: f6,
            delta_bytes: f7,
            reused_bytes: f8,
            new_tensors: f9,
            reused_tensors: f10,
            base: f11,
            tags: f12,
            left_out: f13,
            findings: f14,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: bool = *f2;
            let _: usize = *f3;
            let _: u64 = *f4;
            let _: u64 = *f5;
            let _: u64 = *f6;
            let _: u64 = *f7;
            let _: u64 = *f8;
            let _: u64 = *f9;
            let _: u64 = *f10;
            let _: std::option::Option<shardstore::RevisionRef> = *f11;
            let _: std::vec::Vec<std::string::String> = *f12;
            let _: std::vec::Vec<std::string::String> = *f13;
            let _: std::vec::Vec<shardstore::Finding> = *f14;
        }
    }
    fn _traits()
    where
        shardstore::CommitReport: serde::Serialize,
        shardstore::CommitReport: std::clone::Clone,
        shardstore::CommitReport: std::fmt::Debug,
        shardstore::CommitReport: std::marker::Send,
        shardstore::CommitReport: std::marker::Sync,
        shardstore::CommitReport: std::marker::Unpin,
        shardstore::CommitReport: std::panic::RefUnwindSafe,
        shardstore::CommitReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_CopyOptions {
    fn _fields(it: &shardstore::CopyOptions) {
        if let shardstore::CopyOptions { all: f0, .. } = it {
            let _: bool = *f0;
        }
    }
    fn _traits()
    where
        shardstore::CopyOptions: std::clone::Clone,
        shardstore::CopyOptions: std::default::Default,
        shardstore::CopyOptions: std::fmt::Debug,
        shardstore::CopyOptions: std::marker::Send,
        shardstore::CopyOptions: std::marker::Sync,
        shardstore::CopyOptions: std::marker::Unpin,
        shardstore::CopyOptions: std::panic::RefUnwindSafe,
        shardstore::CopyOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_CopyReport {
    fn _fields(it: &shardstore::CopyReport) {
        if let shardstore::CopyReport {
            model: f0,
            revisions: f1,
            copied: f2,
            present: f3,
            transferred_bytes: f4,
            tags: f5,
            tag_conflicts: f6,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: usize = *f1;
            let _: std::vec::Vec<shardstore::Id> = *f2;
            let _: usize = *f3;
            let _: u64 = *f4;
            let _: std::vec::Vec<std::string::String> = *f5;
            let _: std::vec::Vec<shardstore::TagConflict> = *f6;
        }
    }
    fn _traits()
    where
        shardstore::CopyReport: serde::Serialize,
        shardstore::CopyReport: std::clone::Clone,
        shardstore::CopyReport: std::default::Default,
        shardstore::CopyReport: std::fmt::Debug,
        shardstore::CopyReport: std::marker::Send,
        shardstore::CopyReport: std::marker::Sync,
        shardstore::CopyReport: std::marker::Unpin,
        shardstore::CopyReport: std::panic::RefUnwindSafe,
        shardstore::CopyReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Damaged {
    fn _fields(it: &shardstore::Damaged) {
        if let shardstore::Damaged { model: f0, revision: f1, path: f2, tensor: f3, .. } = it {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: std::option::Option<std::string::String> = *f2;
            let _: std::option::Option<std::string::String> = *f3;
        }
    }
    fn _traits()
    where
        shardstore::Damaged: serde::Serialize,
        shardstore::Damaged: std::clone::Clone,
        shardstore::Damaged: std::cmp::Eq,
        shardstore::Damaged: std::cmp::PartialEq,
        shardstore::Damaged: std::fmt::Debug,
        shardstore::Damaged: std::marker::Send,
        shardstore::Damaged: std::marker::Sync,
        shardstore::Damaged: std::marker::Unpin,
        shardstore::Damaged: std::panic::RefUnwindSafe,
        shardstore::Damaged: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Depth {
    fn _variants(it: &shardstore::Depth) {
        match it {
            shardstore::Depth::Full { .. } => {}
            shardstore::Depth::Sample { .. } => {}
            shardstore::Depth::Metadata { .. } => {}
            _ => {}
        }
        if let shardstore::Depth::Full = it {}
        if let shardstore::Depth::Sample { 0: f0 } = it {
            let _: f64 = *f0;
        }
        if let shardstore::Depth::Metadata = it {}
    }
    fn _traits()
    where
        shardstore::Depth: std::clone::Clone,
        shardstore::Depth: std::cmp::PartialEq,
        shardstore::Depth: std::default::Default,
        shardstore::Depth: std::fmt::Debug,
        shardstore::Depth: std::marker::Copy,
        shardstore::Depth: std::marker::Send,
        shardstore::Depth: std::marker::Sync,
        shardstore::Depth: std::marker::Unpin,
        shardstore::Depth: std::panic::RefUnwindSafe,
        shardstore::Depth: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_DescribeOptions {
    fn _fields(it: &shardstore::DescribeOptions) {
        if let shardstore::DescribeOptions { tensors: f0, sha256: f1, .. } = it {
            let _: bool = *f0;
            let _: bool = *f1;
        }
    }
    fn _traits()
    where
        shardstore::DescribeOptions: std::clone::Clone,
        shardstore::DescribeOptions: std::default::Default,
        shardstore::DescribeOptions: std::fmt::Debug,
        shardstore::DescribeOptions: std::marker::Send,
        shardstore::DescribeOptions: std::marker::Sync,
        shardstore::DescribeOptions: std::marker::Unpin,
        shardstore::DescribeOptions: std::panic::RefUnwindSafe,
        shardstore::DescribeOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Description {
    fn _fields(it: &shardstore::Description) {
        if let shardstore::Description {
            model: f0,
            revision: f1,
            time: f2,
            author: f3,
            message: f4,
            tags: f5,
            meta: f6,
            parent: f7,
            base: f8,
            replaces: f9,
            bytes: f10,
            files: f11,
            weight_sets: f12,
            findings: f13,
            tensors: f14,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: jiff::Timestamp = *f2;
            let _: std::string::String = *f3;
            let _: std::string::String = *f4;
            let _: std::vec::Vec<std::string::String> = *f5;
            let _: std::collections::BTreeMap<std::string::String, std::string::String> = *f6;
            let _: std::option::Option<shardstore::Id> = *f7;
            let _: std::option::Option<shardstore::RevisionRef> = *f8;
            let _: std::option::Option<shardstore::Id> = *f9;
            let _: u64 = *f10;
            let _: std::vec::Vec<shardstore::FileDescription> = *f11;
            let _: std::vec::Vec<shardstore::SetDescription> = *f12;
            let _: std::vec::Vec<shardstore::Finding> = *f13;
            let _: std::option::Option<std::vec::Vec<shardstore::Tensor>> = *f14;
        }
    }
    fn _traits()
    where
        shardstore::Description: serde::Serialize,
        shardstore::Description: std::clone::Clone,
        shardstore::Description: std::fmt::Debug,
        shardstore::Description: std::marker::Send,
        shardstore::Description: std::marker::Sync,
        shardstore::Description: std::marker::Unpin,
        shardstore::Description: std::panic::RefUnwindSafe,
        shardstore::Description: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Draft {
    fn add_file(
        a0: &mut shardstore::Draft,
        a1: &str,
        a2: &std::path::Path,
        a3: std::option::Option<std::string::String>,
    ) -> shardstore::Result<()> {
        shardstore::Draft::add_file(a0, a1, a2, a3)
    }
    fn reuse_file(
        a0: &mut shardstore::Draft,
        a1: &str,
        a2: &shardstore::FileEntry,
        a3: std::option::Option<std::string::String>,
    ) -> shardstore::Result<bool> {
        shardstore::Draft::reuse_file(a0, a1, a2, a3)
    }
    fn file<'this>(
        a0: &'this shardstore::Draft,
        a1: &str,
    ) -> std::option::Option<&'this shardstore::FileEntry> {
        shardstore::Draft::file(a0, a1)
    }
    fn flush(a0: &mut shardstore::Draft) -> shardstore::Result<()> {
        shardstore::Draft::flush(a0)
    }
    fn finish(a0: shardstore::Draft) -> shardstore::Result<shardstore::CommitReport> {
        shardstore::Draft::finish(a0)
    }
    fn _traits()
    where
        shardstore::Draft: std::marker::Send,
        shardstore::Draft: std::marker::Sync,
        shardstore::Draft: std::marker::Unpin,
    {
    }
}

mod shardstore_Error {
    fn _variants(it: &shardstore::Error) {
        match it {
            shardstore::Error::Io { .. } => {}
            shardstore::Error::Folder { .. } => {}
            shardstore::Error::Invalid { .. } => {}
            shardstore::Error::NoStore { .. } => {}
            shardstore::Error::NotAStore { .. } => {}
            shardstore::Error::NewerFormat { .. } => {}
            shardstore::Error::NoBucket { .. } => {}
            shardstore::Error::AccessDenied { .. } => {}
            shardstore::Error::Bucket { .. } => {}
            shardstore::Error::Index { .. } => {}
            shardstore::Error::LockLost { .. } => {}
            shardstore::Error::UnknownModel { .. } => {}
            shardstore::Error::UnknownRevision { .. } => {}
            shardstore::Error::AmbiguousRevision { .. } => {}
            shardstore::Error::Forgotten { .. } => {}
            shardstore::Error::UnknownFile { .. } => {}
            shardstore::Error::UnknownTensor { .. } => {}
            shardstore::Error::TagExists { .. } => {}
            shardstore::Error::TagMoved { .. } => {}
            shardstore::Error::Tagged { .. } => {}
            shardstore::Error::BrokenModel { .. } => {}
            shardstore::Error::NothingToCommit { .. } => {}
            shardstore::Error::SourceChanged { .. } => {}
            shardstore::Error::Nested { .. } => {}
            shardstore::Error::InTheWay { .. } => {}
            shardstore::Error::NoSpace { .. } => {}
            shardstore::Error::Damaged { .. } => {}
            shardstore::Error::UnknownObject { .. } => {}
            shardstore::Error::SelfCheck { .. } => {}
            shardstore::Error::Cancelled { .. } => {}
            _ => {}
        }
        if let shardstore::Error::Io { action: f0, path: f1, cause: f2 } = it {
            let _: &'static str = *f0;
            let _: std::path::PathBuf = *f1;
            let _: std::sync::Arc<std::io::Error> = *f2;
        }
        if let shardstore::Error::Folder { 0: f0 } = it {
            let _: std::sync::Arc<shardstore::FolderError> = *f0;
        }
        if let shardstore::Error::Invalid { what: f0, value: f1, reason: f2 } = it {
            let _: &'static str = *f0;
            let _: std::string::String = *f1;
            let _: std::string::String = *f2;
        }
        if let shardstore::Error::NoStore { location: f0 } = it {
            let _: std::string::String = *f0;
        }
        if let shardstore::Error::NotAStore { location: f0 } = it {
            let _: std::string::String = *f0;
        }
        if let shardstore::Error::NewerFormat { location: f0, needs: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore::Error::NoBucket { location: f0 } = it {
            let _: std::string::String = *f0;
        }
        if let shardstore::Error::AccessDenied { location: f0, detail: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore::Error::Bucket { location: f0, detail: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore::Error::Index { path: f0, detail: f1 } = it {
            let _: std::path::PathBuf = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore::Error::LockLost = it {}
        if let shardstore::Error::UnknownModel { name: f0, near: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
        }
        if let shardstore::Error::UnknownRevision { selector: f0, near: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
        }
        if let shardstore::Error::AmbiguousRevision { selector: f0, near: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
        }
        if let shardstore::Error::Forgotten { model: f0, revision: f1 } = it {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
        }
        if let shardstore::Error::UnknownFile { path: f0, near: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
        }
        if let shardstore::Error::UnknownTensor { name: f0, near: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
        }
        if let shardstore::Error::TagExists { model: f0, tag: f1, pinned: f2 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: shardstore::Id = *f2;
        }
        if let shardstore::Error::TagMoved { model: f0, tag: f1, pinned: f2, expected: f3 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: std::option::Option<shardstore::Id> = *f2;
            let _: shardstore::Id = *f3;
        }
        if let shardstore::Error::Tagged { model: f0, revision: f1, tag: f2 } = it {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: std::string::String = *f2;
        }
        if let shardstore::Error::BrokenModel { findings: f0 } = it {
            let _: std::vec::Vec<shardstore::Finding> = *f0;
        }
        if let shardstore::Error::NothingToCommit { path: f0 } = it {
            let _: std::path::PathBuf = *f0;
        }
        if let shardstore::Error::SourceChanged { path: f0 } = it {
            let _: std::path::PathBuf = *f0;
        }
        if let shardstore::Error::Nested { store: f0, folder: f1 } = it {
            let _: std::path::PathBuf = *f0;
            let _: std::path::PathBuf = *f1;
        }
        if let shardstore::Error::InTheWay { folder: f0, paths: f1 } = it {
            let _: std::path::PathBuf = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
        }
        if let shardstore::Error::NoSpace { path: f0, needed: f1, free: f2 } = it {
            let _: std::path::PathBuf = *f0;
            let _: u64 = *f1;
            let _: u64 = *f2;
        }
        if let shardstore::Error::Damaged { object: f0, detail: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore::Error::UnknownObject { object: f0 } = it {
            let _: std::string::String = *f0;
        }
        if let shardstore::Error::SelfCheck { id: f0 } = it {
            let _: shardstore::Id = *f0;
        }
        if let shardstore::Error::Cancelled = it {}
    }
    fn code(a0: &shardstore::Error) -> &'static str {
        shardstore::Error::code(a0)
    }
    fn is_data_problem(a0: &shardstore::Error) -> bool {
        shardstore::Error::is_data_problem(a0)
    }
    fn suggestions<'this>(a0: &'this shardstore::Error) -> &'this [std::string::String] {
        shardstore::Error::suggestions(a0)
    }
    fn io(
        a0: &'static str,
        a1: impl std::convert::Into<std::path::PathBuf>,
        a2: std::io::Error,
    ) -> shardstore::Error {
        shardstore::Error::io(a0, a1, a2)
    }
    fn _traits()
    where
        shardstore::Error: std::clone::Clone,
        shardstore::Error: std::convert::From<shardstore::FolderError>,
        shardstore::Error: std::error::Error,
        shardstore::Error: std::fmt::Debug,
        shardstore::Error: std::fmt::Display,
        shardstore::Error: std::marker::Send,
        shardstore::Error: std::marker::Sync,
        shardstore::Error: std::marker::Unpin,
    {
    }
}

mod shardstore_FileDescription {
    fn _fields(it: &shardstore::FileDescription) {
        if let shardstore::FileDescription {
            path: f0,
            size: f1,
            executable: f2,
            stored_bytes: f3,
            sha256: f4,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: u64 = *f1;
            let _: bool = *f2;
            let _: std::option::Option<u64> = *f3;
            let _: std::option::Option<std::string::String> = *f4;
        }
    }
    fn _traits()
    where
        shardstore::FileDescription: serde::Serialize,
        shardstore::FileDescription: std::clone::Clone,
        shardstore::FileDescription: std::fmt::Debug,
        shardstore::FileDescription: std::marker::Send,
        shardstore::FileDescription: std::marker::Sync,
        shardstore::FileDescription: std::marker::Unpin,
        shardstore::FileDescription: std::panic::RefUnwindSafe,
        shardstore::FileDescription: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_FileEntry {
    fn _fields(it: &shardstore::FileEntry) {
        if let shardstore::FileEntry {
            path: f0,
            size: f1,
            executable: f2,
            content: f3,
            source_digest: f4,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: u64 = *f1;
            let _: bool = *f2;
            let _: shardstore::Id = *f3;
            let _: std::option::Option<std::string::String> = *f4;
        }
    }
    fn _traits()
    where
        for<'de> shardstore::FileEntry: serde::Deserialize<'de>,
        shardstore::FileEntry: serde::Serialize,
        shardstore::FileEntry: std::clone::Clone,
        shardstore::FileEntry: std::cmp::Eq,
        shardstore::FileEntry: std::cmp::PartialEq,
        shardstore::FileEntry: std::fmt::Debug,
        shardstore::FileEntry: std::marker::Send,
        shardstore::FileEntry: std::marker::Sync,
        shardstore::FileEntry: std::marker::Unpin,
        shardstore::FileEntry: std::panic::RefUnwindSafe,
        shardstore::FileEntry: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Finding {
    fn _fields(it: &shardstore::Finding) {
        if let shardstore::Finding {
            severity: f0,
            code: f1,
            path: f2,
            tensor: f3,
            message: f4,
            ..
        } = it
        {
            let _: shardstore::Severity = *f0;
            let _: std::string::String = *f1;
            let _: std::string::String = *f2;
            let _: std::option::Option<std::string::String> = *f3;
            let _: std::string::String = *f4;
        }
    }
    fn new(
        a0: shardstore::Severity,
        a1: impl std::convert::Into<std::string::String>,
        a2: impl std::convert::Into<std::string::String>,
        a3: impl std::convert::Into<std::string::String>,
    ) -> shardstore::Finding {
        shardstore::Finding::new(a0, a1, a2, a3)
    }
    fn _traits()
    where
        for<'de> shardstore::Finding: serde::Deserialize<'de>,
        shardstore::Finding: serde::Serialize,
        shardstore::Finding: std::clone::Clone,
        shardstore::Finding: std::cmp::Eq,
        shardstore::Finding: std::cmp::PartialEq,
        shardstore::Finding: std::fmt::Debug,
        shardstore::Finding: std::marker::Send,
        shardstore::Finding: std::marker::Sync,
        shardstore::Finding: std::marker::Unpin,
        shardstore::Finding: std::panic::RefUnwindSafe,
        shardstore::Finding: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_FolderError {
    fn _fields(it: &shardstore::FolderError) {
        if let shardstore::FolderError { path: f0, kind: f1, io: f2, .. } = it {
            let _: std::path::PathBuf = *f0;
            let _: shardstore::FolderErrorKind = *f1;
            let _: std::option::Option<std::io::Error> = *f2;
        }
    }
    fn from_io(a0: &std::path::Path, a1: std::io::Error) -> shardstore::FolderError {
        shardstore::FolderError::from_io(a0, a1)
    }
    fn _traits()
    where
        shardstore::FolderError: std::error::Error,
        shardstore::FolderError: std::fmt::Debug,
        shardstore::FolderError: std::fmt::Display,
        shardstore::FolderError: std::marker::Send,
        shardstore::FolderError: std::marker::Sync,
        shardstore::FolderError: std::marker::Unpin,
    {
    }
}

mod shardstore_FolderErrorKind {
    fn _variants(it: &shardstore::FolderErrorKind) {
        match it {
            shardstore::FolderErrorKind::Missing { .. } => {}
            shardstore::FolderErrorKind::Unreadable { .. } => {}
            shardstore::FolderErrorKind::BrokenLink { .. } => {}
            shardstore::FolderErrorKind::LinkLoop { .. } => {}
            shardstore::FolderErrorKind::SpecialFile { .. } => {}
            shardstore::FolderErrorKind::NameNotUtf8 { .. } => {}
            shardstore::FolderErrorKind::Changed { .. } => {}
            shardstore::FolderErrorKind::Io { .. } => {}
            shardstore::FolderErrorKind::Cancelled { .. } => {}
            _ => {}
        }
        if let shardstore::FolderErrorKind::Missing = it {}
        if let shardstore::FolderErrorKind::Unreadable = it {}
        if let shardstore::FolderErrorKind::BrokenLink = it {}
        if let shardstore::FolderErrorKind::LinkLoop = it {}
        if let shardstore::FolderErrorKind::SpecialFile = it {}
        if let shardstore::FolderErrorKind::NameNotUtf8 = it {}
        if let shardstore::FolderErrorKind::Changed = it {}
        if let shardstore::FolderErrorKind::Io = it {}
        if let shardstore::FolderErrorKind::Cancelled = it {}
    }
    fn code(a0: shardstore::FolderErrorKind) -> &'static str {
        shardstore::FolderErrorKind::code(a0)
    }
    fn _traits()
    where
        shardstore::FolderErrorKind: std::clone::Clone,
        shardstore::FolderErrorKind: std::cmp::Eq,
        shardstore::FolderErrorKind: std::cmp::PartialEq,
        shardstore::FolderErrorKind: std::fmt::Debug,
        shardstore::FolderErrorKind: std::marker::Copy,
        shardstore::FolderErrorKind: std::marker::Send,
        shardstore::FolderErrorKind: std::marker::Sync,
        shardstore::FolderErrorKind: std::marker::Unpin,
        shardstore::FolderErrorKind: std::panic::RefUnwindSafe,
        shardstore::FolderErrorKind: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_ForgetOptions {
    fn _fields(it: &shardstore::ForgetOptions) {
        if let shardstore::ForgetOptions { files: f0, dry_run: f1, .. } = it {
            let _: shardstore::Globs = *f0;
            let _: bool = *f1;
        }
    }
    fn _traits()
    where
        shardstore::ForgetOptions: std::clone::Clone,
        shardstore::ForgetOptions: std::default::Default,
        shardstore::ForgetOptions: std::fmt::Debug,
        shardstore::ForgetOptions: std::marker::Send,
        shardstore::ForgetOptions: std::marker::Sync,
        shardstore::ForgetOptions: std::marker::Unpin,
        shardstore::ForgetOptions: std::panic::RefUnwindSafe,
        shardstore::ForgetOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_ForgetReport {
    fn _fields(it: &shardstore::ForgetReport) {
        if let shardstore::ForgetReport { forgotten: f0, kept: f1, dry_run: f2, .. } = it {
            let _: std::vec::Vec<shardstore::Forgotten> = *f0;
            let _: usize = *f1;
            let _: bool = *f2;
        }
    }
    fn _traits()
    where
        shardstore::ForgetReport: serde::Serialize,
        shardstore::ForgetReport: std::clone::Clone,
        shardstore::ForgetReport: std::default::Default,
        shardstore::ForgetReport: std::fmt::Debug,
        shardstore::ForgetReport: std::marker::Send,
        shardstore::ForgetReport: std::marker::Sync,
        shardstore::ForgetReport: std::marker::Unpin,
        shardstore::ForgetReport: std::panic::RefUnwindSafe,
        shardstore::ForgetReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Forgotten {
    fn _fields(it: &shardstore::Forgotten) {
        if let shardstore::Forgotten {
            model: f0, revision: f1, time: f2, replaced_by: f3, ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: jiff::Timestamp = *f2;
            let _: std::option::Option<shardstore::Id> = *f3;
        }
    }
    fn _traits()
    where
        shardstore::Forgotten: serde::Serialize,
        shardstore::Forgotten: std::clone::Clone,
        shardstore::Forgotten: std::fmt::Debug,
        shardstore::Forgotten: std::marker::Send,
        shardstore::Forgotten: std::marker::Sync,
        shardstore::Forgotten: std::marker::Unpin,
        shardstore::Forgotten: std::panic::RefUnwindSafe,
        shardstore::Forgotten: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_GcOptions {
    fn _fields(it: &shardstore::GcOptions) {
        if let shardstore::GcOptions { dry_run: f0, thorough: f1, .. } = it {
            let _: bool = *f0;
            let _: bool = *f1;
        }
    }
    fn _traits()
    where
        shardstore::GcOptions: std::clone::Clone,
        shardstore::GcOptions: std::default::Default,
        shardstore::GcOptions: std::fmt::Debug,
        shardstore::GcOptions: std::marker::Send,
        shardstore::GcOptions: std::marker::Sync,
        shardstore::GcOptions: std::marker::Unpin,
        shardstore::GcOptions: std::panic::RefUnwindSafe,
        shardstore::GcOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_GcReport {
    fn _fields(it: &shardstore::GcReport) {
        if let shardstore::GcReport {
            dry_run: f0,
            removed_revisions: f1,
            removed_packs: f2,
            recoded_chunks: f3,
            written_bytes: f4,
            freed_bytes: f5,
            stored_bytes: f6,
            ..
        } = it
        {
            let _: bool = *f0;
            let _: usize = *f1;
            let _: usize = *f2;
            let _: u64 = *f3;
            let _: u64 = *f4;
            let _: u64 = *f5;
            let _: u64 = *f6;
        }
    }
    fn _traits()
    where
        shardstore::GcReport: serde::Serialize,
        shardstore::GcReport: std::clone::Clone,
        shardstore::GcReport: std::default::Default,
        shardstore::GcReport: std::fmt::Debug,
        shardstore::GcReport: std::marker::Send,
        shardstore::GcReport: std::marker::Sync,
        shardstore::GcReport: std::marker::Unpin,
        shardstore::GcReport: std::panic::RefUnwindSafe,
        shardstore::GcReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Globs {
    fn new(
        a0: impl std::iter::IntoIterator<Item = impl std::convert::Into<std::string::String>>,
    ) -> shardstore::Result<shardstore::Globs> {
        shardstore::Globs::new(a0)
    }
    fn is_empty(a0: &shardstore::Globs) -> bool {
        shardstore::Globs::is_empty(a0)
    }
    fn matches(a0: &shardstore::Globs, a1: &str) -> bool {
        shardstore::Globs::matches(a0, a1)
    }
    fn matches_path(a0: &shardstore::Globs, a1: &str) -> bool {
        shardstore::Globs::matches_path(a0, a1)
    }
    fn _traits()
    where
        shardstore::Globs: std::clone::Clone,
        shardstore::Globs: std::default::Default,
        shardstore::Globs: std::fmt::Debug,
        shardstore::Globs: std::fmt::Display,
        shardstore::Globs: std::marker::Send,
        shardstore::Globs: std::marker::Sync,
        shardstore::Globs: std::marker::Unpin,
        shardstore::Globs: std::panic::RefUnwindSafe,
        shardstore::Globs: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Id {
    fn short(a0: &shardstore::Id) -> std::string::String {
        shardstore::Id::short(a0)
    }
    fn _traits()
    where
        for<'de> shardstore::Id: serde::Deserialize<'de>,
        shardstore::Id: serde::Serialize,
        shardstore::Id: std::clone::Clone,
        shardstore::Id: std::cmp::Eq,
        shardstore::Id: std::cmp::Ord,
        shardstore::Id: std::cmp::PartialEq,
        shardstore::Id: std::cmp::PartialOrd,
        shardstore::Id: std::fmt::Debug,
        shardstore::Id: std::fmt::Display,
        shardstore::Id: std::hash::Hash,
        shardstore::Id: std::marker::Copy,
        shardstore::Id: std::marker::Send,
        shardstore::Id: std::marker::Sync,
        shardstore::Id: std::marker::Unpin,
        shardstore::Id: std::panic::RefUnwindSafe,
        shardstore::Id: std::panic::UnwindSafe,
        shardstore::Id: std::str::FromStr<Err = shardstore::Error>,
    {
    }
}

mod shardstore_LockHolder {
    fn _fields(it: &shardstore::LockHolder) {
        if let shardstore::LockHolder { operation: f0, host: f1, pid: f2, since: f3, .. } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: u32 = *f2;
            let _: jiff::Timestamp = *f3;
        }
    }
    fn _traits()
    where
        for<'de> shardstore::LockHolder: serde::Deserialize<'de>,
        shardstore::LockHolder: serde::Serialize,
        shardstore::LockHolder: std::clone::Clone,
        shardstore::LockHolder: std::fmt::Debug,
        shardstore::LockHolder: std::fmt::Display,
        shardstore::LockHolder: std::marker::Send,
        shardstore::LockHolder: std::marker::Sync,
        shardstore::LockHolder: std::marker::Unpin,
        shardstore::LockHolder: std::panic::RefUnwindSafe,
        shardstore::LockHolder: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_LogEntry {
    fn _fields(it: &shardstore::LogEntry) {
        if let shardstore::LogEntry {
            revision: f0,
            time: f1,
            author: f2,
            message: f3,
            tags: f4,
            meta: f5,
            bytes: f6,
            replaces: f7,
            forgotten: f8,
            changed_tensors: f9,
            ..
        } = it
        {
            let _: shardstore::Id = *f0;
            let _: jiff::Timestamp = *f1;
            let _: std::string::String = *f2;
            let _: std::string::String = *f3;
            let _: std::vec::Vec<std::string::String> = *f4;
            let _: std::collections::BTreeMap<std::string::String, std::string::String> = *f5;
            let _: u64 = *f6;
            let _: std::option::Option<shardstore::Id> = *f7;
            let _: bool = *f8;
            let _: std::option::Option<usize> = *f9;
        }
    }
    fn _traits()
    where
        shardstore::LogEntry: serde::Serialize,
        shardstore::LogEntry: std::clone::Clone,
        shardstore::LogEntry: std::fmt::Debug,
        shardstore::LogEntry: std::marker::Send,
        shardstore::LogEntry: std::marker::Sync,
        shardstore::LogEntry: std::marker::Unpin,
        shardstore::LogEntry: std::panic::RefUnwindSafe,
        shardstore::LogEntry: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_LogOptions {
    fn _fields(it: &shardstore::LogOptions) {
        if let shardstore::LogOptions { tensors: f0, forgotten: f1, limit: f2, .. } = it {
            let _: shardstore::Globs = *f0;
            let _: bool = *f1;
            let _: std::option::Option<usize> = *f2;
        }
    }
    fn _traits()
    where
        shardstore::LogOptions: std::clone::Clone,
        shardstore::LogOptions: std::default::Default,
        shardstore::LogOptions: std::fmt::Debug,
        shardstore::LogOptions: std::marker::Send,
        shardstore::LogOptions: std::marker::Sync,
        shardstore::LogOptions: std::marker::Unpin,
        shardstore::LogOptions: std::panic::RefUnwindSafe,
        shardstore::LogOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_ModelSummary {
    fn _fields(it: &shardstore::ModelSummary) {
        if let shardstore::ModelSummary {
            model: f0,
            revisions: f1,
            latest: f2,
            time: f3,
            bytes: f4,
            tags: f5,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: usize = *f1;
            let _: shardstore::Id = *f2;
            let _: jiff::Timestamp = *f3;
            let _: u64 = *f4;
            let _: std::vec::Vec<std::string::String> = *f5;
        }
    }
    fn _traits()
    where
        shardstore::ModelSummary: serde::Serialize,
        shardstore::ModelSummary: std::clone::Clone,
        shardstore::ModelSummary: std::fmt::Debug,
        shardstore::ModelSummary: std::marker::Send,
        shardstore::ModelSummary: std::marker::Sync,
        shardstore::ModelSummary: std::marker::Unpin,
        shardstore::ModelSummary: std::panic::RefUnwindSafe,
        shardstore::ModelSummary: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_NotStored {
    fn _fields(it: &shardstore::NotStored) {
        if let shardstore::NotStored { path: f0, reason: f1, .. } = it {
            let _: std::string::String = *f0;
            let _: &'static str = *f1;
        }
    }
    fn _traits()
    where
        shardstore::NotStored: serde::Serialize,
        shardstore::NotStored: std::clone::Clone,
        shardstore::NotStored: std::fmt::Debug,
        shardstore::NotStored: std::marker::Send,
        shardstore::NotStored: std::marker::Sync,
        shardstore::NotStored: std::marker::Unpin,
        shardstore::NotStored: std::panic::RefUnwindSafe,
        shardstore::NotStored: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Notice {
    fn _variants(it: &shardstore::Notice) {
        match it {
            shardstore::Notice::CreatedStore { .. } => {}
            shardstore::Notice::Waiting { .. } => {}
            shardstore::Notice::FoundDamage { .. } => {}
            _ => {}
        }
        if let shardstore::Notice::CreatedStore { 0: f0 } = it {
            let _: std::string::String = *f0;
        }
        if let shardstore::Notice::Waiting { 0: f0 } = it {
            let _: std::string::String = *f0;
        }
        if let shardstore::Notice::FoundDamage { 0: f0 } = it {
            let _: std::string::String = *f0;
        }
    }
    fn _traits()
    where
        shardstore::Notice: std::clone::Clone,
        shardstore::Notice: std::fmt::Debug,
        shardstore::Notice: std::fmt::Display,
        shardstore::Notice: std::marker::Send,
        shardstore::Notice: std::marker::Sync,
        shardstore::Notice: std::marker::Unpin,
        shardstore::Notice: std::panic::RefUnwindSafe,
        shardstore::Notice: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Observer {
    struct Most;
    impl shardstore::Observer for Most {
        fn begin(self: &Self, a1: &str, a2: u64) {
            loop {}
        }
        fn advance(self: &Self, a1: u64) {
            loop {}
        }
        fn notice(self: &Self, a1: &shardstore::Notice) {
            loop {}
        }
        fn is_cancelled(self: &Self) -> bool {
            loop {}
        }
    }
    struct Least;
    impl shardstore::Observer for Least {}
    fn _supertraits(it: impl shardstore::Observer) -> impl std::marker::Send + std::marker::Sync {
        it
    }
    fn _object(_: &dyn shardstore::Observer) {}
}

mod shardstore_RepairReport {
    fn _fields(it: &shardstore::RepairReport) {
        if let shardstore::RepairReport {
            ok: f0,
            dry_run: f1,
            rewrote_config: f2,
            replaced_packs: f3,
            saved_records: f4,
            lost_records: f5,
            damaged: f6,
            damaged_objects: f7,
            ..
        } = it
        {
            let _: bool = *f0;
            let _: bool = *f1;
            let _: bool = *f2;
            let _: std::vec::Vec<std::string::String> = *f3;
            let _: u64 = *f4;
            let _: u64 = *f5;
            let _: std::vec::Vec<shardstore::Damaged> = *f6;
            let _: std::vec::Vec<std::string::String> = *f7;
        }
    }
    fn _traits()
    where
        shardstore::RepairReport: serde::Serialize,
        shardstore::RepairReport: std::clone::Clone,
        shardstore::RepairReport: std::default::Default,
        shardstore::RepairReport: std::fmt::Debug,
        shardstore::RepairReport: std::marker::Send,
        shardstore::RepairReport: std::marker::Sync,
        shardstore::RepairReport: std::marker::Unpin,
        shardstore::RepairReport: std::panic::RefUnwindSafe,
        shardstore::RepairReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Result {
    fn given_0<T>(it: shardstore::Result<T>) -> std::result::Result<T, shardstore::Error> {
        it
    }
    fn given_1<T, E>(it: shardstore::Result<T, E>) -> std::result::Result<T, E> {
        it
    }
}

mod shardstore_Retention {
    fn _fields(it: &shardstore::Retention) {
        if let shardstore::Retention { keep_last: f0, keep_within: f1, keep_every: f2, .. } = it {
            let _: std::option::Option<usize> = *f0;
            let _: std::option::Option<std::time::Duration> = *f1;
            let _: std::option::Option<shardstore::Spacing> = *f2;
        }
    }
    fn _traits()
    where
        shardstore::Retention: std::clone::Clone,
        shardstore::Retention: std::default::Default,
        shardstore::Retention: std::fmt::Debug,
        shardstore::Retention: std::marker::Send,
        shardstore::Retention: std::marker::Sync,
        shardstore::Retention: std::marker::Unpin,
        shardstore::Retention: std::panic::RefUnwindSafe,
        shardstore::Retention: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Revision {
    fn model<'this>(a0: &'this shardstore::Revision) -> &'this str {
        shardstore::Revision::model(a0)
    }
    fn id(a0: &shardstore::Revision) -> shardstore::Id {
        shardstore::Revision::id(a0)
    }
    fn reference(a0: &shardstore::Revision) -> shardstore::RevisionRef {
        shardstore::Revision::reference(a0)
    }
    fn time(a0: &shardstore::Revision) -> jiff::Timestamp {
        shardstore::Revision::time(a0)
    }
    fn parent(a0: &shardstore::Revision) -> std::option::Option<shardstore::Id> {
        shardstore::Revision::parent(a0)
    }
    fn base<'this>(
        a0: &'this shardstore::Revision,
    ) -> std::option::Option<&'this shardstore::RevisionRef> {
        shardstore::Revision::base(a0)
    }
    fn replaces(a0: &shardstore::Revision) -> std::option::Option<shardstore::Id> {
        shardstore::Revision::replaces(a0)
    }
    fn author<'this>(a0: &'this shardstore::Revision) -> &'this str {
        shardstore::Revision::author(a0)
    }
    fn message<'this>(a0: &'this shardstore::Revision) -> &'this str {
        shardstore::Revision::message(a0)
    }
    fn meta<'this>(
        a0: &'this shardstore::Revision,
    ) -> &'this std::collections::BTreeMap<std::string::String, std::string::String> {
        shardstore::Revision::meta(a0)
    }
    fn files<'this>(a0: &'this shardstore::Revision) -> &'this [shardstore::FileEntry] {
        shardstore::Revision::files(a0)
    }
    fn file<'this>(
        a0: &'this shardstore::Revision,
        a1: &str,
    ) -> shardstore::Result<&'this shardstore::FileEntry> {
        shardstore::Revision::file(a0, a1)
    }
    fn weight_sets<'this>(a0: &'this shardstore::Revision) -> &'this [shardstore::WeightSet] {
        shardstore::Revision::weight_sets(a0)
    }
    fn findings<'this>(a0: &'this shardstore::Revision) -> &'this [shardstore::Finding] {
        shardstore::Revision::findings(a0)
    }
    fn bytes(a0: &shardstore::Revision) -> u64 {
        shardstore::Revision::bytes(a0)
    }
    fn _traits()
    where
        shardstore::Revision: std::clone::Clone,
        shardstore::Revision: std::fmt::Debug,
        shardstore::Revision: std::marker::Send,
        shardstore::Revision: std::marker::Sync,
        shardstore::Revision: std::marker::Unpin,
        shardstore::Revision: std::panic::RefUnwindSafe,
        shardstore::Revision: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_RevisionRef {
    fn _fields(it: &shardstore::RevisionRef) {
        if let shardstore::RevisionRef { model: f0, revision: f1, .. } = it {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
        }
    }
    fn _traits()
    where
        for<'de> shardstore::RevisionRef: serde::Deserialize<'de>,
        shardstore::RevisionRef: serde::Serialize,
        shardstore::RevisionRef: std::clone::Clone,
        shardstore::RevisionRef: std::cmp::Eq,
        shardstore::RevisionRef: std::cmp::PartialEq,
        shardstore::RevisionRef: std::fmt::Debug,
        shardstore::RevisionRef: std::fmt::Display,
        shardstore::RevisionRef: std::marker::Send,
        shardstore::RevisionRef: std::marker::Sync,
        shardstore::RevisionRef: std::marker::Unpin,
        shardstore::RevisionRef: std::panic::RefUnwindSafe,
        shardstore::RevisionRef: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_SetDescription {
    fn _fields(it: &shardstore::SetDescription) {
        if let shardstore::SetDescription {
            name: f0,
            weights_id: f1,
            training_state: f2,
            shards: f3,
            tensors: f4,
            bytes: f5,
            elements: f6,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: bool = *f2;
            let _: usize = *f3;
            let _: usize = *f4;
            let _: u64 = *f5;
            let _: std::collections::BTreeMap<std::string::String, u64> = *f6;
        }
    }
    fn _traits()
    where
        shardstore::SetDescription: serde::Serialize,
        shardstore::SetDescription: std::clone::Clone,
        shardstore::SetDescription: std::fmt::Debug,
        shardstore::SetDescription: std::marker::Send,
        shardstore::SetDescription: std::marker::Sync,
        shardstore::SetDescription: std::marker::Unpin,
        shardstore::SetDescription: std::panic::RefUnwindSafe,
        shardstore::SetDescription: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Settings {
    fn _fields(it: &shardstore::Settings) {
        if let shardstore::Settings {
            threads: f0,
            cache_dir: f1,
            bucket: f2,
            author: f3,
            default_store: f4,
            ..
        } = it
        {
            let _: usize = *f0;
            let _: std::option::Option<std::path::PathBuf> = *f1;
            let _: std::collections::BTreeMap<std::string::String, std::string::String> = *f2;
            let _: std::string::String = *f3;
            let _: std::option::Option<std::ffi::OsString> = *f4;
        }
    }
    fn from_variables(
        a0: impl std::iter::IntoIterator<Item = (std::ffi::OsString, std::ffi::OsString)>,
    ) -> shardstore::Settings {
        shardstore::Settings::from_variables(a0)
    }
    fn _traits()
    where
        shardstore::Settings: std::clone::Clone,
        shardstore::Settings: std::default::Default,
        shardstore::Settings: std::marker::Send,
        shardstore::Settings: std::marker::Sync,
        shardstore::Settings: std::marker::Unpin,
        shardstore::Settings: std::panic::RefUnwindSafe,
        shardstore::Settings: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Severity {
    fn _variants(it: &shardstore::Severity) {
        match it {
            shardstore::Severity::Error { .. } => {}
            shardstore::Severity::Warning { .. } => {}
            shardstore::Severity::Note { .. } => {}
        }
        if let shardstore::Severity::Error = it {}
        if let shardstore::Severity::Warning = it {}
        if let shardstore::Severity::Note = it {}
    }
    fn _traits()
    where
        for<'de> shardstore::Severity: serde::Deserialize<'de>,
        shardstore::Severity: serde::Serialize,
        shardstore::Severity: std::clone::Clone,
        shardstore::Severity: std::cmp::Eq,
        shardstore::Severity: std::cmp::Ord,
        shardstore::Severity: std::cmp::PartialEq,
        shardstore::Severity: std::cmp::PartialOrd,
        shardstore::Severity: std::fmt::Debug,
        shardstore::Severity: std::hash::Hash,
        shardstore::Severity: std::marker::Copy,
        shardstore::Severity: std::marker::Send,
        shardstore::Severity: std::marker::Sync,
        shardstore::Severity: std::marker::Unpin,
        shardstore::Severity: std::panic::RefUnwindSafe,
        shardstore::Severity: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Snapshot {
    fn revision<'this>(a0: &'this shardstore::Snapshot) -> &'this shardstore::Revision {
        shardstore::Snapshot::revision(a0)
    }
    fn tensors(a0: &shardstore::Snapshot) -> shardstore::Result<std::vec::Vec<shardstore::Tensor>> {
        shardstore::Snapshot::tensors(a0)
    }
    fn read_file(
        a0: &shardstore::Snapshot,
        a1: &str,
        a2: impl std::ops::RangeBounds<u64>,
        a3: &mut dyn std::io::Write,
    ) -> shardstore::Result<()> {
        shardstore::Snapshot::read_file(a0, a1, a2, a3)
    }
    fn read_tensor(
        a0: &shardstore::Snapshot,
        a1: &shardstore::Tensor,
        a2: impl std::ops::RangeBounds<u64>,
        a3: &mut dyn std::io::Write,
    ) -> shardstore::Result<()> {
        shardstore::Snapshot::read_tensor(a0, a1, a2, a3)
    }
    fn sha256(a0: &shardstore::Snapshot, a1: &str) -> shardstore::Result<std::string::String> {
        shardstore::Snapshot::sha256(a0, a1)
    }
    fn _traits()
    where
        shardstore::Snapshot: std::marker::Send,
        shardstore::Snapshot: std::marker::Sync,
        shardstore::Snapshot: std::marker::Unpin,
    {
    }
}

mod shardstore_Spacing {
    fn _variants(it: &shardstore::Spacing) {
        match it {
            shardstore::Spacing::Steps { .. } => {}
            shardstore::Spacing::Period { .. } => {}
            _ => {}
        }
        if let shardstore::Spacing::Steps { 0: f0 } = it {
            let _: u64 = *f0;
        }
        if let shardstore::Spacing::Period { 0: f0 } = it {
            let _: std::time::Duration = *f0;
        }
    }
    fn _traits()
    where
        shardstore::Spacing: std::clone::Clone,
        shardstore::Spacing: std::cmp::Eq,
        shardstore::Spacing: std::cmp::PartialEq,
        shardstore::Spacing: std::fmt::Debug,
        shardstore::Spacing: std::marker::Copy,
        shardstore::Spacing: std::marker::Send,
        shardstore::Spacing: std::marker::Sync,
        shardstore::Spacing: std::marker::Unpin,
        shardstore::Spacing: std::panic::RefUnwindSafe,
        shardstore::Spacing: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Stats {
    fn _fields(it: &shardstore::Stats) {
        if let shardstore::Stats {
            location: f0,
            models: f1,
            revisions: f2,
            forgotten: f3,
            bytes: f4,
            stored_bytes: f5,
            packs: f6,
            index_bytes: f7,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: usize = *f1;
            let _: usize = *f2;
            let _: usize = *f3;
            let _: u64 = *f4;
            let _: u64 = *f5;
            let _: usize = *f6;
            let _: u64 = *f7;
        }
    }
    fn _traits()
    where
        shardstore::Stats: serde::Serialize,
        shardstore::Stats: std::clone::Clone,
        shardstore::Stats: std::default::Default,
        shardstore::Stats: std::fmt::Debug,
        shardstore::Stats: std::marker::Send,
        shardstore::Stats: std::marker::Sync,
        shardstore::Stats: std::marker::Unpin,
        shardstore::Stats: std::panic::RefUnwindSafe,
        shardstore::Stats: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Store {
    fn checkout(
        a0: &shardstore::Store,
        a1: &shardstore::Revision,
        a2: impl std::convert::AsRef<std::path::Path>,
        a3: &shardstore::CheckoutOptions,
    ) -> shardstore::Result<shardstore::CheckoutReport> {
        shardstore::Store::checkout(a0, a1, a2, a3)
    }
    fn draft(
        a0: &shardstore::Store,
        a1: &str,
        a2: &shardstore::CommitOptions,
        a3: u64,
    ) -> shardstore::Result<shardstore::Draft> {
        shardstore::Store::draft(a0, a1, a2, a3)
    }
    fn commit_each(
        a0: &shardstore::Store,
        a1: &[impl std::convert::AsRef<std::path::Path>],
        a2: &str,
        a3: &shardstore::CommitOptions,
        a4: impl std::ops::FnMut(&std::path::Path, &shardstore::CommitReport),
    ) -> shardstore::Result<std::vec::Vec<shardstore::CommitReport>> {
        shardstore::Store::commit_each(a0, a1, a2, a3, a4)
    }
    fn commit(
        a0: &shardstore::Store,
        a1: impl std::convert::AsRef<std::path::Path>,
        a2: &str,
        a3: &shardstore::CommitOptions,
    ) -> shardstore::Result<shardstore::CommitReport> {
        shardstore::Store::commit(a0, a1, a2, a3)
    }
    fn describe(
        a0: &shardstore::Store,
        a1: &shardstore::Revision,
        a2: &shardstore::DescribeOptions,
    ) -> shardstore::Result<shardstore::Description> {
        shardstore::Store::describe(a0, a1, a2)
    }
    fn stats(a0: &shardstore::Store) -> shardstore::Result<shardstore::Stats> {
        shardstore::Store::stats(a0)
    }
    fn side(a0: &shardstore::Store, a1: &str) -> shardstore::Result<shardstore::diff::Side> {
        shardstore::Store::side(a0, a1)
    }
    fn diff(
        a0: &shardstore::Store,
        a1: &shardstore::diff::Side,
        a2: &shardstore::diff::Side,
        a3: &shardstore::diff::DiffOptions,
    ) -> shardstore::Result<shardstore::diff::Diff> {
        shardstore::Store::diff(a0, a1, a2, a3)
    }
    fn export(
        a0: &shardstore::Store,
        a1: &shardstore::Revision,
        a2: impl std::convert::AsRef<std::path::Path>,
        a3: &shardstore::export::ExportOptions,
    ) -> shardstore::Result<shardstore::export::ExportReport> {
        shardstore::Store::export(a0, a1, a2, a3)
    }
    fn forget(
        a0: &shardstore::Store,
        a1: &[impl std::convert::AsRef<str>],
        a2: &shardstore::ForgetOptions,
    ) -> shardstore::Result<shardstore::ForgetReport> {
        shardstore::Store::forget(a0, a1, a2)
    }
    fn retain(
        a0: &shardstore::Store,
        a1: &str,
        a2: &shardstore::Retention,
        a3: &shardstore::ForgetOptions,
    ) -> shardstore::Result<shardstore::ForgetReport> {
        shardstore::Store::retain(a0, a1, a2, a3)
    }
    fn unforget(
        a0: &shardstore::Store,
        a1: &str,
        a2: bool,
    ) -> shardstore::Result<std::vec::Vec<shardstore::RevisionRef>> {
        shardstore::Store::unforget(a0, a1, a2)
    }
    fn models(
        a0: &shardstore::Store,
    ) -> shardstore::Result<std::vec::Vec<shardstore::ModelSummary>> {
        shardstore::Store::models(a0)
    }
    fn log(
        a0: &shardstore::Store,
        a1: &str,
        a2: &shardstore::LogOptions,
    ) -> shardstore::Result<std::vec::Vec<shardstore::LogEntry>> {
        shardstore::Store::log(a0, a1, a2)
    }
    fn revisions(
        a0: &shardstore::Store,
        a1: &str,
    ) -> shardstore::Result<std::vec::Vec<shardstore::Revision>> {
        shardstore::Store::revisions(a0, a1)
    }
    fn resolve(a0: &shardstore::Store, a1: &str) -> shardstore::Result<shardstore::Revision> {
        shardstore::Store::resolve(a0, a1)
    }
    fn tag(
        a0: &shardstore::Store,
        a1: &shardstore::Revision,
        a2: &str,
        a3: &shardstore::TagOptions,
    ) -> shardstore::Result<shardstore::TagReport> {
        shardstore::Store::tag(a0, a1, a2, a3)
    }
    fn untag(
        a0: &shardstore::Store,
        a1: &str,
        a2: &str,
    ) -> shardstore::Result<shardstore::TagReport> {
        shardstore::Store::untag(a0, a1, a2)
    }
    fn tags(
        a0: &shardstore::Store,
        a1: &str,
    ) -> shardstore::Result<std::vec::Vec<(std::string::String, shardstore::Id)>> {
        shardstore::Store::tags(a0, a1)
    }
    fn unlock(
        a0: &shardstore::Store,
        a1: bool,
    ) -> shardstore::Result<std::vec::Vec<shardstore::LockHolder>> {
        shardstore::Store::unlock(a0, a1)
    }
    fn snapshot(
        a0: &shardstore::Store,
        a1: &shardstore::Revision,
    ) -> shardstore::Result<shardstore::Snapshot> {
        shardstore::Store::snapshot(a0, a1)
    }
    fn open(
        a0: impl std::convert::AsRef<std::ffi::OsStr>,
        a1: &shardstore::Settings,
    ) -> shardstore::Result<shardstore::Store> {
        shardstore::Store::open(a0, a1)
    }
    fn with_observer(
        a0: &shardstore::Store,
        a1: std::sync::Arc<dyn shardstore::Observer>,
    ) -> shardstore::Store {
        shardstore::Store::with_observer(a0, a1)
    }
    fn location<'this>(a0: &'this shardstore::Store) -> &'this str {
        shardstore::Store::location(a0)
    }
    fn copy_to(
        a0: &shardstore::Store,
        a1: &shardstore::Store,
        a2: &str,
        a3: &shardstore::CopyOptions,
    ) -> shardstore::Result<shardstore::CopyReport> {
        shardstore::Store::copy_to(a0, a1, a2, a3)
    }
    fn gc(
        a0: &shardstore::Store,
        a1: &shardstore::GcOptions,
    ) -> shardstore::Result<shardstore::GcReport> {
        shardstore::Store::gc(a0, a1)
    }
    fn repair(a0: &shardstore::Store, a1: bool) -> shardstore::Result<shardstore::RepairReport> {
        shardstore::Store::repair(a0, a1)
    }
    fn verify(
        a0: &shardstore::Store,
        a1: shardstore::Depth,
    ) -> shardstore::Result<shardstore::VerifyReport> {
        shardstore::Store::verify(a0, a1)
    }
    fn verify_revision(
        a0: &shardstore::Store,
        a1: &shardstore::Revision,
        a2: shardstore::Depth,
    ) -> shardstore::Result<shardstore::VerifyReport> {
        shardstore::Store::verify_revision(a0, a1, a2)
    }
    fn verify_against(
        a0: &shardstore::Store,
        a1: &shardstore::Revision,
        a2: impl std::convert::AsRef<std::path::Path>,
    ) -> shardstore::Result<shardstore::VerifyReport> {
        shardstore::Store::verify_against(a0, a1, a2)
    }
    fn _traits()
    where
        shardstore::Store: std::clone::Clone,
        shardstore::Store: std::fmt::Debug,
        shardstore::Store: std::marker::Send,
        shardstore::Store: std::marker::Sync,
        shardstore::Store: std::marker::Unpin,
    {
    }
}

mod shardstore_TagConflict {
    fn _fields(it: &shardstore::TagConflict) {
        if let shardstore::TagConflict { tag: f0, source: f1, destination: f2, .. } = it {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: shardstore::Id = *f2;
        }
    }
    fn _traits()
    where
        shardstore::TagConflict: serde::Serialize,
        shardstore::TagConflict: std::clone::Clone,
        shardstore::TagConflict: std::fmt::Debug,
        shardstore::TagConflict: std::marker::Send,
        shardstore::TagConflict: std::marker::Sync,
        shardstore::TagConflict: std::marker::Unpin,
        shardstore::TagConflict: std::panic::RefUnwindSafe,
        shardstore::TagConflict: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_TagOptions {
    fn _fields(it: &shardstore::TagOptions) {
        if let shardstore::TagOptions { force: f0, expect: f1, .. } = it {
            let _: bool = *f0;
            let _: std::option::Option<shardstore::Id> = *f1;
        }
    }
    fn _traits()
    where
        shardstore::TagOptions: std::clone::Clone,
        shardstore::TagOptions: std::default::Default,
        shardstore::TagOptions: std::fmt::Debug,
        shardstore::TagOptions: std::marker::Send,
        shardstore::TagOptions: std::marker::Sync,
        shardstore::TagOptions: std::marker::Unpin,
        shardstore::TagOptions: std::panic::RefUnwindSafe,
        shardstore::TagOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_TagReport {
    fn _fields(it: &shardstore::TagReport) {
        if let shardstore::TagReport { model: f0, tag: f1, revision: f2, previous: f3, .. } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: std::option::Option<shardstore::Id> = *f2;
            let _: std::option::Option<shardstore::Id> = *f3;
        }
    }
    fn _traits()
    where
        shardstore::TagReport: serde::Serialize,
        shardstore::TagReport: std::clone::Clone,
        shardstore::TagReport: std::fmt::Debug,
        shardstore::TagReport: std::marker::Send,
        shardstore::TagReport: std::marker::Sync,
        shardstore::TagReport: std::marker::Unpin,
        shardstore::TagReport: std::panic::RefUnwindSafe,
        shardstore::TagReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_Tensor {
    fn _fields(it: &shardstore::Tensor) {
        if let shardstore::Tensor {
            name: f0,
            set: f1,
            dtype: f2,
            shape: f3,
            file: f4,
            offset: f5,
            bytes: f6,
            blake3: f7,
            aliases: f8,
            training_state: f9,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: std::string::String = *f2;
            let _: std::vec::Vec<u64> = *f3;
            let _: std::string::String = *f4;
            let _: u64 = *f5;
            let _: u64 = *f6;
            let _: shardstore::Id = *f7;
            let _: std::vec::Vec<std::string::String> = *f8;
            let _: bool = *f9;
        }
    }
    fn _traits()
    where
        shardstore::Tensor: serde::Serialize,
        shardstore::Tensor: std::clone::Clone,
        shardstore::Tensor: std::cmp::Eq,
        shardstore::Tensor: std::cmp::PartialEq,
        shardstore::Tensor: std::fmt::Debug,
        shardstore::Tensor: std::marker::Send,
        shardstore::Tensor: std::marker::Sync,
        shardstore::Tensor: std::marker::Unpin,
        shardstore::Tensor: std::panic::RefUnwindSafe,
        shardstore::Tensor: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_VerifyReport {
    fn _fields(it: &shardstore::VerifyReport) {
        if let shardstore::VerifyReport {
            ok: f0,
            revisions: f1,
            checked_bytes: f2,
            damaged: f3,
            damaged_objects: f4,
            awaiting_repair: f5,
            not_stored: f6,
            left_out: f7,
            ..
        } = it
        {
            let _: bool = *f0;
            let _: usize = *f1;
            let _: u64 = *f2;
            let _: std::vec::Vec<shardstore::Damaged> = *f3;
            let _: std::vec::Vec<std::string::String> = *f4;
            let _: std::vec::Vec<std::string::String> = *f5;
            let _: std::vec::Vec<shardstore::NotStored> = *f6;
            let _: std::vec::Vec<std::string::String> = *f7;
        }
    }
    fn _traits()
    where
        shardstore::VerifyReport: serde::Serialize,
        shardstore::VerifyReport: std::clone::Clone,
        shardstore::VerifyReport: std::default::Default,
        shardstore::VerifyReport: std::fmt::Debug,
        shardstore::VerifyReport: std::marker::Send,
        shardstore::VerifyReport: std::marker::Sync,
        shardstore::VerifyReport: std::marker::Unpin,
        shardstore::VerifyReport: std::panic::RefUnwindSafe,
        shardstore::VerifyReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_WeightSet {
    fn _fields(it: &shardstore::WeightSet) {
        if let shardstore::WeightSet {
            name: f0,
            files: f1,
            shard_index: f2,
            training_state: f3,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<std::string::String> = *f1;
            let _: std::option::Option<std::string::String> = *f2;
            let _: bool = *f3;
        }
    }
    fn _traits()
    where
        for<'de> shardstore::WeightSet: serde::Deserialize<'de>,
        shardstore::WeightSet: serde::Serialize,
        shardstore::WeightSet: std::clone::Clone,
        shardstore::WeightSet: std::cmp::Eq,
        shardstore::WeightSet: std::cmp::PartialEq,
        shardstore::WeightSet: std::fmt::Debug,
        shardstore::WeightSet: std::marker::Send,
        shardstore::WeightSet: std::marker::Sync,
        shardstore::WeightSet: std::marker::Unpin,
        shardstore::WeightSet: std::panic::RefUnwindSafe,
        shardstore::WeightSet: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_check {
    fn call(
        a0: impl std::convert::AsRef<std::path::Path>,
        a1: &shardstore::CheckOptions,
        a2: &shardstore::Settings,
        a3: &dyn shardstore::Observer,
    ) -> shardstore::Result<shardstore::CheckReport> {
        shardstore::check(a0, a1, a2, a3)
    }
}

mod shardstore_diff_Change {
    fn _variants(it: &shardstore::diff::Change) {
        match it {
            shardstore::diff::Change::Added { .. } => {}
            shardstore::diff::Change::Removed { .. } => {}
            shardstore::diff::Change::Renamed { .. } => {}
            shardstore::diff::Change::Modified { .. } => {}
            shardstore::diff::Change::Cast { .. } => {}
            shardstore::diff::Change::Reshaped { .. } => {}
            _ => {}
        }
        if let shardstore::diff::Change::Added = it {}
        if let shardstore::diff::Change::Removed = it {}
        if let shardstore::diff::Change::Renamed = it {}
        if let shardstore::diff::Change::Modified = it {}
        if let shardstore::diff::Change::Cast = it {}
        if let shardstore::diff::Change::Reshaped = it {}
    }
    fn _traits()
    where
        shardstore::diff::Change: serde::Serialize,
        shardstore::diff::Change: std::clone::Clone,
        shardstore::diff::Change: std::cmp::Eq,
        shardstore::diff::Change: std::cmp::Ord,
        shardstore::diff::Change: std::cmp::PartialEq,
        shardstore::diff::Change: std::cmp::PartialOrd,
        shardstore::diff::Change: std::fmt::Debug,
        shardstore::diff::Change: std::fmt::Display,
        shardstore::diff::Change: std::hash::Hash,
        shardstore::diff::Change: std::marker::Copy,
        shardstore::diff::Change: std::marker::Send,
        shardstore::diff::Change: std::marker::Sync,
        shardstore::diff::Change: std::marker::Unpin,
        shardstore::diff::Change: std::panic::RefUnwindSafe,
        shardstore::diff::Change: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_Diff {
    fn _fields(it: &shardstore::diff::Diff) {
        if let shardstore::diff::Diff {
            old: f0,
            new: f1,
            identical: f2,
            same_weights: f3,
            files: f4,
            unread_weights: f5,
            tensors: f6,
            unchanged_tensors: f7,
            unexpected: f8,
            ..
        } = it
        {
            let _: shardstore::diff::SideSummary = *f0;
            let _: shardstore::diff::SideSummary = *f1;
            let _: bool = *f2;
            let _: bool = *f3;
            let _: std::vec::Vec<shardstore::diff::FileChange> = *f4;
            let _: std::vec::Vec<std::string::String> = *f5;
            let _: std::vec::Vec<shardstore::diff::TensorChange> = *f6;
            let _: usize = *f7;
            let _: std::option::Option<std::vec::Vec<std::string::String>> = *f8;
        }
    }
    fn _traits()
    where
        shardstore::diff::Diff: serde::Serialize,
        shardstore::diff::Diff: std::clone::Clone,
        shardstore::diff::Diff: std::fmt::Debug,
        shardstore::diff::Diff: std::marker::Send,
        shardstore::diff::Diff: std::marker::Sync,
        shardstore::diff::Diff: std::marker::Unpin,
        shardstore::diff::Diff: std::panic::RefUnwindSafe,
        shardstore::diff::Diff: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_DiffOptions {
    fn _fields(it: &shardstore::diff::DiffOptions) {
        if let shardstore::diff::DiffOptions { values: f0, tensors: f1, expect_only: f2, .. } = it {
            let _: bool = *f0;
            let _: shardstore::Globs = *f1;
            let _: shardstore::Globs = *f2;
        }
    }
    fn _traits()
    where
        shardstore::diff::DiffOptions: std::clone::Clone,
        shardstore::diff::DiffOptions: std::default::Default,
        shardstore::diff::DiffOptions: std::fmt::Debug,
        shardstore::diff::DiffOptions: std::marker::Send,
        shardstore::diff::DiffOptions: std::marker::Sync,
        shardstore::diff::DiffOptions: std::marker::Unpin,
        shardstore::diff::DiffOptions: std::panic::RefUnwindSafe,
        shardstore::diff::DiffOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_FileChange {
    fn _fields(it: &shardstore::diff::FileChange) {
        if let shardstore::diff::FileChange {
            path: f0,
            change: f1,
            in_weight_set: f2,
            old: f3,
            new: f4,
            keys: f5,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: shardstore::diff::Change = *f1;
            let _: bool = *f2;
            let _: std::option::Option<shardstore::diff::FileState> = *f3;
            let _: std::option::Option<shardstore::diff::FileState> = *f4;
            let _: std::option::Option<std::vec::Vec<shardstore::diff::KeyChange>> = *f5;
        }
    }
    fn _traits()
    where
        shardstore::diff::FileChange: serde::Serialize,
        shardstore::diff::FileChange: std::clone::Clone,
        shardstore::diff::FileChange: std::fmt::Debug,
        shardstore::diff::FileChange: std::marker::Send,
        shardstore::diff::FileChange: std::marker::Sync,
        shardstore::diff::FileChange: std::marker::Unpin,
        shardstore::diff::FileChange: std::panic::RefUnwindSafe,
        shardstore::diff::FileChange: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_FileState {
    fn _fields(it: &shardstore::diff::FileState) {
        if let shardstore::diff::FileState { size: f0, executable: f1, content: f2, .. } = it {
            let _: u64 = *f0;
            let _: bool = *f1;
            let _: shardstore::Id = *f2;
        }
    }
    fn _traits()
    where
        shardstore::diff::FileState: serde::Serialize,
        shardstore::diff::FileState: std::clone::Clone,
        shardstore::diff::FileState: std::cmp::Eq,
        shardstore::diff::FileState: std::cmp::PartialEq,
        shardstore::diff::FileState: std::fmt::Debug,
        shardstore::diff::FileState: std::marker::Copy,
        shardstore::diff::FileState: std::marker::Send,
        shardstore::diff::FileState: std::marker::Sync,
        shardstore::diff::FileState: std::marker::Unpin,
        shardstore::diff::FileState: std::panic::RefUnwindSafe,
        shardstore::diff::FileState: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_Form {
    fn _fields(it: &shardstore::diff::Form) {
        if let shardstore::diff::Form { dtype: f0, shape: f1, bytes: f2, .. } = it {
            let _: std::string::String = *f0;
            let _: std::vec::Vec<u64> = *f1;
            let _: u64 = *f2;
        }
    }
    fn _traits()
    where
        shardstore::diff::Form: serde::Serialize,
        shardstore::diff::Form: std::clone::Clone,
        shardstore::diff::Form: std::cmp::Eq,
        shardstore::diff::Form: std::cmp::PartialEq,
        shardstore::diff::Form: std::fmt::Debug,
        shardstore::diff::Form: std::marker::Send,
        shardstore::diff::Form: std::marker::Sync,
        shardstore::diff::Form: std::marker::Unpin,
        shardstore::diff::Form: std::panic::RefUnwindSafe,
        shardstore::diff::Form: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_KeyChange {
    fn _fields(it: &shardstore::diff::KeyChange) {
        if let shardstore::diff::KeyChange { key: f0, change: f1, old: f2, new: f3, .. } = it {
            let _: std::string::String = *f0;
            let _: shardstore::diff::Change = *f1;
            let _: serde_json::Value = *f2;
            let _: serde_json::Value = *f3;
        }
    }
    fn _traits()
    where
        shardstore::diff::KeyChange: serde::Serialize,
        shardstore::diff::KeyChange: std::clone::Clone,
        shardstore::diff::KeyChange: std::fmt::Debug,
        shardstore::diff::KeyChange: std::marker::Send,
        shardstore::diff::KeyChange: std::marker::Sync,
        shardstore::diff::KeyChange: std::marker::Unpin,
        shardstore::diff::KeyChange: std::panic::RefUnwindSafe,
        shardstore::diff::KeyChange: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_Side {
    fn _variants(it: &shardstore::diff::Side) {
        match it {
            shardstore::diff::Side::Revision { .. } => {}
            shardstore::diff::Side::Folder { .. } => {}
            _ => {}
        }
        if let shardstore::diff::Side::Revision { 0: f0 } = it {
            let _: shardstore::Revision = *f0;
        }
        if let shardstore::diff::Side::Folder { 0: f0 } = it {
            let _: std::path::PathBuf = *f0;
        }
    }
    fn is_path(a0: &str) -> bool {
        shardstore::diff::Side::is_path(a0)
    }
    fn _traits()
    where
        shardstore::diff::Side: std::clone::Clone,
        shardstore::diff::Side: std::fmt::Debug,
        shardstore::diff::Side: std::marker::Send,
        shardstore::diff::Side: std::marker::Sync,
        shardstore::diff::Side: std::marker::Unpin,
        shardstore::diff::Side: std::panic::RefUnwindSafe,
        shardstore::diff::Side: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_SideSummary {
    fn _fields(it: &shardstore::diff::SideSummary) {
        if let shardstore::diff::SideSummary {
            name: f0,
            revision: f1,
            files: f2,
            bytes: f3,
            tensors: f4,
            whole: f5,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: std::option::Option<shardstore::Id> = *f1;
            let _: usize = *f2;
            let _: u64 = *f3;
            let _: usize = *f4;
            let _: bool = *f5;
        }
    }
    fn _traits()
    where
        shardstore::diff::SideSummary: serde::Serialize,
        shardstore::diff::SideSummary: std::clone::Clone,
        shardstore::diff::SideSummary: std::fmt::Debug,
        shardstore::diff::SideSummary: std::marker::Send,
        shardstore::diff::SideSummary: std::marker::Sync,
        shardstore::diff::SideSummary: std::marker::Unpin,
        shardstore::diff::SideSummary: std::panic::RefUnwindSafe,
        shardstore::diff::SideSummary: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_TensorChange {
    fn _fields(it: &shardstore::diff::TensorChange) {
        if let shardstore::diff::TensorChange {
            name: f0,
            set: f1,
            change: f2,
            from: f3,
            training_state: f4,
            old: f5,
            new: f6,
            values: f7,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: shardstore::diff::Change = *f2;
            let _: std::option::Option<std::string::String> = *f3;
            let _: bool = *f4;
            let _: std::option::Option<shardstore::diff::Form> = *f5;
            let _: std::option::Option<shardstore::diff::Form> = *f6;
            let _: std::option::Option<std::boxed::Box<shardstore::diff::Values>> = *f7;
        }
    }
    fn _traits()
    where
        shardstore::diff::TensorChange: serde::Serialize,
        shardstore::diff::TensorChange: std::clone::Clone,
        shardstore::diff::TensorChange: std::fmt::Debug,
        shardstore::diff::TensorChange: std::marker::Send,
        shardstore::diff::TensorChange: std::marker::Sync,
        shardstore::diff::TensorChange: std::marker::Unpin,
        shardstore::diff::TensorChange: std::panic::RefUnwindSafe,
        shardstore::diff::TensorChange: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_diff_Values {
    fn _fields(it: &shardstore::diff::Values) {
        if let shardstore::diff::Values {
            compared_elements: f0,
            changed_elements: f1,
            max_abs: f2,
            l2: f3,
            old_l2: f4,
            relative_l2: f5,
            cosine: f6,
            new_nan: f7,
            new_inf: f8,
            exact_cast: f9,
            changed_rows: f10,
            ..
        } = it
        {
            let _: u64 = *f0;
            let _: std::option::Option<u64> = *f1;
            let _: std::option::Option<f64> = *f2;
            let _: std::option::Option<f64> = *f3;
            let _: std::option::Option<f64> = *f4;
            let _: std::option::Option<f64> = *f5;
            let _: std::option::Option<f64> = *f6;
            let _: std::option::Option<u64> = *f7;
            let _: std::option::Option<u64> = *f8;
            let _: std::option::Option<bool> = *f9;
            let _: std::option::Option<std::vec::Vec<[u64; 2]>> = *f10;
        }
    }
    fn _traits()
    where
        shardstore::diff::Values: serde::Serialize,
        shardstore::diff::Values: std::clone::Clone,
        shardstore::diff::Values: std::cmp::PartialEq,
        shardstore::diff::Values: std::default::Default,
        shardstore::diff::Values: std::fmt::Debug,
        shardstore::diff::Values: std::marker::Send,
        shardstore::diff::Values: std::marker::Sync,
        shardstore::diff::Values: std::marker::Unpin,
        shardstore::diff::Values: std::panic::RefUnwindSafe,
        shardstore::diff::Values: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_export_ExportOptions {
    fn _fields(it: &shardstore::export::ExportOptions) {
        if let shardstore::export::ExportOptions {
            max_shard_size: f0,
            tensors: f1,
            allow_broken: f2,
            ..
        } = it
        {
            let _: u64 = *f0;
            let _: shardstore::Globs = *f1;
            let _: bool = *f2;
        }
    }
    fn _traits()
    where
        shardstore::export::ExportOptions: std::clone::Clone,
        shardstore::export::ExportOptions: std::default::Default,
        shardstore::export::ExportOptions: std::fmt::Debug,
        shardstore::export::ExportOptions: std::marker::Send,
        shardstore::export::ExportOptions: std::marker::Sync,
        shardstore::export::ExportOptions: std::marker::Unpin,
        shardstore::export::ExportOptions: std::panic::RefUnwindSafe,
        shardstore::export::ExportOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_export_ExportReport {
    fn _fields(it: &shardstore::export::ExportReport) {
        if let shardstore::export::ExportReport {
            model: f0,
            revision: f1,
            files: f2,
            bytes: f3,
            weight_sets: f4,
            left_out: f5,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: shardstore::Id = *f1;
            let _: usize = *f2;
            let _: u64 = *f3;
            let _: std::vec::Vec<shardstore::export::ExportedSet> = *f4;
            let _: std::vec::Vec<std::string::String> = *f5;
        }
    }
    fn _traits()
    where
        shardstore::export::ExportReport: serde::Serialize,
        shardstore::export::ExportReport: std::clone::Clone,
        shardstore::export::ExportReport: std::fmt::Debug,
        shardstore::export::ExportReport: std::marker::Send,
        shardstore::export::ExportReport: std::marker::Sync,
        shardstore::export::ExportReport: std::marker::Unpin,
        shardstore::export::ExportReport: std::panic::RefUnwindSafe,
        shardstore::export::ExportReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_export_ExportedSet {
    fn _fields(it: &shardstore::export::ExportedSet) {
        if let shardstore::export::ExportedSet {
            name: f0,
            from: f1,
            files: f2,
            shard_index: f3,
            tensors: f4,
            bytes: f5,
            weights_id: f6,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: std::vec::Vec<std::string::String> = *f2;
            let _: std::option::Option<std::string::String> = *f3;
            let _: usize = *f4;
            let _: u64 = *f5;
            let _: shardstore::Id = *f6;
        }
    }
    fn _traits()
    where
        shardstore::export::ExportedSet: serde::Serialize,
        shardstore::export::ExportedSet: std::clone::Clone,
        shardstore::export::ExportedSet: std::fmt::Debug,
        shardstore::export::ExportedSet: std::marker::Send,
        shardstore::export::ExportedSet: std::marker::Sync,
        shardstore::export::ExportedSet: std::marker::Unpin,
        shardstore::export::ExportedSet: std::panic::RefUnwindSafe,
        shardstore::export::ExportedSet: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_hub_Error {
    fn _variants(it: &shardstore_hub::Error) {
        match it {
            shardstore_hub::Error::Store { .. } => {}
            shardstore_hub::Error::UnknownRepo { .. } => {}
            shardstore_hub::Error::UnknownRevision { .. } => {}
            shardstore_hub::Error::Gated { .. } => {}
            shardstore_hub::Error::AccessDenied { .. } => {}
            shardstore_hub::Error::Unavailable { .. } => {}
            shardstore_hub::Error::BadAnswer { .. } => {}
            shardstore_hub::Error::Mismatch { .. } => {}
            shardstore_hub::Error::MissingShards { .. } => {}
            shardstore_hub::Error::NothingToImport { .. } => {}
            shardstore_hub::Error::Offline { .. } => {}
            shardstore_hub::Error::NotCached { .. } => {}
            shardstore_hub::Error::Listen { .. } => {}
            shardstore_hub::Error::Exposed { .. } => {}
            _ => {}
        }
        if let shardstore_hub::Error::Store { 0: f0 } = it {
            let _: shardstore::Error = *f0;
        }
        if let shardstore_hub::Error::UnknownRepo { hub: f0, repo: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore_hub::Error::UnknownRevision { repo: f0, revision: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore_hub::Error::Gated { repo: f0, detail: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore_hub::Error::AccessDenied { hub: f0, what: f1, detail: f2 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: std::string::String = *f2;
        }
        if let shardstore_hub::Error::Unavailable { hub: f0, what: f1, detail: f2 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: std::string::String = *f2;
        }
        if let shardstore_hub::Error::BadAnswer { what: f0, detail: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore_hub::Error::Mismatch { path: f0, detail: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
        }
        if let shardstore_hub::Error::MissingShards { index: f0, first: f1, more: f2 } = it {
            let _: std::string::String = *f0;
            let _: std::string::String = *f1;
            let _: usize = *f2;
        }
        if let shardstore_hub::Error::NothingToImport { repo: f0 } = it {
            let _: std::string::String = *f0;
        }
        if let shardstore_hub::Error::Offline = it {}
        if let shardstore_hub::Error::NotCached { cache: f0, repo: f1, revision: f2, cached: f3 } =
            it
        {
            let _: std::path::PathBuf = *f0;
            let _: std::string::String = *f1;
            let _: std::string::String = *f2;
            let _: std::vec::Vec<std::string::String> = *f3;
        }
        if let shardstore_hub::Error::Listen { address: f0, cause: f1 } = it {
            let _: std::string::String = *f0;
            let _: std::io::Error = *f1;
        }
        if let shardstore_hub::Error::Exposed { address: f0 } = it {
            let _: std::string::String = *f0;
        }
    }
    fn code(a0: &shardstore_hub::Error) -> &'static str {
        shardstore_hub::Error::code(a0)
    }
    fn is_data_problem(a0: &shardstore_hub::Error) -> bool {
        shardstore_hub::Error::is_data_problem(a0)
    }
    fn _traits()
    where
        shardstore_hub::Error: std::convert::From<shardstore::Error>,
        shardstore_hub::Error: std::error::Error,
        shardstore_hub::Error: std::fmt::Debug,
        shardstore_hub::Error: std::fmt::Display,
        shardstore_hub::Error: std::marker::Send,
        shardstore_hub::Error: std::marker::Sync,
        shardstore_hub::Error: std::marker::Unpin,
    {
    }
}

mod shardstore_hub_HubSettings {
    fn _fields(it: &shardstore_hub::HubSettings) {
        if let shardstore_hub::HubSettings {
            endpoint: f0,
            token: f1,
            token_file: f2,
            cache: f3,
            offline: f4,
            timeout: f5,
            ..
        } = it
        {
            let _: std::string::String = *f0;
            let _: std::option::Option<shardstore_hub::Token> = *f1;
            let _: std::option::Option<std::path::PathBuf> = *f2;
            let _: std::option::Option<std::path::PathBuf> = *f3;
            let _: bool = *f4;
            let _: std::time::Duration = *f5;
        }
    }
    fn from_variables(
        a0: impl std::iter::IntoIterator<Item = (std::ffi::OsString, std::ffi::OsString)>,
    ) -> shardstore_hub::HubSettings {
        shardstore_hub::HubSettings::from_variables(a0)
    }
    fn _traits()
    where
        shardstore_hub::HubSettings: std::clone::Clone,
        shardstore_hub::HubSettings: std::default::Default,
        shardstore_hub::HubSettings: std::fmt::Debug,
        shardstore_hub::HubSettings: std::marker::Send,
        shardstore_hub::HubSettings: std::marker::Sync,
        shardstore_hub::HubSettings: std::marker::Unpin,
        shardstore_hub::HubSettings: std::panic::RefUnwindSafe,
        shardstore_hub::HubSettings: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_hub_ImportOptions {
    fn _fields(it: &shardstore_hub::ImportOptions) {
        if let shardstore_hub::ImportOptions {
            revision: f0,
            model: f1,
            include: f2,
            commit: f3,
            from_cache: f4,
            downloads: f5,
            download_dir: f6,
            ..
        } = it
        {
            let _: std::option::Option<std::string::String> = *f0;
            let _: std::option::Option<std::string::String> = *f1;
            let _: shardstore::Globs = *f2;
            let _: shardstore::CommitOptions = *f3;
            let _: bool = *f4;
            let _: usize = *f5;
            let _: std::option::Option<std::path::PathBuf> = *f6;
        }
    }
    fn _traits()
    where
        shardstore_hub::ImportOptions: std::clone::Clone,
        shardstore_hub::ImportOptions: std::default::Default,
        shardstore_hub::ImportOptions: std::fmt::Debug,
        shardstore_hub::ImportOptions: std::marker::Send,
        shardstore_hub::ImportOptions: std::marker::Sync,
        shardstore_hub::ImportOptions: std::marker::Unpin,
        shardstore_hub::ImportOptions: std::panic::RefUnwindSafe,
        shardstore_hub::ImportOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_hub_ImportReport {
    fn _fields(it: &shardstore_hub::ImportReport) {
        if let shardstore_hub::ImportReport {
            stored: f0,
            repo: f1,
            commit: f2,
            downloaded_bytes: f3,
            ..
        } = it
        {
            let _: shardstore::CommitReport = *f0;
            let _: std::string::String = *f1;
            let _: std::string::String = *f2;
            let _: u64 = *f3;
        }
    }
    fn _traits()
    where
        shardstore_hub::ImportReport: serde::Serialize,
        shardstore_hub::ImportReport: std::clone::Clone,
        shardstore_hub::ImportReport: std::fmt::Debug,
        shardstore_hub::ImportReport: std::marker::Send,
        shardstore_hub::ImportReport: std::marker::Sync,
        shardstore_hub::ImportReport: std::marker::Unpin,
        shardstore_hub::ImportReport: std::panic::RefUnwindSafe,
        shardstore_hub::ImportReport: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_hub_Result {
    fn given_0<T>(it: shardstore_hub::Result<T>) -> std::result::Result<T, shardstore_hub::Error> {
        it
    }
    fn given_1<T, E>(it: shardstore_hub::Result<T, E>) -> std::result::Result<T, E> {
        it
    }
}

mod shardstore_hub_ServeOptions {
    fn _fields(it: &shardstore_hub::ServeOptions) {
        if let shardstore_hub::ServeOptions { token: f0, allow_anonymous: f1, .. } = it {
            let _: std::option::Option<shardstore_hub::Token> = *f0;
            let _: bool = *f1;
        }
    }
    fn _traits()
    where
        shardstore_hub::ServeOptions: std::clone::Clone,
        shardstore_hub::ServeOptions: std::default::Default,
        shardstore_hub::ServeOptions: std::fmt::Debug,
        shardstore_hub::ServeOptions: std::marker::Send,
        shardstore_hub::ServeOptions: std::marker::Sync,
        shardstore_hub::ServeOptions: std::marker::Unpin,
        shardstore_hub::ServeOptions: std::panic::RefUnwindSafe,
        shardstore_hub::ServeOptions: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_hub_Server {
    fn bind(
        a0: &shardstore::Store,
        a1: &str,
        a2: &shardstore_hub::ServeOptions,
    ) -> shardstore_hub::Result<shardstore_hub::Server> {
        shardstore_hub::Server::bind(a0, a1, a2)
    }
    fn address(a0: &shardstore_hub::Server) -> std::net::SocketAddr {
        shardstore_hub::Server::address(a0)
    }
    fn run(
        a0: shardstore_hub::Server,
        a1: std::sync::Arc<dyn shardstore::Observer>,
        a2: impl std::ops::Fn(&shardstore::Error) + std::marker::Send + std::marker::Sync + 'static,
    ) -> shardstore_hub::Result<()> {
        shardstore_hub::Server::run(a0, a1, a2)
    }
    fn _traits()
    where
        shardstore_hub::Server: std::fmt::Debug,
        shardstore_hub::Server: std::marker::Send,
        shardstore_hub::Server: std::marker::Sync,
        shardstore_hub::Server: std::marker::Unpin,
    {
    }
}

mod shardstore_hub_Token {
    fn new(a0: &str) -> shardstore_hub::Token {
        shardstore_hub::Token::new(a0)
    }
    fn read(a0: &std::path::Path) -> shardstore_hub::Result<shardstore_hub::Token> {
        shardstore_hub::Token::read(a0)
    }
    fn _traits()
    where
        shardstore_hub::Token: std::clone::Clone,
        shardstore_hub::Token: std::fmt::Debug,
        shardstore_hub::Token: std::marker::Send,
        shardstore_hub::Token: std::marker::Sync,
        shardstore_hub::Token: std::marker::Unpin,
        shardstore_hub::Token: std::panic::RefUnwindSafe,
        shardstore_hub::Token: std::panic::UnwindSafe,
    {
    }
}

mod shardstore_hub_import {
    fn call(
        a0: &shardstore::Store,
        a1: &str,
        a2: &shardstore_hub::ImportOptions,
        a3: &shardstore_hub::HubSettings,
        a4: std::sync::Arc<dyn shardstore::Observer>,
    ) -> shardstore_hub::Result<shardstore_hub::ImportReport> {
        shardstore_hub::import(a0, a1, a2, a3, a4)
    }
}
