//! The tables for a mel spectrogram, where the runtime reads them from the file.

use std::f64::consts::TAU;

use super::value::Failure;

/// Far past the 128 bands of 257 bins that models use.
const MAX_VALUES: u64 = 100_000;
/// Slaney's scale is linear up to this frequency, and logarithmic above it.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

/// The symmetric window, which starts and ends at zero.
pub fn hann_window(len: u64) -> Result<Vec<f64>, Failure> {
    if !(2..=MAX_VALUES).contains(&len) {
        return Err(format!("a window has 2 to {MAX_VALUES} values, not {len}"));
    }
    let value = |at| 0.5 - 0.5 * (TAU * at as f64 / (len - 1) as f64).cos();
    Ok((0..len).map(value).collect())
}

/// Band by band, the weights of an FFT's bins: triangles of unit area, evenly spaced on Slaney's
/// scale up to half the sampling rate.
pub fn mel_filters(bands: u64, fft_len: u64, sampling_rate: u64) -> Result<Vec<f64>, Failure> {
    let bins = fft_len / 2 + 1;
    if !(1..=MAX_VALUES).contains(&bands.saturating_mul(bins)) || fft_len.min(sampling_rate) == 0 {
        return Err(format!(
            "{bands} bands of {bins} bins at {sampling_rate} Hz are not 1 to {MAX_VALUES} weights"
        ));
    }
    let step = to_mels(sampling_rate as f64 / 2.0) / (bands + 1) as f64;
    let band = |band: u64| {
        let [low, peak, high] = [0, 1, 2].map(|edge| to_hertz((band + edge) as f64 * step));
        (0..bins).map(move |bin| {
            let hertz = bin as f64 * sampling_rate as f64 / fft_len as f64;
            let height = f64::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            height.max(0.0) * 2.0 / (high - low)
        })
    };
    Ok((0..bands).flat_map(band).collect())
}

/// Above the knee, 27 mels multiply the frequency by 6.4.
fn mels_per_log() -> f64 {
    27.0 / 6.4f64.ln()
}

fn to_mels(hertz: f64) -> f64 {
    match hertz < KNEE_HERTZ {
        true => hertz * KNEE_MELS / KNEE_HERTZ,
        false => KNEE_MELS + (hertz / KNEE_HERTZ).ln() * mels_per_log(),
    }
}

fn to_hertz(mels: f64) -> f64 {
    match mels < KNEE_MELS {
        true => mels * KNEE_HERTZ / KNEE_MELS,
        false => KNEE_HERTZ * ((mels - KNEE_MELS) / mels_per_log()).exp(),
    }
}
