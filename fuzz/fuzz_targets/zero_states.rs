//! The input is a 16-bit length, the pickle of a DeepSpeed model file of that length, and the
//! pickle of an optimiser file. Both of two ranks have these, in zips that are in order.
#![no_main]

#[path = "../../crates/formats/tests/formats/stored_zip.rs"]
mod stored_zip;

use shardstore_fuzz::checkpoints::assert_sound;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((len, rest)) = input.split_first_chunk() else { return };
    let Some(pickles) = rest.split_at_checked(u16::from_le_bytes(*len).into()) else { return };
    let names: Vec<String> = (0..24).map(|key| format!("a/data/{key}")).collect();
    let [model, optimizer] = [pickles.0, pickles.1].map(|pickle| {
        let mut entries = vec![("a/data.pkl", pickle)];
        entries.extend(names.iter().map(|name| (name.as_str(), &[0; 512][..])));
        stored_zip::write(&entries)
    });
    assert_sound(&[
        ("stage2/mp_rank_00_model_states.pt", &model),
        ("stage2/zero_pp_rank_0_mp_rank_00_optim_states.pt", &optimizer),
        ("stage2/zero_pp_rank_1_mp_rank_00_optim_states.pt", &optimizer),
        ("stage3/zero_pp_rank_0_mp_rank_00_model_states.pt", &model),
        ("stage3/zero_pp_rank_1_mp_rank_00_model_states.pt", &model),
        ("stage3/zero_pp_rank_0_mp_rank_00_optim_states.pt", &optimizer),
        ("stage3/zero_pp_rank_1_mp_rank_00_optim_states.pt", &optimizer),
    ]);
});
