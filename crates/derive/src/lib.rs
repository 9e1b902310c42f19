//! Predicts a tensor from the tensors that it was made from.

use shardstore_codec::{Element, MAX_CHUNK_LEN, cast};

/// A program that no encoder wrote, or that does not fit its inputs or length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("damaged program: {0}")]
pub struct Error(&'static str);

const FLOATS: [(&str, Element); 6] = [
    ("F32", Element::F32),
    ("F16", Element::F16),
    ("BF16", Element::BF16),
    ("F64", Element::F64),
    ("F8_E4M3", Element::F8E4M3),
    ("F8_E5M2", Element::F8E5M2),
];

/// The program that casts input 0, if both dtypes are floats.
pub fn cast_program(from: &str, to: &str) -> Option<Vec<u8>> {
    let code = |dtype| FLOATS.iter().position(|&(name, _)| name == dtype).map(|code| code as u8);
    Some(vec![code(from)?, code(to)?])
}

/// Runs a program, which gives `len` bytes.
pub fn run(program: &[u8], inputs: &[&[u8]], len: usize) -> Result<Vec<u8>, Error> {
    let float = |code: u8| Some(FLOATS.get(usize::from(code))?.1);
    let (&[from, to], &[input]) = (program, inputs) else {
        return Err(Error("it is not a cast of one input"));
    };
    let (from, to) = float(from).zip(float(to)).ok_or(Error("a dtype is unknown"))?;
    if len > MAX_CHUNK_LEN || input.len() * to.width() != len * from.width() {
        return Err(Error("an input has the wrong length"));
    }
    cast(input, from, to).filter(|out| out.len() == len).ok_or(Error("the length is wrong"))
}

#[test]
fn casts() {
    let program = cast_program("F32", "BF16").unwrap();
    assert_eq!(run(&program, &[&1.5f32.to_le_bytes()], 2), Ok(vec![0xc0, 0x3f]));
}
