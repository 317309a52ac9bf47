//! Whether a stored row points the same way as a source row.
//!
//! At two bits, the size of a row's error cannot tell rounding from a row of another place. The
//! row's correlation with its source can.

/// Rows of unrelated weights stay far below this, and the coarsest types give about 0.5.
const LEAST_CORRELATION: f64 = 0.3;

/// The sums over a stored row and a source row.
#[derive(Clone, Copy, Default)]
pub struct RowSums {
    pub squared_error: f64,
    /// Of the source.
    pub squared_norm: f64,
    /// The dot product of the two.
    pub overlap: f64,
}

impl RowSums {
    pub fn of(found: &[f32], wanted: &[f32]) -> Self {
        let mut sums = Self::default();
        for (&found, &wanted) in found.iter().zip(wanted) {
            let (found, wanted) = (f64::from(found), f64::from(wanted));
            sums.squared_error += (found - wanted).powi(2);
            sums.squared_norm += wanted.powi(2);
            sums.overlap += found * wanted;
        }
        sums
    }

    pub fn add(&mut self, other: Self) {
        self.squared_error += other.squared_error;
        self.squared_norm += other.squared_norm;
        self.overlap += other.overlap;
    }

    /// The cosine of the angle between the rows, or 0 if one of them is zero.
    pub fn correlation(self) -> f64 {
        let found_squared_norm = self.squared_error - self.squared_norm + 2.0 * self.overlap;
        match found_squared_norm * self.squared_norm {
            product if product > 0.0 => self.overlap / product.sqrt(),
            _ => 0.0,
        }
    }

    /// What the source leaves unexplained of the stored row, over what it explains.
    pub fn noise_to_signal(self) -> f64 {
        (self.correlation().max(0.0).powi(-2) - 1.0).max(0.0)
    }
}

/// An encoder may flatten an outlier that holds most of a row's norm, which ruins the correlation
/// but keeps the signs. It may also give up the small weights for the outlier, which does the
/// reverse. So a row is unrelated only if it has neither.
pub fn is_unrelated(sums: RowSums, found: &[f32], wanted: &[f32]) -> bool {
    sums.correlation() < LEAST_CORRELATION && sign_correlation(found, wanted) < LEAST_CORRELATION
}

/// Over the columns where neither row is zero.
fn sign_correlation(found: &[f32], wanted: &[f32]) -> f64 {
    let pairs = found.iter().zip(wanted);
    let pairs = pairs.filter(|&(&found, &wanted)| found != 0.0 && wanted != 0.0);
    let (sum, count) = pairs.fold((0.0, 0.0), |(sum, count), (found, wanted)| {
        let agreement = found.signum() * wanted.signum();
        (sum + f64::from(agreement), count + 1.0)
    });
    sum / f64::max(count, 1.0)
}
