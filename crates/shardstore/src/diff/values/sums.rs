//! The sums from which the figures of a tensor follow.

/// Independent running sums, which lets the compiler keep them in vector registers.
const LANES: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sums {
    pub changed: u64,
    pub new_nan: u64,
    pub new_inf: u64,
    pub max_abs: f64,
    pub old_squares: f64,
    pub new_squares: f64,
    pub products: f64,
    pub difference_squares: f64,
}

impl Sums {
    /// Of two equally long runs of elements.
    pub fn of(old: &[f64], new: &[f64]) -> Self {
        let ((old_lanes, old_rest), (new_lanes, new_rest)) = (old.as_chunks(), new.as_chunks());
        let mut sums = Self::of_finite(old_lanes, new_lanes);
        // One NaN or Inf among the elements shows in the sum of their squares.
        if !(sums.old_squares + sums.new_squares).is_finite() {
            return Self::one_by_one(old, new);
        }
        sums.add(Self::one_by_one(old_rest, new_rest));
        sums
    }

    fn of_finite(old: &[[f64; LANES]], new: &[[f64; LANES]]) -> Self {
        let [mut max_abs, mut old_squares, mut new_squares, mut products, mut difference_squares] =
            [[0.0; LANES]; 5];
        let mut changed = [0u64; LANES];
        for (old, new) in old.iter().zip(new) {
            for lane in 0..LANES {
                let (old, new) = (old[lane], new[lane]);
                let distance = (new - old).abs();
                changed[lane] += u64::from(old != new);
                max_abs[lane] = if max_abs[lane] > distance { max_abs[lane] } else { distance };
                old_squares[lane] += old * old;
                new_squares[lane] += new * new;
                products[lane] += old * new;
                difference_squares[lane] += distance * distance;
            }
        }
        // `black_box` hides the sums across lanes below, which would keep the compiler from
        // vectorising the loop.
        let (changed, max_abs, sums) = std::hint::black_box((
            changed,
            max_abs,
            [old_squares, new_squares, products, difference_squares],
        ));
        let [old_squares, new_squares, products, difference_squares] =
            sums.map(|lanes| lanes.iter().sum());
        Self {
            changed: changed.iter().sum(),
            max_abs: max_abs.into_iter().fold(0.0, f64::max),
            old_squares,
            new_squares,
            products,
            difference_squares,
            ..Self::default()
        }
    }

    fn one_by_one(old: &[f64], new: &[f64]) -> Self {
        let mut sums = Self::default();
        old.iter().zip(new).for_each(|(&old, &new)| sums.add(Self::of_one(old, new, new - old)));
        sums
    }

    /// `difference` is given apart, since that of two large integers is lost in `f64`.
    pub fn of_one(old: f64, new: f64, difference: f64) -> Self {
        if !old.is_finite() || !new.is_finite() {
            return Self {
                changed: differ(old, new).into(),
                new_nan: (new.is_nan() && !old.is_nan()).into(),
                new_inf: (new.is_infinite() && !old.is_infinite()).into(),
                ..Self::default()
            };
        }
        Self {
            changed: (difference != 0.0).into(),
            max_abs: difference.abs(),
            old_squares: old * old,
            new_squares: new * new,
            products: old * new,
            difference_squares: difference * difference,
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: Self) {
        self.changed += other.changed;
        self.new_nan += other.new_nan;
        self.new_inf += other.new_inf;
        self.max_abs = self.max_abs.max(other.max_abs);
        self.old_squares += other.old_squares;
        self.new_squares += other.new_squares;
        self.products += other.products;
        self.difference_squares += other.difference_squares;
    }
}

pub(super) fn differ(old: f64, new: f64) -> bool {
    old != new && !(old.is_nan() && new.is_nan())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_agree_with_the_plain_loop() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in [0, 1, 2, 7, 64, 1001] {
            // Sums of small whole numbers are exact in any order.
            let mut draw = || Vec::from_iter((0..len).map(|_| f64::from(rng.i32(-3..4))));
            let (old, new) = (draw(), draw());
            assert_eq!(Sums::of(&old, &new), Sums::one_by_one(&old, &new), "{len} elements");
        }
    }
}
