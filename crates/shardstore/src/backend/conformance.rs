//! What every backend must do.

use std::sync::Arc;

use bytes::Bytes;
use shardstore_fixtures::noise;

use super::IfPresent::{Keep, Replace};
use super::disk::RealDisk;
use super::{Backend, Bucket, Local};
use crate::Settings;
use crate::id::unique_name;

fn keys(backend: &dyn Backend, folder: &str) -> Vec<(String, u64)> {
    let mut objects = backend.list(folder).unwrap();
    objects.sort();
    objects.into_iter().map(|it| (it.key, it.size)).collect()
}

fn what_is_absent_is_no_error(backend: &(dyn Backend + 'static)) {
    for range in [None, Some(0..0), Some(0..9)] {
        assert_eq!(backend.read("a/b", range).unwrap(), None);
    }
    assert_eq!(keys(backend, "a"), []);
    assert_eq!(backend.children("").unwrap(), [""; 0]);
    backend.delete("a/b").unwrap();
    backend.make_durable("a/b").unwrap();
}

fn parts_are_joined_and_ranges_cut_to_the_object(backend: &(dyn Backend + 'static)) {
    let whole = Bytes::from(noise(1, 9 << 20));
    let (len, parts) = (whole.len() as u64, [whole.slice(..5), Bytes::new(), whole.slice(5..)]);
    assert!(backend.write("a/b", &parts, Replace).unwrap());
    assert!(backend.read("a/b", None).unwrap().unwrap() == whole);
    for range in [0..1, 3..8, 7..7, 9..len, len - 1..len + 9, len..len + 1, len + 5..len + 9] {
        let expected = whole.slice(range.start.min(len) as usize..range.end.min(len) as usize);
        assert!(
            backend.read("a/b", Some(range.clone())).unwrap().unwrap() == expected,
            "{range:?}"
        );
    }
}

fn an_empty_object_is_there(backend: &(dyn Backend + 'static)) {
    assert!(backend.put("a/b", "", Keep).unwrap());
    for range in [None, Some(0..0), Some(0..9)] {
        assert_eq!(backend.read("a/b", range).unwrap(), Some(Bytes::new()));
    }
    assert_eq!(keys(backend, "a"), [("a/b".into(), 0)]);
}

fn an_object_changes_only_when_told_to(backend: &(dyn Backend + 'static)) {
    assert!(backend.put("a/b", "first", Keep).unwrap());
    assert!(!backend.put("a/b", "second", Keep).unwrap());
    assert_eq!(backend.read("a/b", None).unwrap().unwrap(), "first");
    assert!(backend.put("a/b", "third", Replace).unwrap());
    assert_eq!(backend.read("a/b", None).unwrap().unwrap(), "third");
    backend.delete("a/b").unwrap();
    assert_eq!((backend.read("a/b", None).unwrap(), keys(backend, "a")), (None, vec![]));
    assert!(backend.put("a/b", "fourth", Keep).unwrap());
}

fn one_of_many_creators_wins(backend: &(dyn Backend + 'static)) {
    for key in ["a/1", "a/2"] {
        let names: Vec<String> = (0..3).map(|it| it.to_string()).collect();
        let won = crate::parallel::fan_out(3, &names, |it| backend.put(key, it.clone(), Keep));
        let winners = names.into_iter().zip(won.unwrap()).filter(|it| it.1).map(|it| it.0);
        assert_eq!([backend.read(key, None).unwrap().unwrap()], *winners.collect::<Vec<_>>());
    }
}

fn a_listing_holds_its_folder_and_no_other(backend: &(dyn Backend + 'static)) {
    let inside = ["m/a/%41b%2Fc/x", "m/a/b+c=d~e", "m/a/z"];
    for key in inside.into_iter().chain(["m/ab/x", "m/a.b", "n"]) {
        backend.put(key, key, Keep).unwrap();
        assert_eq!(backend.read(key, None).unwrap().unwrap(), key);
    }
    assert_eq!(keys(backend, "m/a"), inside.map(|key| (key.into(), key.len() as u64)));
    let children = |folder| {
        let mut names = backend.children(folder).unwrap();
        names.retain(|name| name != Local::INCOMING);
        names.sort();
        names
    };
    assert_eq!(children(""), ["m", "n"]);
    assert_eq!(children("m"), ["a", "a.b", "ab"]);
    assert_eq!(children("m/a"), ["%41b%2Fc", "b+c=d~e", "z"]);
}

macro_rules! for_each_backend {
    ($($rule:ident),* $(,)?) => {
        mod local {
            use super::*;
            $(#[test]
            fn $rule() {
                let folder = tempfile::tempdir().unwrap();
                super::$rule(&Local::new(folder.path().join("store"), Arc::new(RealDisk)));
            })*
        }

        mod bucket {
            $(#[test]
            #[ignore = "needs the server of scripts/test-bucket"]
            fn $rule() {
                super::$rule(&super::new_bucket());
            })*
        }
    };
}

for_each_backend!(
    what_is_absent_is_no_error,
    parts_are_joined_and_ranges_cut_to_the_object,
    an_empty_object_is_there,
    an_object_changes_only_when_told_to,
    one_of_many_creators_wins,
    a_listing_holds_its_folder_and_no_other,
);

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_bucket_lists_more_than_one_page() {
    let backend: &dyn Backend = &new_bucket();
    let names: Vec<String> = (0..1010).map(|it| format!("a/{it:04}")).collect();
    crate::parallel::fan_out(8, &names, |key| backend.put(key, "", Replace)).unwrap();
    assert_eq!(Vec::from_iter(keys(backend, "a").into_iter().map(|it| it.0)), names);
    assert_eq!(backend.children("a").unwrap().len(), names.len());
    assert_eq!(backend.names_after("a", "0004", usize::MAX).unwrap().len(), names.len() - 5);
    assert_eq!(backend.names_after("a", "100", 2).unwrap(), ["1000", "1001"]);
    assert_eq!(backend.names_after("a", "", 1).unwrap(), ["0000"]);
}

fn new_bucket() -> Bucket {
    let endpoint = std::env::var("SHARDSTORE_TEST_S3").expect("scripts/with-s3 sets it");
    let settings = [
        ("AWS_ENDPOINT_URL", endpoint.as_str()),
        ("AWS_ACCESS_KEY_ID", "writer-key"),
        ("AWS_SECRET_ACCESS_KEY", "writer-secret"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let settings =
        Settings::from_variables(settings.map(|(name, value)| (name.into(), value.into())));
    Bucket::open(&format!("s3://test/{}/a b é", unique_name()), &settings).unwrap()
}
