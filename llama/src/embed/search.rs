use std::collections::{BTreeMap, HashMap};
use std::fmt;

use ndarray::{Array1, ArrayView1};
use textgen::state::Contents;

use super::Embedder;
use crate::{Error, Result, State};

/// `docs/search.md` fixes the saved format.
const ENGINE: &str = "llama.search";
const VERSION: &str = "1";
const PASSAGE_TOKENS: usize = 128;

/// Finds the passages of your documents that are closest in meaning to a query.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// let model = llama::Model::load("embedder.gguf")?; // such as all-MiniLM-L6-v2
/// let mut index = llama::SearchIndex::new(llama::Embedder::new(&model)?);
/// index.insert("office", "The office is in Harbour Street. It opens at nine.")?;
/// for found in index.search("When can I come in?", 3)? {
///     println!("{}: {}", found.document, found.text);
/// }
/// index.save()?.save("notes.index")?;
/// # Ok::<(), llama::Error>(())
/// ```
pub struct SearchIndex {
    embedder: Embedder,
    passage_tokens: usize,
    documents: BTreeMap<String, Vec<Passage>>,
}

struct Passage {
    text: String,
    vector: Array1<f32>,
}

/// A passage that a search found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Found {
    /// The name of its document.
    pub document: String,
    /// The passage.
    pub text: String,
    /// The dot product of its vector and the query's: their cosine, if they are normalised.
    pub score: f32,
}

/// So that a [`Reranker`](crate::Reranker) takes what a search found.
impl AsRef<str> for Found {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl SearchIndex {
    /// An empty index, whose passages have up to 128 tokens.
    pub fn new(embedder: Embedder) -> Self {
        Self { embedder, passage_tokens: PASSAGE_TOKENS, documents: BTreeMap::new() }
    }

    /// The most tokens in a passage of the documents that are inserted from now on, as for
    /// [`Embedder::split`].
    #[must_use]
    pub fn passage_tokens(mut self, tokens: usize) -> Self {
        self.passage_tokens = tokens;
        self
    }

    /// Adds or replaces a document of any length, and returns how many passages it had to embed.
    /// Those that the document already had keep their vectors.
    ///
    /// # Errors
    /// As [`Embedder::split`] and [`Embedder::embed`]. The index is then unchanged.
    pub fn insert(&mut self, name: impl Into<String>, text: &str) -> Result<usize> {
        let (name, texts) = (name.into(), self.embedder.split(text, self.passage_tokens)?);
        let earlier = self.documents.get(&name).into_iter().flatten();
        let mut vectors: HashMap<_, _> =
            earlier.map(|old| (&old.text, old.vector.view())).collect();
        let mut missing: Vec<_> = texts.iter().filter(|text| !vectors.contains_key(text)).collect();
        missing.sort_unstable();
        missing.dedup();
        let embedded = self.embedder.embed(&missing)?;
        vectors.extend(missing.into_iter().zip(embedded.rows()));
        let passage =
            |text: &String| Passage { text: text.clone(), vector: vectors[text].to_owned() };
        let passages = texts.iter().map(passage).collect();
        self.documents.insert(name, passages);
        Ok(embedded.nrows())
    }

    /// Removes a document, and says whether it was there.
    pub fn remove(&mut self, name: &str) -> bool {
        self.documents.remove(name).is_some()
    }

    /// Keeps only the documents whose names `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.documents.retain(|name, _| keep(name));
    }

    /// The names of its documents, in order.
    pub fn documents(&self) -> impl ExactSizeIterator<Item = &str> {
        self.documents.keys().map(String::as_str)
    }

    /// The `count` closest passages, the best first. Every passage is compared.
    ///
    /// # Errors
    /// As [`Embedder::embed`], for the query.
    pub fn search(&mut self, query: &str, count: usize) -> Result<Vec<Found>> {
        let query = self.embedder.embed(&[query])?;
        let query: ArrayView1<f32> = query.row(0);
        let passages = self.documents.iter().flat_map(|(name, passages)| {
            passages.iter().map(move |passage| (passage.vector.dot(&query), name, &passage.text))
        });
        let mut scored: Vec<_> = passages.collect();
        let best_first = |a: &(f32, _, _), b: &(f32, _, _)| {
            b.0.total_cmp(&a.0).then((a.1, a.2).cmp(&(b.1, b.2)))
        };
        if count < scored.len() {
            scored.select_nth_unstable_by(count, best_first);
            scored.truncate(count);
        }
        scored.sort_unstable_by(best_first);
        let found = |(score, name, text): (_, &String, &String)| Found {
            document: name.clone(),
            text: text.clone(),
            score,
        };
        Ok(scored.into_iter().map(found).collect())
    }

    /// A snapshot of the passages and their vectors. Store it with [`State::save`].
    ///
    /// # Errors
    /// [`Error::File`] when the model's file, which identifies it, can no longer be read.
    pub fn save(&self) -> Result<State> {
        let section = |(name, passages): (&String, &Vec<Passage>)| {
            let mut bytes = Vec::new();
            for Passage { text, vector } in passages {
                bytes.extend((text.len() as u64).to_le_bytes());
                bytes.extend(text.as_bytes());
                vector.for_each(|value| bytes.extend(value.to_le_bytes()));
            }
            (name.clone(), bytes)
        };
        Ok(State::from_contents(Contents {
            engine: ENGINE.into(),
            engine_version: VERSION.into(),
            fingerprint: self.embedder.fingerprint()?,
            sections: self.documents.iter().map(section).collect(),
            ..Contents::default()
        }))
    }

    /// Replaces its documents with a snapshot's.
    ///
    /// # Errors
    /// [`Error::StateMismatch`] when the state is not an index's, or its vectors came from another
    /// model or other settings; [`Error::InvalidState`]. The index is then unchanged.
    pub fn restore(&mut self, state: &State) -> Result<()> {
        let contents = state.contents();
        contents.check_origin(ENGINE, &self.embedder.fingerprint()?)?;
        let unreadable = || Error::InvalidState("it is damaged, or needs a later release".into());
        if contents.engine_version != VERSION {
            return Err(unreadable());
        }
        let width = self.embedder.width();
        let documents = (contents.sections.iter())
            .map(|(name, bytes)| Some((name.clone(), read_passages(bytes, width)?)));
        self.documents = documents.collect::<Option<_>>().ok_or_else(unreadable)?;
        Ok(())
    }
}

fn read_passages(mut bytes: &[u8], width: usize) -> Option<Vec<Passage>> {
    let mut passages = Vec::new();
    while !bytes.is_empty() {
        let length = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
        let text = str::from_utf8(bytes.split_off(..usize::try_from(length).ok()?)?).ok()?;
        let values = bytes.split_off(..4 * width)?.as_chunks().0;
        let vector = values.iter().copied().map(f32::from_le_bytes).collect();
        passages.push(Passage { text: text.to_owned(), vector });
    }
    Some(passages)
}

impl fmt::Debug for SearchIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SearchIndex")
            .field("documents", &self.documents.len())
            .finish_non_exhaustive()
    }
}
