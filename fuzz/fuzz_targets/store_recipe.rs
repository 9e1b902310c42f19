//! The input is a recipe, and also a tensor map before it is compressed.
#![no_main]
#![allow(dead_code)]

include!("../src/store_modules.rs");

use format::recipe::Recipe;
use format::tensor_map::TensorMap;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Longer inputs only spend the time on filling memory.
    let is_small = |recipe: &Recipe| recipe.inputs.iter().all(|input| input.len <= 1 << 16);
    if let Some(recipe) = Recipe::parse(input).filter(is_small) {
        assert_eq!(Recipe::parse(&recipe.to_bytes()).as_ref(), Some(&recipe));
        let made = recipe.gather(&[vec![1; 300], vec![2; 7]]).and_then(|it| recipe.finish(it, 64));
        assert!(made.is_none_or(|bytes| bytes.len() == 64));
    }
    let map = TensorMap::parse(&zstd::bulk::compress(input, 1).unwrap());
    for (tensor, _) in map.iter().flat_map(|map| map.0.values()).flat_map(|set| &set.tensors) {
        for piece in &tensor.pieces {
            assert_eq!(piece.count_before(piece.end()), piece.elements());
            assert!(piece.runs_at(0..tensor.bytes()).take(99).all(|run| run.in_tensor < piece.end()));
        }
    }
});
