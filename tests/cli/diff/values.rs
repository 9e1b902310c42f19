//! The figures of `--values`, against ones worked out by hand or by a plain loop.

use std::fs;

use serde_json::{Value, json};
use shardstore_fixtures::{Model, Tensor, read_tree};

use super::{model, tuned, with_both};

fn floats(name: &str, dtype: &str, values: &[f32]) -> Tensor {
    Tensor::of_values(name, dtype, &[values.len()], values.iter().copied())
}

/// The entries of a diff of two stored models, by name.
fn measure(old: Vec<Tensor>, new: Vec<Tensor>) -> Value {
    let diff = with_both(&model(old), &model(new)).json("diff m~1 m --values");
    let entries = diff["tensors"].as_array().unwrap().iter();
    entries.map(|it| (it["name"].as_str().unwrap().to_owned(), it.clone())).collect()
}

#[track_caller]
fn assert_figures(entry: &Value, changed: usize, [max_abs, relative_l2, cosine]: [f64; 3]) {
    assert_eq!(entry["changed_elements"], changed, "{entry}");
    for (key, expected) in [("max_abs", max_abs), ("relative_l2", relative_l2), ("cosine", cosine)]
    {
        let found = entry[key].as_f64().unwrap_or(f64::NAN);
        assert!((found - expected).abs() <= 1e-9 * expected.abs(), "{key} {expected}: {entry}");
    }
}

#[track_caller]
fn assert_as_a_plain_loop(entry: &Value, old: &Tensor, new: &Tensor) {
    let (mut changed, mut max_abs, [mut aa, mut bb, mut ab, mut dd]) = (0, 0f64, [0f64; 4]);
    for (a, b) in old.values().into_iter().zip(new.values()) {
        let (a, b) = (f64::from(a), f64::from(b));
        (changed, max_abs) = (changed + usize::from(a != b), max_abs.max((a - b).abs()));
        (aa, bb, ab, dd) = (aa + a * a, bb + b * b, ab + a * b, dd + (a - b) * (a - b));
    }
    assert_figures(entry, changed, [max_abs, (dd / aa).sqrt(), ab / (aa * bb).sqrt()]);
}

#[test]
fn every_dtype_gives_the_figures_worked_out_by_hand() {
    // Each dtype's codes for 1, 2 and 4. The vector goes from [1, 2, 2, 4] to [1, 2, 4, 1].
    let integer = [1, 2, 4];
    let dtypes: [(&str, usize, [u64; 3]); 20] = [
        ("U8", 8, integer),
        ("I8", 8, integer),
        ("U16", 16, integer),
        ("I16", 16, integer),
        ("U32", 32, integer),
        ("I32", 32, integer),
        ("U64", 64, integer),
        ("I64", 64, integer),
        ("F64", 64, [1f64, 2.0, 4.0].map(f64::to_bits)),
        ("F32", 32, [0x3f80_0000, 0x4000_0000, 0x4080_0000]),
        ("BF16", 16, [0x3f80, 0x4000, 0x4080]),
        ("F16", 16, [0x3c00, 0x4000, 0x4400]),
        ("F8_E5M2", 8, [0x3c, 0x40, 0x44]),
        ("F8_E5M2FNUZ", 8, [0x40, 0x44, 0x48]),
        ("F8_E4M3", 8, [0x38, 0x40, 0x48]),
        ("F8_E4M3FNUZ", 8, [0x40, 0x48, 0x50]),
        ("F8_E8M0", 8, [127, 128, 129]),
        ("F6_E3M2", 6, [0x0c, 0x10, 0x14]),
        ("F6_E2M3", 6, [0x08, 0x10, 0x18]),
        ("F4", 4, [2, 4, 6]),
    ];
    let side = |picks: [usize; 4]| {
        dtypes.map(|(dtype, bits, codes)| {
            let bit = |at: usize| (codes[picks[at / bits]] >> (at % bits)) as u8 & 1;
            let byte = |at: usize| (0..8).map(|place| bit(8 * at + place) << place).sum();
            Tensor::new(dtype, dtype, &[4], (0..bits / 2).map(byte).collect())
        })
    };
    let entries = measure(side([0, 1, 1, 2]).into(), side([0, 1, 2, 0]).into());
    for (dtype, ..) in dtypes {
        assert_figures(&entries[dtype], 2, [3.0, 13f64.sqrt() / 5.0, 17.0 / 5.0 / 22f64.sqrt()]);
    }
}

#[test]
fn large_integers_differ_exactly_and_other_dtypes_have_no_figures() {
    let side = |step: u8| {
        let counter = (1i64 << 60) + i64::from(step);
        vec![
            Tensor::new("counter", "I64", &[], counter.to_le_bytes().into()),
            Tensor::new("complex", "C64", &[1], vec![step; 8]),
            Tensor::new("mask", "BOOL", &[2], vec![1, step]),
        ]
    };
    let entries = measure(side(0), side(1));
    assert_figures(&entries["counter"], 1, [1.0, 2f64.powi(-60), 1.0]);
    assert_figures(&entries["mask"], 1, [1.0, 1.0, 0.5f64.sqrt()]);
    assert_eq!(entries["complex"]["change"], "modified");
    assert_eq!(entries["complex"].get("changed_elements"), Some(&Value::Null));
}

#[test]
fn nan_and_inf_are_counted_and_kept_out_of_the_sums() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let old = vec![
        floats("w", "BF16", &[3.0, 4.0, nan, inf, 1.0, 1.0, 1.0, nan, 0.0]),
        floats("zeros", "F32", &[0.0, 0.0]),
    ];
    let new = vec![
        floats("w", "BF16", &[4.0, 3.0, nan, inf, nan, nan, -inf, 1.0, -0.0]),
        floats("zeros", "F32", &[0.0, 2.0]),
        floats("head", "F16", &[nan, 1.0, inf]),
    ];
    let entries = measure(old, new);
    assert_figures(&entries["w"], 6, [1.0, 2f64.sqrt() / 5.0, 24.0 / 25.0]);
    let pick = |name: &str, keys: [&str; 3]| json!(keys.map(|key| &entries[name][key]));
    assert_eq!(pick("w", ["new_nan", "new_inf", "compared_elements"]), json!([2, 1, 9]));
    assert_eq!(pick("head", ["new_nan", "new_inf", "max_abs"]), json!([1, 1, null]));
    assert_eq!(pick("zeros", ["relative_l2", "cosine", "max_abs"]), json!([null, null, 2.0]));
}

#[test]
fn an_exact_cast_is_told_from_a_real_change() {
    let fine = |name| {
        let mut values = Tensor::weights(name, "F32", &[3000], 1).values();
        values.extend([1e6, 1e-7, f32::NAN, f32::NEG_INFINITY]);
        floats(name, "F32", &values)
    };
    let mut off_by_one_bit = fine("changed").cast("BF16");
    off_by_one_bit.bytes[4000] ^= 1;
    let old = vec![fine("down"), fine("half"), fine("up").cast("BF16"), fine("changed")];
    let new = [old[0].cast("BF16"), old[1].cast("F16"), old[2].cast("F32"), off_by_one_bit];
    let entries = measure(old, new.into());
    let verdicts = ["down", "half", "up", "changed"].map(|name| &entries[name]["exact_cast"]);
    assert_eq!(verdicts, [true, true, true, false]);
    assert_eq!(
        (&entries["up"]["changed_elements"], &entries["half"]["new_inf"]),
        (&json!(0), &json!(1))
    );

    let old = Model::new(1, 1, 16);
    let sandbox = with_both(&old, &old.map(|tensor| tensor.cast("F32")));
    sandbox.run("diff m~1 m --values").says("An exact cast");
    sandbox.run("diff m~1 m").says("The weights differ").says("BF16 -> F32");
}

#[test]
fn the_figures_of_long_tensors_cover_their_unchanged_chunks_too() {
    let long = |name, seed| Tensor::weights(name, "F32", &[1500, 512], seed);
    let old = model([long("a.embed.weight", 1), long("b", 2), long("c", 3).cast("BF16")]);
    let mut grown = old.tensors[0].clone();
    for row in [0, 700, 701, 702, 1499] {
        grown.bytes[row * 2048 + 2046] ^= 4;
    }
    grown.bytes.extend(f32::NAN.to_le_bytes().repeat(2 * 512));
    grown.shape[0] += 2;
    // The second has cuts of its own, as it is no use to code it on the old one.
    let new = model([grown, long("b", 12), old.tensors[2].cast("F32").stepped(0.5, 1)]);
    let sandbox = with_both(&old, &new);

    let diff = sandbox.json("diff m~1 m --values");
    let back = sandbox.json("diff m m~1 --values");
    for (at, (old, new)) in old.tensors.iter().zip(&new.tensors).enumerate() {
        assert_as_a_plain_loop(&diff["tensors"][at], old, new);
        assert_as_a_plain_loop(&back["tensors"][at], new, old);
    }
    for sides in ["./old ./new", "./old m", "m~1 ./new"] {
        let other = sandbox.json(&format!("diff {sides} --values"));
        for (at, found) in other["tensors"].as_array().unwrap().iter().enumerate() {
            let stored = &diff["tensors"][at];
            let figures =
                ["max_abs", "relative_l2", "cosine"].map(|it| stored[it].as_f64().unwrap());
            assert_figures(found, stored["changed_elements"].as_u64().unwrap() as usize, figures);
        }
    }
    assert_eq!(diff["tensors"][0]["changed_rows"], json!([[0, 0], [700, 702], [1499, 1499]]));
    assert_eq!(diff["tensors"][0]["new_nan"], 1024);
    (sandbox.run("diff m~1 m --values --tensors a.*"))
        .says("5 of 1,500 rows changed (0, 700-702, 1499), 2 added (1500-1501)")
        .says("WARNING: 1,024 new NaN");
}

#[test]
fn only_the_changed_tensors_are_read_and_damage_in_them_is_an_error() {
    let old =
        model([Tensor::weights("large", "F32", &[1 << 16], 1), floats("small", "F32", &[1.0])]);
    let sandbox = with_both(&old, &tuned(&old, "small"));
    tuned(&old, "large").save(&sandbox.path("third"), 2);
    let packs = read_tree(&sandbox.path("store/packs"));
    let (path, mut bytes) = packs.into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    bytes[100_000] ^= 1;
    let path = sandbox.path("store/packs").join(path);
    fs::remove_file(&path).unwrap();
    fs::write(path, bytes).unwrap();

    sandbox.run("diff m~1 m --values").ends_with(0);
    sandbox.run("diff m ./third").ends_with(0);
    sandbox.run("diff m ./third --values").ends_with(1).says("large is damaged");
}
