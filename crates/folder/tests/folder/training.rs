//! Checkpoints of a training run.

use crate::model::Model;

fn models(model: &Model) -> Vec<String> {
    let sets = model.check().weight_sets.into_iter();
    sets.filter(|set| !set.training_state).map(|set| set.name).collect()
}

#[test]
fn optimiser_state_is_a_set_of_its_own() {
    let model = Model::empty();
    let states = [
        "distrib_optim.pt",
        "optim_world_size_8_rank_0.pt",
        "optimizer-00001-of-00002.pt",
        "optimizer-00002-of-00002.pt",
        "optimizer.pt",
        "rank0-of-8-optimizer.pt",
        "rng_state_0.pth",
        "scaler.pt",
        "scheduler.pt",
    ];
    for path in states {
        model.fixture(path, "optimizer.pt");
    }
    model
        .shard("model.safetensors", &["a"])
        .shard("latent_sampler.safetensors", &["a"])
        .expect(&[]);
    assert_eq!(models(&model), ["latent_sampler", "model"]);
    assert_eq!(model.set_names().len(), states.len() + 2);
}

#[test]
fn deepspeed_holds_the_model_unless_it_is_whole_beside_it() {
    for save in ["zero2-2", "zero3-2"] {
        let model = Model::saved(save);
        assert_eq!(models(model.expect_unread(&[])), ["global_step/model"]);
        model.fixture("model.safetensors", &format!("checkpoints/twins/{save}.safetensors"));
        assert_eq!(models(model.expect_unread(&[])), ["model"]);
        for tensors in [[("embed.weight", &[0][..])], [("up.bias", &[13])]] {
            assert!(
                models(model.shaped("model.safetensors", 1, &tensors))
                    .contains(&"global_step/model".into())
            );
        }
    }
}

#[test]
fn a_lost_rank_is_an_error_only_if_it_costs_weights() {
    const RANK: &str = "global_step1/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt";
    let model = Model::saved("zero3-2");
    model.remove(RANK).expect(&[&format!("error missing-rank {RANK}")]);
    assert_eq!(model.check().unread.len(), 4);
    model.fixture("model.safetensors", "checkpoints/twins/zero3-2.safetensors");
    model.expect_unread(&[]).expect(&[&format!("warning missing-rank {RANK}")]);
}

#[test]
fn a_trainer_folder_is_unfinished_until_it_has_its_state() {
    for (top, within) in [("checkpoint-5", "."), ("run", "checkpoint-5"), ("renamed", ".")] {
        let model = Model::empty_at(top);
        for name in ["optimizer.pt", "training_args.bin", "pytorch_model.bin"] {
            model.fixture(&format!("{within}/{name}"), "optimizer.pt");
        }
        model.expect_one("warning unfinished-checkpoint", within, "trainer_state.json");
        model.write(&format!("{within}/trainer_state.json"), "{}").expect(&[]);
    }
}

#[test]
fn a_final_model_or_an_accelerate_checkpoint_needs_no_trainer_state() {
    let saved = Model::empty();
    saved.shard("model.safetensors", &["a"]).fixture("training_args.bin", "lone.pt").expect(&[]);
    let accelerate = Model::empty_at("checkpoint-5");
    accelerate.shard("model.safetensors", &["a"]).expect(&["warning unfinished-checkpoint ."]);
    accelerate.fixture("random_states_0.pkl", "lone.pt").expect(&[]);
}
