//! Programs that must not compile. Each has a twin that differs in one line and does compile, so
//! that it fails for the right reason.
//!
//! Logits do not survive a decode:
//!
//! ```compile_fail,E0502
//! fn stale(context: &mut llama::Context) -> llama::Result<f32> {
//!     let logits = context.logits(llama::SeqId(0))?;
//!     context.decode(&llama::Batch::new())?;
//!     Ok(logits[0])
//! }
//! ```
//! ```
//! fn copied(context: &mut llama::Context) -> llama::Result<f32> {
//!     let logits = context.logits(llama::SeqId(0))?.to_vec();
//!     context.decode(&llama::Batch::new())?;
//!     Ok(logits[0])
//! }
//! ```
//!
//! Attention weights do not survive an edit:
//!
//! ```compile_fail,E0502
//! fn stale(context: &mut llama::Context) -> llama::Result<f32> {
//!     let weights = context.attention(llama::SeqId(0))?;
//!     context.kv_cache().clear()?;
//!     Ok(weights.sum())
//! }
//! ```
//! ```
//! fn copied(context: &mut llama::Context) -> llama::Result<f32> {
//!     let weights = context.attention(llama::SeqId(0))?.to_owned();
//!     context.kv_cache().clear()?;
//!     Ok(weights.sum())
//! }
//! ```
//!
//! A cache does not outlive its context:
//!
//! ```compile_fail,E0505
//! fn dangling(mut context: llama::Context) -> usize {
//!     let cache = context.kv_cache();
//!     drop(context);
//!     cache.token_count()
//! }
//! ```
//! ```
//! fn held(mut context: llama::Context) -> usize {
//!     let cache = context.kv_cache();
//!     cache.token_count()
//! }
//! ```
//!
//! A context moves between threads, but they cannot share it:
//!
//! ```compile_fail,E0277
//! fn shared<T: Send + Sync + Clone + 'static>() {}
//! shared::<std::sync::Arc<llama::Context>>();
//! ```
//! ```
//! fn shared<T: Send + Sync + Clone + 'static>() {}
//! shared::<std::sync::Arc<std::sync::Mutex<(llama::Context, llama::Embedder, llama::Reranker)>>>();
//! shared::<(llama::Model, llama::Vocab, llama::Adapter, llama::CancelHandle, llama::State, llama::Batch)>();
//! ```
