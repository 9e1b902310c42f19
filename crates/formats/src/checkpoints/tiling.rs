//! Checks that some boxes cover each element of a tensor exactly once, in one pass over them.
//!
//! Each position along each axis gets a random number. A box's value is the product, over its axes,
//! of the number at its end minus the number at its start. That equals the sum of the values of its
//! single elements. So if the boxes tile the tensor, their values add up to that of the whole
//! tensor. If they do not, the two sides are different polynomials, which agree with a chance below
//! 2^-54.

use std::hash::{BuildHasher, RandomState};

use crate::defect::{Defect, quoted};
use crate::dtype::element_count;

const PRIME: u128 = (1 << 61) - 1;

pub(super) struct Tiling<'a> {
    shape: &'a [u64],
    /// Seeded anew each time, so that no file can be crafted to pass.
    random: RandomState,
    sum: u128,
    elements: u128,
}

impl<'a> Tiling<'a> {
    pub fn new(shape: &'a [u64]) -> Self {
        Self { shape, random: RandomState::new(), sum: 0, elements: 0 }
    }

    /// Adds a box that lies inside the tensor.
    pub fn add(&mut self, corner: &[u64], sizes: &[u64]) {
        self.sum = (self.sum + self.product(corner, sizes)) % PRIME;
        self.elements += u128::from(element_count(sizes).unwrap_or(u64::MAX));
    }

    pub fn prove(self, name: &str) -> Result<(), Defect> {
        let (tensor, found) = (quoted(name), self.elements);
        let defect = match element_count(self.shape).map(u128::from) {
            None => {
                Defect::bad_save("bad-piece", &format!("tensor {tensor} has an impossible shape"))
            }
            Some(all) if found < all => {
                let cause = format!(
                    "a piece of tensor {tensor} is missing: {found} of its {all} elements are there"
                );
                Defect::bad_save("missing-piece", &cause)
            }
            Some(all)
                if found > all
                    || self.sum != self.product(&vec![0; self.shape.len()], self.shape) =>
            {
                Defect::bad_save(
                    "overlapping-pieces",
                    &format!("pieces of tensor {tensor} overlap"),
                )
            }
            Some(_) => return Ok(()),
        };
        Err(defect.about(name))
    }

    fn product(&self, corner: &[u64], sizes: &[u64]) -> u128 {
        let number =
            |axis: usize, position: u64| u128::from(self.random.hash_one((axis, position))) % PRIME;
        (corner.iter().zip(sizes).enumerate()).fold(1, |product, (axis, (&start, &size))| {
            product * (PRIME + number(axis, start + size) - number(axis, start)) % PRIME
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_three_boxes_of_a_small_matrix_pass_only_if_counting_agrees() {
        let ranges =
            |extent: u64| (0..extent).flat_map(move |a| (a + 1..=extent).map(move |b| (a, b - a)));
        let boxes: Vec<_> =
            ranges(2).flat_map(|y| ranges(3).map(move |x| ([y.0, x.0], [y.1, x.1]))).collect();
        for choice in 0..boxes.len().pow(3) {
            let (mut tiling, mut counts) = (Tiling::new(&[2, 3]), [0; 6]);
            for (corner, sizes) in
                [0, 1, 2].map(|at| boxes[choice / boxes.len().pow(at) % boxes.len()])
            {
                tiling.add(&corner, &sizes);
                for at in 0..sizes[0] * sizes[1] {
                    counts
                        [((corner[0] + at / sizes[1]) * 3 + corner[1] + at % sizes[1]) as usize] +=
                        1;
                }
            }
            assert_eq!(tiling.prove("w").is_ok(), counts == [1; 6], "{counts:?}");
        }
    }
}
