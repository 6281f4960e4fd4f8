//! Decides which of a repository's files make the model.

use std::collections::BTreeMap;

use super::name::Name;
use super::store::Listing;
use crate::import::source::{INDEX, WEIGHTS, describes_model};
use crate::{Quantization, Result};

/// Small models suffer most from few bits, and gain least.
const SMALL_ENOUGH_FOR_Q8: u64 = 1 << 30;

/// From the usual choice to the last resort.
const PREFERRED: &[&str] = &[
    "q4_k_m", "q4_k", "q4_k_xl", "q4_k_s", "iq4_xs", "iq4_nl", "mxfp4", "q4_0", "q5_k_m", "q5_k_s",
    "q5_0", "q6_k", "q8_0", "q4_1", "q5_1", "f16", "bf16", "f32", "q3_k_l", "q3_k_m", "q3_k_s",
    "q2_k",
];

pub enum Choice {
    /// The names of its parts, in order.
    Gguf(Vec<String>),
    Import(Quantization),
}

/// One model in GGUF, whole or split.
#[derive(Default)]
struct Candidate {
    /// Its path in lower case, with no part number or extension.
    stem: String,
    parts: Vec<String>,
    count: usize,
    size: u64,
}

pub fn choose(name: &Name, listing: &Listing, import_as: Quantization) -> Result<Choice> {
    let all = candidates(listing);
    let with = |tag: &str| all.iter().filter(|model| model.matches(tag)).collect::<Vec<_>>();
    let mut found = match &name.tag {
        Some(tag) => with(tag),
        None => {
            let mut small = with("q8_0");
            small.retain(|model| model.size <= SMALL_ENOUGH_FOR_Q8);
            let mut ranked = std::iter::once(small).chain(PREFERRED.iter().map(|tag| with(tag)));
            ranked.find(|found| !found.is_empty()).unwrap_or_else(|| all.iter().collect())
        }
    };
    // Some publishers offer their own variant of a type beside the standard one.
    if found.iter().any(|model| !model.matches("ud")) {
        found.retain(|model| !model.matches("ud"));
    }
    let list = |models: &[&Candidate]| {
        models.iter().map(|model| model.parts[0].as_str()).collect::<Vec<_>>().join(", ")
    };
    let has = |file| listing.find(file).is_some();
    match found[..] {
        [model] if model.parts.len() == model.count => Ok(Choice::Gguf(model.parts.clone())),
        [model] => Err(name.error(format!("some parts of {} are missing", model.parts[0]))),
        [_, _, ..] => Err(name
            .error(format!("several files fit; put one of these after a colon: {}", list(&found)))),
        [] if has("config.json") && (has(WEIGHTS) || has(INDEX)) => {
            let quantization = name.tag.as_deref().map_or(Ok(import_as), str::parse);
            quantization.map(Choice::Import).map_err(|error| name.error(error.to_string()))
        }
        [] if all.is_empty() => Err(name
            .error("it has neither a GGUF nor a safetensors checkpoint; use a GGUF of this model")),
        [] => Err(name.error(format!(
            "it has no file of that type, only {}",
            list(&all.iter().collect::<Vec<_>>())
        ))),
    }
}

/// The files that describe a checkpoint, and those that probably hold its weights.
pub fn checkpoint_files(listing: &Listing) -> (Vec<String>, Vec<String>) {
    let names = |wanted: &dyn Fn(&str) -> bool| {
        listing.files.iter().map(|file| file.name.clone()).filter(|name| wanted(name)).collect()
    };
    let is_single = listing.find(WEIGHTS).is_some();
    let is_weights = |name: &str| match is_single {
        true => name == WEIGHTS,
        false => name.starts_with("model-") && name.ends_with(".safetensors"),
    };
    (names(&describes_model), names(&is_weights))
}

fn candidates(listing: &Listing) -> Vec<Candidate> {
    let mut models = BTreeMap::<_, Candidate>::new();
    for file in &listing.files {
        let path = file.name.to_lowercase();
        let Some(stem) = path.strip_suffix(".gguf") else { continue };
        let (stem, count) = split_part(stem).unwrap_or((stem, 1));
        let model = models.entry((stem.to_owned(), count)).or_default();
        (model.stem, model.count) = (stem.to_owned(), count);
        model.parts.push(file.name.clone());
        model.size = model.size.saturating_add(file.size);
    }
    let mut models: Vec<_> = models.into_values().filter(Candidate::is_model).collect();
    // The same model, both whole and split.
    models.dedup_by(|split, whole| split.stem == whole.stem);
    models
}

/// Takes `model-00002-of-00003` apart, into `model` and 3.
fn split_part(stem: &str) -> Option<(&str, usize)> {
    let (rest, count) = stem.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    (number.len() == 5 && number.parse::<usize>().is_ok()).then_some((stem, count.parse().ok()?))
}

impl Candidate {
    /// Not an image projector, a draft head or an importance matrix.
    fn is_model(&self) -> bool {
        let file = self.stem.rsplit('/').next().unwrap_or_default();
        // A model may say in its name that it was made with an importance matrix.
        let has_type = file.split(['-', '.', '_']).any(|word| {
            word.trim_start_matches('i').strip_prefix('q').is_some_and(|n| n.parse::<u8>().is_ok())
        });
        !file.contains("mmproj")
            && !file.starts_with("mtp-")
            && (has_type || !file.contains("imatrix"))
    }

    /// Whether `tag` is its file name, or a whole word of its path: `q6_k` is not `q6_k_l`.
    fn matches(&self, tag: &str) -> bool {
        if tag.ends_with(".gguf") {
            let named =
                |part: &String| format!("/{}", part.to_lowercase()).ends_with(&format!("/{tag}"));
            return self.parts.iter().any(named);
        }
        let usual = |text: &str| text.replace("fp16", "f16").replace("fp32", "f32");
        let (stem, tag) = (usual(&self.stem), usual(tag));
        stem.match_indices(&tag).any(|(start, _)| {
            let (before, after) = (&stem[..start], &stem[start + tag.len()..]);
            (before.is_empty() || before.ends_with(['-', '.', '_', '/']))
                && (after.is_empty() || after.starts_with(['-', '.', '/']))
        })
    }
}
