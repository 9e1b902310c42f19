//! Which saved names are weights, and what they lose.

use shardstore_formats::checkpoints::assemble;

use crate::files::{layout, replaced};
use crate::folders::Folder;
use crate::pickle::{TENSOR, zipped};

/// Nested dictionaries with a tensor of one byte at each path. `/` separates the keys.
fn dictionary(paths: &[&str], next_byte: &mut u8) -> Vec<u8> {
    let mut pickle = b"}".to_vec();
    for group in paths.chunk_by(|a, b| a.split('/').next() == b.split('/').next()) {
        pickle.extend(format!("V{}\n", group[0].split('/').next().unwrap()).bytes());
        let inner: Vec<&str> = group.iter().filter_map(|it| Some(it.split_once('/')?.1)).collect();
        if inner.is_empty() {
            pickle.extend(replaced(TENSOR, b"QK\0K\x04", &[b'Q', b'K', *next_byte, b'K', 1]));
            *next_byte += 1;
        } else {
            pickle.extend(dictionary(&inner, next_byte));
        }
        pickle.push(b's');
    }
    pickle
}

#[track_caller]
fn assert_weights(saved: &[&str], expected: &[&str]) {
    let file = zipped(&[&dictionary(saved, &mut 0), b"."]);
    let weights: Vec<String> = match Folder::default().with("a.pt", &file).inspect(assemble).pop() {
        Some(it) => {
            it.tensors.into_iter().filter(|it| !it.training_state).map(|it| it.name).collect()
        }
        None => layout("a.pt", &file).tensors.into_iter().map(|span| span.name).collect(),
    };
    assert_eq!(weights, expected);
}

#[test]
fn wrappers_come_off() {
    assert_weights(&["model/w", "optimizer/state/m", "rng_state", "step"], &["w"]);
    assert_weights(&["state_dict/module._orig_mod.a.w", "lr_schedulers/x"], &["a.w"]);
    assert_weights(
        &["state_dict/model.model.w", "state_dict/model.lm_head.w"],
        &["lm_head.w", "model.w"],
    );
    assert_weights(&["app/model/w", "app/optim/m"], &["w"]);
}

#[test]
fn a_models_own_names_stay() {
    assert_weights(&["model.w", "optimizer.w", "step"], &["model.w", "optimizer.w", "step"]);
    assert_weights(&["model/layers.0.w", "model/layers.1.w"], &["layers.0.w", "layers.1.w"]);
    assert_weights(&["model/model.embed_tokens.weight"], &["model.embed_tokens.weight"]);
    assert_weights(&["model/scheduler.betas", "model/step"], &["scheduler.betas", "step"]);
}

#[test]
fn what_is_in_doubt_is_a_weight() {
    assert_weights(&["model/w", "critic/w", "opt_decoder/w"], &["critic.w", "opt_decoder.w", "w"]);
    assert_weights(
        &["student/model/w", "teacher/model/w"],
        &["student.model.w", "teacher.model.w"],
    );
    assert_weights(&["model/ema.w", "ema/w"], &["model.ema.w", "ema.w"]);
    assert_weights(
        &[
            "state_dict/w",
            "callbacks/EMACallback/w",
            "callbacks/Best/score",
            "optimizer_states/ema/0",
        ],
        &["callbacks.EMACallback.w", "optimizer_states.ema.0", "w"],
    );
}

#[test]
fn a_model_that_its_optimiser_refers_to_does_not_pass_as_training_state() {
    let file = zipped(&[b"}Voptimizer\n}Vw\n", TENSOR, b"sq\x01sVmodel\nh\x01s."]);
    assert_eq!(layout("a.pt", &file).unaccounted().unwrap().tensor.as_deref(), Some("model"));
}
