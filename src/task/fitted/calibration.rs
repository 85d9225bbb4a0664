//! From ridge's scores to probabilities, and from those to a confidence.

use faer::MatRef;

/// The range in which the sharpness is sought.
const SHARPNESS: [f64; 2] = [1.0, 100.0];
const SEARCH_STEPS: usize = 16;

/// How suddenly confidence falls around the usual length: to 96% at 0.85 of it, and to 13% at 1.1.
const STEEPNESS: f64 = 20.0;

/// `logit = sharpness × score + bias[value]`
pub struct Calibration {
    pub sharpness: f32,
    /// Sums to zero, as scores do.
    pub bias: Vec<f32>,
    /// The held-out rows' summed cross-entropy.
    pub loss: f64,
}

impl Calibration {
    /// The sharpness that best predicts `labels` from their held-out `scores`. `counts` are each value's examples.
    pub fn fit(scores: MatRef<f32>, labels: &[usize], counts: &[usize]) -> Self {
        let total = (counts.iter().sum::<usize>() + counts.len()) as f32;
        let shares: Vec<f32> = counts.iter().map(|&count| (count + 1) as f32 / total).collect();
        let at = |log_sharpness: f64| Self::with(log_sharpness.exp() as f32, scores, labels, &shares);
        let [mut low, mut high] = SHARPNESS.map(f64::ln);
        for _ in 0..SEARCH_STEPS {
            let third = (high - low) / 3.0;
            if at(low + third).loss <= at(high - third).loss { high -= third } else { low += third }
        }
        at(low)
    }

    /// Ridge pulls a score towards its value's share, and sharpening that too would bury a rare value. So only the
    /// rest is sharpened, and the share comes back as a prior. Its root serves better than itself: wrong labels hurt a
    /// rare value most.
    fn with(sharpness: f32, scores: MatRef<f32>, labels: &[usize], shares: &[f32]) -> Self {
        let bias: Vec<f32> = shares.iter().map(|share| share.sqrt().ln() - sharpness * share).collect();
        let mean = bias.iter().sum::<f32>() / bias.len() as f32;
        let mut calibration = Self { sharpness, bias: bias.iter().map(|bias| bias - mean).collect(), loss: 0.0 };
        // A few rows that are all right do not prove certainty, so each label is doubted by about one row's worth.
        let doubt = 1.0 / (labels.len() + 2) as f64;
        for (row, &label) in labels.iter().enumerate() {
            let logits = calibration.logits(scores.row(row).iter().copied());
            let highest = logits.iter().copied().fold(f32::MIN, f32::max);
            let log_total = highest + logits.iter().map(|logit| (logit - highest).exp()).sum::<f32>().ln();
            // Logits sum to zero, so the doubted share, spread over all values, adds no term.
            calibration.loss += f64::from(log_total) - (1.0 - doubt) * f64::from(logits[label]);
        }
        calibration
    }

    pub fn logits(&self, scores: impl Iterator<Item = f32>) -> Vec<f32> {
        scores.zip(&self.bias).map(|(score, bias)| self.sharpness * score + bias).collect()
    }
}

/// The length of standardised features, which is their distance from the examples' mean, past which a ticket is unlike
/// the examples: three standard deviations up, on a log scale, and above all but one in 200 of them.
pub fn usual_length(lengths: &[f64]) -> f64 {
    let mut logs: Vec<f64> = lengths.iter().map(|length| length.ln()).collect();
    logs.sort_by(f64::total_cmp);
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    let deviation = (logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / count).sqrt().max(0.05);
    // A new ticket lies further out than those that the mean and scale were taken from, as in Student's t.
    let newcomer = ((count + 1.0) / (count - 3.0).max(1.0)).sqrt();
    (mean + 3.0 * deviation).max(logs[logs.len() * 199 / 200]).exp() * newcomer
}

/// The chance that every field is right, from each one's, lowered for a ticket that is unlike the examples.
pub fn confidence(probabilities: impl Iterator<Item = f64>, length: f64, usual_length: f64) -> f64 {
    probabilities.product::<f64>() / (1.0 + (length / usual_length).powf(STEEPNESS))
}
