//! The tokens still in the running, and the filters that thin them.

use std::cmp::Ordering;

use crate::{Error, Result, Token};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub token: Token,
    pub logit: f32,
    /// Valid after [`Candidates::normalise`].
    pub probability: f32,
}

/// After a successful [`fill`](Self::fill) it is never empty, and every logit is finite.
#[derive(Clone, Debug, Default)]
pub(crate) struct Candidates(Vec<Candidate>);

fn likeliest_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

impl Candidates {
    pub fn as_slice(&self) -> &[Candidate] {
        &self.0
    }

    /// Takes the `k` likeliest tokens, in one pass that skips most blocks with a vector compare.
    pub fn fill(&mut self, logits: &[f32], k: usize) -> Result<()> {
        const BLOCK: usize = 64;
        self.0.clear();
        let mut floor = f32::NEG_INFINITY;
        for (block, values) in logits.chunks(BLOCK).enumerate() {
            // NaN compares false, so it is never skipped. No early exit, so that this vectorises.
            if values.iter().fold(true, |below, &logit| below & (logit <= floor)) {
                continue;
            }
            for (offset, &logit) in values.iter().enumerate() {
                if logit <= floor {
                    continue;
                }
                let token = Token((block * BLOCK + offset) as u32);
                if !logit.is_finite() {
                    return Err(Error::Sampling(format!("the logit of token {token} is {logit}")));
                }
                self.0.push(Candidate { token, logit, probability: 0.0 });
            }
            if self.0.len() / 2 >= k {
                self.top_k(k);
                floor = self.0[k - 1].logit;
            }
        }
        if self.0.is_empty() {
            return Err(Error::Sampling("every token is ruled out".into()));
        }
        self.top_k(k);
        Ok(())
    }

    /// When it removes any, it leaves the least likely survivor last.
    pub fn top_k(&mut self, k: usize) {
        if k < self.0.len() {
            self.0.select_nth_unstable_by(k - 1, likeliest_first);
            self.0.truncate(k);
        }
    }

    pub fn sort(&mut self) {
        self.0.sort_unstable_by(likeliest_first);
    }

    fn best_logit(&self) -> f32 {
        self.0.iter().map(|candidate| candidate.logit).fold(f32::NEG_INFINITY, f32::max)
    }

    /// Sets the probabilities, which then sum to 1.
    pub fn normalise(&mut self, temperature: f32) {
        let best = self.best_logit();
        let mut sum = 0.0;
        for candidate in &mut self.0 {
            candidate.probability = ((candidate.logit - best) / temperature).exp();
            sum += f64::from(candidate.probability);
        }
        for candidate in &mut self.0 {
            candidate.probability /= sum as f32;
        }
    }

    /// The index at which the running sum of probabilities first satisfies `enough`.
    fn index_where(&self, enough: impl Fn(f64) -> bool) -> Option<usize> {
        let mut sum = 0.0;
        self.0.iter().position(|candidate| {
            sum += f64::from(candidate.probability);
            enough(sum)
        })
    }

    pub fn top_p(&mut self, p: f32) {
        if p < 1.0 {
            self.normalise(1.0);
            // Tokens this unlikely hold under 1 - p between them, so they need no sorting.
            self.at_least((1.0 - p) / self.0.len() as f32);
            self.sort();
            if let Some(last) = self.index_where(|sum| sum >= f64::from(p)) {
                self.0.truncate(last + 1);
            }
        }
    }

    /// Keeps the tokens of this probability or more, and always the best.
    pub fn at_least(&mut self, probability: f32) {
        let best = self.0.iter().copied().min_by(likeliest_first);
        self.0.retain(|candidate| candidate.probability >= probability);
        if self.0.is_empty() {
            self.0.extend(best);
        }
    }

    pub fn min_p(&mut self, p: f32) {
        let floor = self.best_logit() + p.ln();
        self.0.retain(|candidate| candidate.logit >= floor);
    }

    pub fn typical(&mut self, p: f32) {
        if p < 1.0 {
            self.normalise(1.0);
            self.at_least(f32::MIN_POSITIVE);
            // Surprise is a constant less the logit, so the entropy lies at the mean logit.
            let mean: f64 = self.0.iter().map(|c| f64::from(c.probability * c.logit)).sum();
            let distance = |candidate: &Candidate| (candidate.logit - mean as f32).abs();
            self.0.sort_unstable_by(|a, b| distance(a).total_cmp(&distance(b)));
            if let Some(last) = self.index_where(|sum| sum > f64::from(p)) {
                self.0.truncate(last + 1);
            }
        }
    }

    pub fn tail_free(&mut self, z: f32) {
        if z < 1.0 {
            self.normalise(1.0);
            self.sort();
            let curvature = self.0.windows(3).map(|three| {
                (three[0].probability - 2.0 * three[1].probability + three[2].probability).abs()
            });
            let mut budget = z * curvature.clone().sum::<f32>();
            let mut spent = curvature.map(|share| {
                budget -= share;
                budget < 0.0
            });
            if let Some(count) = spent.position(|spent| spent) {
                self.0.truncate(count.max(1));
            }
        }
    }

    pub fn exclude_top(&mut self, threshold: f32) {
        self.normalise(1.0);
        self.sort();
        let likely = self.0.partition_point(|candidate| candidate.probability >= threshold);
        self.0.drain(..likely.saturating_sub(1));
    }

    /// Mirostat 1: the top-k whose surprise is `mu`, if the distribution follows Zipf's law.
    pub fn zipf_cut(&mut self, mu: f32, temperature: f32, vocabulary_size: usize) {
        const FITTED: usize = 100;
        let fitted = FITTED.min(self.0.len());
        self.0.select_nth_unstable_by(fitted - 1, likeliest_first);
        self.0[..fitted].sort_unstable_by(likeliest_first);
        let (mut products, mut squares) = (0.0, 0.0);
        for (rank, pair) in self.0[..fitted].windows(2).enumerate() {
            let step = ((rank + 2) as f32 / (rank + 1) as f32).ln();
            products += step * (pair[0].logit - pair[1].logit) / temperature;
            squares += step * step;
        }
        let exponent = products / squares;
        let excess = exponent - 1.0;
        let k = excess * mu.exp2() / (1.0 - (vocabulary_size as f32).powf(-excess));
        self.top_k((k.powf(exponent.recip()) as usize).max(1));
    }

    /// The candidate at `point`, from 0 up to 1, of the cumulative distribution.
    pub fn at(&self, point: f64) -> Candidate {
        // Rounding can leave the sum just short of the point.
        let likeliest = || self.0.iter().copied().min_by(likeliest_first).unwrap_or(self.0[0]);
        self.index_where(|sum| sum > point).map_or_else(likeliest, |index| self.0[index])
    }
}
