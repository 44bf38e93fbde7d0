//! The repeated timings of one setting, and when they count as faster than another's.

/// With fewer repeats the spread is unknown.
pub const MIN_REPEATS: usize = 3;
/// A smaller gain is not worth a settings file, however steady it is.
const MIN_GAIN: f64 = 1.03;

/// Seconds, in ascending order.
#[derive(Clone, Default)]
pub struct Times(Vec<f64>);

impl Times {
    pub fn add(&mut self, seconds: f64) {
        self.0.insert(self.0.partition_point(|&known| known < seconds), seconds);
    }

    pub fn all(&self) -> &[f64] {
        &self.0
    }

    /// The time that `share` of the runs stayed below. There must be a run.
    pub fn quantile(&self, share: f64) -> f64 {
        let place = share * (self.0.len() - 1) as f64;
        let (below, above) = (self.0[place.floor() as usize], self.0[place.ceil() as usize]);
        below + (above - below) * place.fract()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Whether these are faster by more than the noise: the middle halves of the two do not overlap.
    pub fn beat(&self, other: &Self) -> bool {
        self.0.len().min(other.0.len()) >= MIN_REPEATS
            && self.quantile(0.75) < other.quantile(0.25)
            && self.median() * MIN_GAIN < other.median()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(seconds: &[f64]) -> Times {
        let mut times = Times::default();
        seconds.iter().for_each(|&seconds| times.add(seconds));
        times
    }

    #[test]
    fn only_a_steady_and_real_gain_wins() {
        let defaults = times(&[1.02, 0.98, 1.0, 1.01, 0.99]);
        assert!(times(&[0.8, 0.81, 3.0, 0.79, 0.82]).beat(&defaults), "one slow run is only noise");
        assert!(!times(&[0.5, 0.9, 1.3, 1.1, 0.8]).beat(&defaults), "the spreads overlap");
        assert!(!times(&[0.975; 5]).beat(&defaults), "the gain is too small");
        assert!(!times(&[0.1, 0.1]).beat(&defaults), "two runs show no spread");
    }
}
