use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Dry, Sampler};
use crate::{Error, Result, Token};

/// Adaptive truncation that holds the surprise of the text near a target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mirostat {
    /// Leaves the choice to top-k and the other filters, whatever the model's metadata says.
    Off,
    /// Mirostat 1, which fits Zipf's law to choose a top-k.
    V1 {
        /// The target surprise in bits, usually 5.
        tau: f32,
        /// The learning rate, usually 0.1.
        eta: f32,
    },
    /// Mirostat 2, which drops tokens that are too surprising.
    V2 {
        /// The target surprise in bits, usually 5.
        tau: f32,
        /// The learning rate, usually 0.1.
        eta: f32,
    },
}

/// Makes a user's sampler afresh.
#[derive(Clone)]
pub(crate) struct Custom(pub Arc<dyn Fn() -> Box<dyn Sampler> + Send + Sync>);

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sampler")
    }
}

/// Sampling settings, of a call or of a model. `None` leaves a choice to the next in line.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub temperature: Option<f32>,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub typical: Option<f32>,
    pub tail_free: Option<f32>,
    pub xtc_probability: Option<f32>,
    pub xtc_threshold: Option<f32>,
    pub mirostat: Option<Mirostat>,
    pub repetition_penalty: Option<f32>,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    pub penalty_window: Option<usize>,
    pub dry: Option<Dry>,
    pub biases: Vec<(Token, f32)>,
    pub custom: Vec<Custom>,
}

type Bounds = (RangeInclusive<f32>, &'static str);

const FRACTION: Bounds = (0.0..=1.0, "from 0 to 1");
const FINITE: Bounds = (f32::MIN..=f32::MAX, "finite");
const NOT_NEGATIVE: Bounds = (0.0..=f32::MAX, "finite and at least 0");
const POSITIVE: Bounds = (f32::MIN_POSITIVE..=f32::MAX, "finite and above 0");

impl Settings {
    /// Reads `general.sampling.*`. A value that is out of range counts as absent.
    pub fn from_metadata<'a>(metadata: impl Fn(&str) -> Option<&'a str>) -> Self {
        let number = |name: &str, bounds: Bounds| {
            let value = metadata(&format!("general.sampling.{name}"))?.trim().parse().ok()?;
            bounds.0.contains(&value).then_some(value)
        };
        let tau = number("mirostat_tau", NOT_NEGATIVE).unwrap_or(5.0);
        let eta = number("mirostat_eta", NOT_NEGATIVE).unwrap_or(0.1);
        Self {
            temperature: number("temp", NOT_NEGATIVE),
            // A negative k means all tokens, as 0 does. A negative window means the whole text.
            top_k: number("top_k", FINITE).map(|k| k as usize),
            penalty_window: number("penalty_last_n", FINITE)
                .map(|n| if n < 0.0 { usize::MAX } else { n as usize }),
            top_p: number("top_p", FRACTION),
            min_p: number("min_p", FRACTION),
            xtc_probability: number("xtc_probability", FRACTION),
            xtc_threshold: number("xtc_threshold", FRACTION),
            repetition_penalty: number("penalty_repeat", POSITIVE),
            mirostat: match number("mirostat", FINITE) {
                Some(1.0) => Some(Mirostat::V1 { tau, eta }),
                Some(2.0) => Some(Mirostat::V2 { tau, eta }),
                _ => None,
            },
            ..Self::default()
        }
    }

    /// Fills the gaps from a model's defaults.
    pub fn or(mut self, model: &Self) -> Self {
        if self.temperature != Some(0.0) {
            self.temperature = self.temperature.or(model.temperature);
            self.top_k = self.top_k.or(model.top_k);
            self.top_p = self.top_p.or(model.top_p);
            self.min_p = self.min_p.or(model.min_p);
            self.xtc_probability = self.xtc_probability.or(model.xtc_probability);
            self.xtc_threshold = self.xtc_threshold.or(model.xtc_threshold);
            self.mirostat = self.mirostat.or(model.mirostat);
            self.repetition_penalty = self.repetition_penalty.or(model.repetition_penalty);
            self.penalty_window = self.penalty_window.or(model.penalty_window);
        }
        self
    }

    pub fn check(&self) -> Result<()> {
        let (tau, eta) = match self.mirostat {
            Some(Mirostat::V1 { tau, eta } | Mirostat::V2 { tau, eta }) => (Some(tau), Some(eta)),
            _ => (None, None),
        };
        let dry = self.dry.as_ref();
        let settings = [
            ("temperature", self.temperature, NOT_NEGATIVE),
            ("top_p", self.top_p, FRACTION),
            ("min_p", self.min_p, FRACTION),
            ("typical", self.typical, FRACTION),
            ("tail_free", self.tail_free, FRACTION),
            ("the XTC probability", self.xtc_probability, FRACTION),
            ("the XTC threshold", self.xtc_threshold, FRACTION),
            ("Mirostat's tau", tau, NOT_NEGATIVE),
            ("Mirostat's eta", eta, NOT_NEGATIVE),
            ("repetition_penalty", self.repetition_penalty, POSITIVE),
            ("frequency_penalty", Some(self.frequency_penalty), FINITE),
            ("presence_penalty", Some(self.presence_penalty), FINITE),
            ("the DRY multiplier", dry.map(|dry| dry.multiplier), NOT_NEGATIVE),
            ("the DRY base", dry.map(|dry| dry.base), (1.0..=f32::MAX, "finite and at least 1")),
        ];
        let biases = self.biases.iter().map(|&(_, bias)| {
            let bounds = (f32::NEG_INFINITY..=f32::MAX, "finite or negative infinity");
            ("a logit bias", Some(bias), bounds)
        });
        for (name, value, (range, wanted)) in settings.into_iter().chain(biases) {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                return Err(Error::InvalidArgument(format!(
                    "{name} must be {wanted}, not {value}"
                )));
            }
        }
        Ok(())
    }
}
