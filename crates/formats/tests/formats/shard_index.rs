use shardstore_formats::{ShardIndex, ShardIndexError};

const MAP: &str = r#""weight_map": {"é": "two", "b": "one", "c": "two"}"#;

fn with_metadata(metadata: &str) -> String {
    format!("{{\n\"metadata\": {metadata},\n{MAP}\n}}\n")
}

#[test]
fn shards_and_tensors_keep_their_order() {
    let index = ShardIndex::parse(format!("{{{MAP}}}").as_bytes()).unwrap();
    assert_eq!(index.shards, ["two", "one"]);
    assert_eq!(index.weight_map, [("é".into(), 0), ("b".into(), 1), ("c".into(), 0)]);
    assert_eq!(index.total_size, None);
}

#[test]
fn the_encodings_of_windows_editors_change_nothing() {
    let plain = with_metadata(r#"{"total_size": 12}"#);
    let marked = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
    let expected = ShardIndex::parse(plain.as_bytes()).unwrap();
    for bytes in [marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(ShardIndex::parse(&bytes).as_ref(), Ok(&expected));
    }
}

#[test]
fn odd_metadata_is_never_refused() {
    for (metadata, total_size) in [
        (r#"{"total_size": 12, "total_parameters": 3}"#, Some(12)),
        (r#"{"total_size": 1.2e1}"#, Some(12)),
        (r#"{"total_size": "12"}"#, Some(12)),
        (r#"{"total_size": 12.5}"#, None),
        (r#"{"total_size": -1}"#, None),
        (r#"{"total_size": "12 GB"}"#, None),
        (r#"{"total_size": [12]}"#, None),
        (r#"{"total_size": 1, "total_size": 12}"#, Some(12)),
        (r#"{"total_size": NaN}"#, None),
        (r#"{"range": [-Infinity, Infinity], "total_size": 12}"#, Some(12)),
        ("null", None),
        ("[]", None),
        (r#""none""#, None),
    ] {
        let index = ShardIndex::parse(with_metadata(metadata).as_bytes());
        assert_eq!(index.map(|index| index.total_size), Ok(total_size), "{metadata}");
    }
}

#[test]
fn pythons_words_for_floats_are_left_alone_in_names() {
    let index = br#"{"metadata": {"loss": NaN}, "weight_map": {"a\"NaN\\": "Infinity"}}"#;
    let index = ShardIndex::parse(index).unwrap();
    assert_eq!((&*index.weight_map[0].0, &*index.shards[0]), (r#"a"NaN\"#, "Infinity"));
}

#[test]
fn an_index_cut_anywhere_is_called_cut_off() {
    let whole = with_metadata(r#"{"total_size": 12, "a": null}"#);
    for len in 0..whole.trim_end().len() {
        assert_eq!(ShardIndex::parse(&whole.as_bytes()[..len]), Err(ShardIndexError::CutOff));
    }
}

#[test]
fn other_content_is_invalid() {
    let deep = format!(r#"{{"weight_map": {}"#, "[".repeat(100_000));
    for text in ["{}", "<html>", r#"{"weight_map": {"a": 1}}"#, r#"[null, {"a": "b"}]"#, &deep] {
        assert!(matches!(ShardIndex::parse(text.as_bytes()), Err(ShardIndexError::Invalid(_))));
    }
}
