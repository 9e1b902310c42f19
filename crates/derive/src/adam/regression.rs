//! Fits the factors of a sum so that its errors take few bits.

/// With fewer rows, any factors would seem to fit.
const LEAST_ROWS: usize = 16;
const ROUNDS: usize = 6;

/// Each row has the terms, their wanted sum, and the unit in which its error counts.
///
/// The cost of an error grows only with its logarithm. So this is least squares, repeated with less
/// weight on the rows that fitted badly. `None` if too few rows say anything.
pub(super) fn regress<const N: usize>(
    rows: impl Iterator<Item = ([f64; N], f64, f64)>,
) -> Option<[f64; N]> {
    let rows: Vec<([f64; N], f64)> = rows
        .map(|(terms, sum, unit)| (terms.map(|term| term / unit), sum / unit))
        .filter(|(terms, sum)| sum.is_normal() && terms.iter().all(|term| term.is_finite()))
        .collect();
    if rows.len() < LEAST_ROWS {
        return None;
    }
    let mut factors = [0.0; N];
    for _ in 0..ROUNDS {
        let error = |(terms, sum): &([f64; N], f64)| (sum - dot(terms, &factors)).powi(2);
        let mut errors: Vec<f64> = rows.iter().map(error).collect();
        let typical = *errors.select_nth_unstable_by(rows.len() / 2, f64::total_cmp).1;
        if typical == 0.0 {
            break;
        }
        let (mut matrix, mut sums) = ([[0.0; N]; N], [0.0; N]);
        for row @ (terms, sum) in &rows {
            let weight = typical / (typical + error(row));
            for ((line, total), term) in matrix.iter_mut().zip(&mut sums).zip(terms) {
                add_multiple(line, terms, weight * term);
                *total += weight * term * sum;
            }
        }
        factors = solve(matrix, sums);
    }
    factors.iter().all(|factor| factor.is_finite()).then_some(factors)
}

/// Gaussian elimination, which needs no pivoting on normal equations. A term that only repeats
/// those before it gets the factor 0.
fn solve<const N: usize>(mut matrix: [[f64; N]; N], mut sums: [f64; N]) -> [f64; N] {
    let least: [f64; N] = std::array::from_fn(|at| matrix[at][at] * 1e-13);
    let mut factors = [0.0; N];
    for at in 0..N {
        let line = matrix[at];
        for below in (at + 1..N).filter(|_| line[at] > least[at]) {
            let multiple = -matrix[below][at] / line[at];
            add_multiple(&mut matrix[below], &line, multiple);
            sums[below] += multiple * sums[at];
        }
    }
    for at in (0..N).rev().filter(|&at| matrix[at][at] > least[at]) {
        factors[at] = (sums[at] - dot(&matrix[at], &factors)) / matrix[at][at];
    }
    factors
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_multiple(sums: &mut [f64], terms: &[f64], factor: f64) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

#[test]
fn outliers_and_an_empty_term_do_not_move_the_factors() {
    let rows = (1..200).map(|at| {
        let (x, y) = (f64::from(at).sin(), f64::from(at).cos());
        ([x, 0.0, y], if at % 10 == 0 { 50.0 } else { 2.0 * x - 3.0 * y }, 1.0)
    });
    let [x, empty, y] = regress(rows.clone()).unwrap();
    assert!((x - 2.0).abs() < 1e-9 && empty == 0.0 && (y + 3.0).abs() < 1e-9, "{x} {y}");
    assert_eq!(regress(rows.take(3)), None);
}
