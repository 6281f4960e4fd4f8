//! Models that read a whole text at once.

mod embedder;
mod encoder;
mod options;
mod passages;
mod reranker;
mod search;

pub use embedder::Embedder;
pub use options::{EmbedOptions, Pooling};
pub use reranker::{Ranked, Reranker};
pub use search::{Found, SearchIndex};
