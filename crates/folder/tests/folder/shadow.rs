use shardstore_folder::would_shadow;

use crate::model::{FIRST, INDEX};

#[test]
fn a_stray_file_shadows_only_what_a_loader_would_confuse_it_with() {
    let sharded = &[INDEX, FIRST][..];
    for (revision, stray, expected) in [
        (sharded, "model.safetensors", true),
        (sharded, "model-00003-of-00003.safetensors", true),
        (sharded, "consolidated.safetensors", true),
        (sharded, "adapter_config.json", true),
        (&["model.safetensors"], INDEX, true),
        (&["pytorch_model.bin"], "model.safetensors", true),
        (sharded, "pytorch_model.bin", false),
        (sharded, "model.fp16.safetensors", false),
        (sharded, "old/model.safetensors", false),
        (sharded, "optimizer.pt", false),
        (sharded, "notes.txt", false),
        (&["model.gguf"], "model.safetensors", false),
    ] {
        assert_eq!(would_shadow(revision, stray), expected, "{revision:?} {stray}");
    }
}
