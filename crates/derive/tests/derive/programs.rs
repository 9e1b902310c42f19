//! Programs as part of the store's format: pinned, and safe to run when damaged.

use shardstore_derive::{Purpose, cast_program};

use super::real_tools::{CASES, derive};
use super::*;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

struct Golden {
    /// Its line in `programs.txt`, up to the checksums.
    label: String,
    program: Vec<u8>,
    inputs: Vec<Vec<u8>>,
    len: usize,
}

/// Each line has a name, a length, the inputs as fixture and place, a program, and two checksums.
fn goldens() -> Vec<(Golden, String)> {
    let text = std::fs::read_to_string(fixture("programs.txt")).unwrap();
    let read = |line: &str| {
        let (label, sums) = line.split_once(" = ").unwrap();
        let [_, len, inputs, program] = label.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let input = |input: &str| {
            let (name, place) = input.split_once(':').unwrap();
            fixtures(&[name]).bytes.swap_remove(place.parse().unwrap())
        };
        let byte = |at| u8::from_str_radix(&program[at..at + 2], 16).unwrap();
        let golden = Golden {
            label: label.into(),
            program: (0..program.len()).step_by(2).map(byte).collect(),
            inputs: inputs.split(',').map(input).collect(),
            len: len.parse().unwrap(),
        };
        (golden, sums.to_owned())
    };
    text.lines().map(read).collect()
}

impl Golden {
    /// The checksums of what it makes of its inputs, and of inputs with NaNs, infinities, zeros,
    /// subnormals and huge values among them.
    fn sums(&self) -> String {
        let mut hostile = self.inputs.clone();
        for input in &mut hostile {
            let odd =
                [0x7fc1, 0xffff, 0x7f80, 0xff80, 0x8000, 0x0001, 0x7f7f, 0x5f7f, 0x4780, 0x3300];
            for (at, word) in input.as_chunks_mut().0.iter_mut().enumerate() {
                match at / 256 % 4 {
                    0 if at % 37 == 1 => *word = u16::to_le_bytes(odd[at / 37 % odd.len()]),
                    1 => word[1] &= 0x80,
                    2 => *word = (at as u16).wrapping_mul(40_503).to_le_bytes(),
                    _ => {}
                }
            }
        }
        let sum = |inputs| crc32fast::hash(&run(&self.program, &slices(inputs), self.len).unwrap());
        format!("{:08x} {:08x}", sum(&self.inputs), sum(&hostile))
    }
}

/// A line that is there is never changed, since stores hold programs like it.
#[test]
fn programs_give_their_pinned_bytes_with_both_kinds_of_kernel() {
    let goldens = goldens();
    for (golden, sums) in &goldens {
        assert_eq!(golden.sums(), *sums, "{}", golden.label);
        assert_eq!(with_plain_kernels(|| golden.sums()), *sums, "{}", golden.label);
    }
    let mut missing = String::new();
    for (name, files, _) in CASES {
        if goldens.iter().any(|(golden, _)| golden.label.starts_with(&format!("{name} "))) {
            continue;
        }
        let sources = fixtures(files);
        let (found, target) = derive(Purpose::Storing, &sources, name);
        let (len, whole) = (target.len(), 0..target.len() as u64);
        let inputs = sources.gather(&found, whole.clone());
        let program = found.program(whole, &slices(&inputs), &target).unwrap().unwrap();
        let place = |&at: &usize| {
            let set = sources.list[at].set;
            let place = sources.list[..at].iter().filter(|other| other.set == set).count();
            format!("{}:{place}", files[set as usize])
        };
        let places: Vec<_> = found.sources().iter().map(place).collect();
        let label = format!("{name} {len} {} {}", places.join(","), hex(&program));
        let golden = Golden { label, program, inputs, len };
        missing += &format!("{} = {}\n", golden.label, golden.sums());
    }
    assert!(missing.is_empty(), "add these lines to programs.txt:\n{missing}");
}

#[test]
fn a_damaged_program_gives_an_error_or_the_right_length() {
    let mut random = fastrand::Rng::with_seed(1);
    for (Golden { program, inputs, len, .. }, _) in goldens() {
        let inputs = slices(&inputs);
        for cut in 0..program.len() {
            assert!(run(&program[..cut], &inputs, len).is_err());
        }
        assert!(run(&[&program[..], &[0]].concat(), &inputs, len).is_err());
        assert!(run(&program, &inputs[1..], len).is_err());
        assert!(run(&program, &[&[&inputs[0][2..]], &inputs[1..]].concat(), len).is_err());
        for other in [0, len - 1, len / 2, usize::MAX] {
            assert!(run(&program, &inputs, other).is_err());
        }
        for _ in 0..2000 {
            let mut damaged = program.clone();
            for _ in 0..random.usize(1..3) {
                let (reach, small) = (if random.bool() { 48 } else { usize::MAX }, random.bool());
                damaged[random.usize(..program.len().min(reach))] =
                    random.u8(..=if small { 20 } else { 255 });
            }
            let result = run(&damaged, &inputs, len);
            assert!(result.as_ref().map_or(true, |bytes| bytes.len() == len));
            assert!(
                result == with_plain_kernels(|| run(&damaged, &inputs, len)),
                "{}",
                hex(&damaged)
            );
        }
    }
}

#[test]
fn a_cast_is_the_codecs_for_every_bit_pattern() {
    let floats = [
        ("F8_E4M3", Element::F8E4M3),
        ("F8_E5M2", Element::F8E5M2),
        ("F16", Element::F16),
        ("BF16", Element::BF16),
        ("F32", Element::F32),
        ("F64", Element::F64),
    ];
    let input: Vec<_> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for ((from_name, from), (to_name, to)) in floats.iter().flat_map(|&a| floats.map(|b| (a, b))) {
        let (program, wanted) =
            (cast_program(from_name, to_name).unwrap(), cast(&input, from, to).unwrap());
        assert!(run(&program, &[&input], wanted.len()).unwrap() == wanted);
        assert_eq!(run(&program, &[&[]], 0), Ok(Vec::new()));
    }
    assert_eq!(cast_program("F32", "BF16").unwrap(), [2, 1, 1, 0, 0, 1, 0, 0]);
    assert_eq!(cast_program("F32", "I8").or(cast_program("Q4_0", "F32")), None);
}
