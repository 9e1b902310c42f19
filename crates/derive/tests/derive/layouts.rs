//! Targets that hold their sources' elements in another arrangement, under other names.

use shardstore_derive::Kind;

use super::*;

fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| values.iter().skip(column).step_by(columns).copied()).collect()
}

/// llama.cpp's order for the rows of heads of `head` rows.
fn permuted(values: &[f32], head: usize, columns: usize) -> Vec<f32> {
    let rows: Vec<_> = values.chunks(columns).collect();
    let pairs =
        rows.chunks(head).flat_map(|rows| (0..head / 2).map(|at| [rows[at], rows[at + head / 2]]));
    pairs.flatten().flatten().copied().collect()
}

/// Holds that each side is found in the other, for comparing and for storing, and predicted exactly.
fn assert_both_ways(first: &Memory, second: &Memory) {
    assert_found(first, second);
    assert_found(second, first);
}

fn assert_found(sources: &Memory, targets: &Memory) {
    for purpose in [Purpose::Storing, Purpose::Comparing] {
        for (at, found) in find_all(purpose, sources, targets).iter().enumerate() {
            let (name, target) = (&targets.list[at].name, &targets.bytes[at]);
            let found = found.as_ref().unwrap_or_else(|| panic!("{name} has no source"));
            assert_eq!((found.kind(), found.agreement()), (Kind::Rearranged, 1.0), "{name}");
            for rows in [7, 1 << 20] {
                assert!(predict(sources, found, target, rows).0 == *target, "{name}");
            }
        }
    }
}

#[test]
fn transposed_and_permuted() {
    let (mut first, mut second) = (Memory::default(), Memory::default());
    for layer in 0..3 {
        let [square, wide, query, bias] =
            [70 * 70, 45 * 130, 192 * 40, 192].map(|count| noise(layer + count as u64, count));
        first.add(0, &format!("h.{layer}.proj"), "F32", &[70, 70], &square);
        second.add(0, &format!("blk.{layer}.out"), "F16", &[70, 70], &transposed(&square, 70));
        first.add(0, &format!("h.{layer}.fc"), "F32", &[45, 130], &wide);
        second.add(0, &format!("MatMul_{layer}"), "BF16", &[130, 45], &transposed(&wide, 130));
        first.add(0, &format!("h.{layer}.query"), "BF16", &[192, 40], &query);
        second.add(0, &format!("blk.{layer}.q"), "F16", &[192, 40], &permuted(&query, 48, 40));
        first.add(0, &format!("h.{layer}.query_bias"), "BF16", &[192], &bias);
        second.add(0, &format!("blk.{layer}.q_bias"), "F32", &[192], &permuted(&bias, 48, 1));
    }
    assert_both_ways(&first, &second);
}

#[test]
fn fused_and_split_projections() {
    for (transpose, permute) in [(false, false), (true, false), (false, true), (true, true)] {
        let (mut fused, mut split) = (Memory::default(), Memory::default());
        for layer in 0..3 {
            let all = noise(layer, 192 * 80);
            let name = format!("layers.{layer}.attn.qkv");
            if transpose {
                fused.add(0, &name, "BF16", &[80, 192], &transposed(&all, 80));
            } else {
                fused.add(0, &name, "BF16", &[192, 80], &all);
            }
            for (part, rows) in [("q", 0..128), ("k", 128..160), ("v", 160..192)] {
                let values = &all[rows.start * 80..rows.end * 80];
                let values =
                    if permute && part != "v" { permuted(values, 16, 80) } else { values.into() };
                split.add(
                    0,
                    &format!("blk.{layer}.attn_{part}"),
                    "F16",
                    &[rows.len() as u64, 80],
                    &values,
                );
            }
        }
        assert_found(&fused, &split);
        // Permuted columns are not a layout that any tool writes.
        if !(transpose && permute) {
            assert_found(&split, &fused);
        }
    }
}

#[test]
fn stacked_and_separate_experts() {
    let mut sides = [(); 4].map(|()| Memory::default());
    let [separate, stacked, fused, fused_transposed] = &mut sides;
    for layer in 0..2 {
        let experts: Vec<_> =
            (0..12).map(|expert| noise(100 * layer + expert, 2 * 48 * 96)).collect();
        for (half, part) in ["gate", "up"].into_iter().enumerate() {
            let parts: Vec<_> =
                experts.iter().map(|both| &both[half * 48 * 96..][..48 * 96]).collect();
            for (expert, values) in parts.iter().enumerate() {
                separate.add(
                    0,
                    &format!("layers.{layer}.experts.{expert}.{part}"),
                    "BF16",
                    &[48, 96],
                    values,
                );
            }
            stacked.add(
                0,
                &format!("blk.{layer}.{part}_exps"),
                "F16",
                &[12, 48, 96],
                &parts.concat(),
            );
        }
        let name = format!("layers.{layer}.experts.gate_up");
        fused.add(0, &name, "BF16", &[12, 96, 96], &experts.concat());
        let mirrored: Vec<_> = experts.iter().flat_map(|both| transposed(both, 96)).collect();
        fused_transposed.add(0, &name, "BF16", &[12, 96, 96], &mirrored);
    }
    for (at, first) in sides.iter().enumerate() {
        sides[..at].iter().for_each(|second| assert_both_ways(first, second));
    }
}

#[test]
fn a_padded_vocabulary() {
    let (mut plain, mut padded, mut values) =
        (Memory::default(), Memory::default(), noise(1, 1000 * 64));
    values[..64].fill(0.0);
    plain.add(0, "embed_tokens.weight", "BF16", &[1000, 64], &values);
    values.resize(1024 * 64, 0.0);
    padded.add(0, "token_embd.weight", "F16", &[1024, 64], &values);
    assert_both_ways(&plain, &padded);
}

#[test]
fn an_unknown_order_that_keeps_the_first_rows_is_not_paired() {
    let (mut by_head, mut by_role) = (Memory::default(), Memory::default());
    let blocks: Vec<_> = (0..12).map(|block| noise(block, 64 * 32)).collect();
    let regrouped: Vec<_> = (0..12).map(|at| &blocks[at % 4 * 3 + at / 4][..]).collect();
    by_head.add(0, "query_key_value", "BF16", &[768, 32], &blocks.concat());
    by_role.add(0, "attn_qkv", "F16", &[768, 32], &regrouped.concat());
    assert!(find_all(Purpose::Comparing, &by_head, &by_role)[0].is_none());
}

#[test]
fn a_range_must_be_whole_rows_of_the_tensor() {
    let found = real_tools::derive(Purpose::Storing, &fixtures(&["source"]), "Q4_K.gguf").0;
    assert_eq!(found.alignment(), 144);
    for range in [0..0, 0..100, 1..145, 0..17 * 144] {
        assert!(found.inputs(range).is_err());
    }
    assert!(found.program(0..144, &[&[0; 8 * 512]], &[0; 100]).is_err());
    assert!(found.program(0..144, &[&[0; 100]], &[0; 144]).is_err());
}

#[test]
fn blocks_whose_length_the_shapes_leave_open() {
    // Two blocks over 192 rows or columns are 128 and 64 long, though 96 would fit too.
    for (rows, columns) in [(192, 576), (576, 192), (192, 192)] {
        let (values, across) = (noise(1, rows * columns), columns.div_ceil(128));
        let scales = (0..rows.div_ceil(128) * across).map(|cell| 2f32.powi(cell as i32 % 3 - 10));
        let scales = Vec::from_iter(scales);
        let codes = values.iter().enumerate().map(|(at, value)| {
            let scale = scales[at / columns / 128 * across + at % columns / 128];
            (value / scale).round_ties_even() as i8 as u8
        });
        let (mut source, mut target) = (Memory::default(), Memory::default());
        let shape = vec![rows as u64, columns as u64];
        source.add(0, "k.weight", "BF16", &shape, &values);
        target.bytes.push(codes.collect());
        target.list.push(Tensor { name: "k.weight".into(), dtype: "I8".into(), shape, set: 0 });
        let grid = [rows.div_ceil(128) as u64, across as u64];
        target.add(0, "k.weight_scale_inv", "F32", &grid, &scales);

        let found = find_all(Purpose::Storing, &source, &target).remove(0).unwrap();
        let (prediction, _) = predict(&source, &found, &target.bytes[0], 64);
        assert!(prediction == target.bytes[0], "{rows} by {columns}");
    }
}
