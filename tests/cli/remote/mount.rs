//! A mount of a bucket.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use shardstore_fixtures::assert_same_tree;

use super::machine::{Machine, on_the_wire};
use crate::mount::{Mounted, model_of};

#[test]
#[ignore = "needs an S3 server"]
fn a_cold_mount_fetches_little_more_than_is_read() {
    let (writer, model) = (Machine::new(), model_of(1, &[4 << 10, 8 << 10, 24 << 10]));
    model.save(&writer.path("saved"), 1);
    writer.ok("commit saved m");
    let (bytes, tensor) = (model.to_safetensors(), &model.tensors[1].bytes);
    let reader = writer.other().with_read_only_keys();
    let mount = Mounted::new(&reader, "");
    let path = mount.path("m/latest/model.safetensors");

    let mut read = vec![0; tensor.len()];
    File::open(&path).unwrap().read_exact_at(&mut read, bytes.len() as u64 - (32 << 20)).unwrap();
    assert!(read == *tensor);
    let for_tensor = on_the_wire(&reader.proxy.take());
    assert!(for_tensor < 12 << 20, "{for_tensor}");

    assert!(fs::read(&path).unwrap() == bytes);
    let for_all = for_tensor + on_the_wire(&reader.proxy.take());
    assert!(for_all < 38 << 20, "{for_all}");

    fs::remove_dir_all(writer.path("saved")).unwrap();
    mount.sees("m/tags/new", &writer.commit(&model_of(2, &[1, 1]), "m --tag new"));
    assert_same_tree(&writer.path("saved"), &mount.path("m/tags/new"));
}
