//! How near two samples are. Values that are not finite count as zero.

fn pairs<'a>(first: &'a [f32], second: &'a [f32]) -> impl Iterator<Item = (f64, f64)> + 'a {
    let finite = |value: f32| if value.is_finite() { f64::from(value) } else { 0.0 };
    first.iter().zip(second).map(move |(&a, &b)| (finite(a), finite(b)))
}

pub(super) fn is_constant(values: &[f32]) -> bool {
    values.iter().all(|&value| value == values[0])
}

/// The squared error, as a share of the target's square.
pub(super) fn error(source: &[f32], target: &[f32]) -> f64 {
    let sums = |(error, size), (a, b): (f64, f64)| (error + (a - b) * (a - b), size + b * b);
    let (error, size) = pairs(source, target).fold((0.0, 0.0), sums);
    if error == 0.0 { 0.0 } else { error / size }
}

/// One less the correlation: near 0 for a lossy copy at any scale, and near 1 for strangers.
pub(super) fn distance(source: &[f32], target: &[f32]) -> f64 {
    if is_constant(source) || is_constant(target) || source.len() < 8 {
        return if error(source, target) < 1e-4 { 0.0 } else { 1.0 };
    }
    let count = source.len() as f64;
    let means = pairs(source, target).fold((0.0, 0.0), |sums, (a, b)| (sums.0 + a, sums.1 + b));
    let (mut both, mut first, mut second) = (0.0, 0.0, 0.0);
    for (a, b) in pairs(source, target).map(|(a, b)| (a - means.0 / count, b - means.1 / count)) {
        (both, first, second) = (both + a * b, first + a * a, second + b * b);
    }
    1.0 - both / (first * second).sqrt().max(f64::MIN_POSITIVE)
}

/// The `slope` for which `target` is nearest to `base + slope * direction`, if the direction
/// explains a fair part of what lies between them.
///
/// With `rounded_as_floats`, small values count for more, since floats round those less.
pub(super) fn slope(
    (base, direction): (&[f32], &[f32]),
    target: &[f32],
    rounded_as_floats: bool,
) -> Option<f64> {
    let mean_square = pairs(target, target).map(|(a, b)| a * b).sum::<f64>() / target.len() as f64;
    let (mut both, mut along, mut between) = (0.0, 0.0, 0.0);
    for ((base, step), (target, _)) in pairs(base, direction).zip(pairs(target, target)) {
        let size = base * base + step * step + mean_square / 1000.0;
        let (weight, gap) = (if rounded_as_floats { size.recip() } else { 1.0 }, target - base);
        both += weight * step * gap;
        along += weight * step * step;
        between += weight * gap * gap;
    }
    (both * both > 0.04 * along * between).then(|| both / along)
}
