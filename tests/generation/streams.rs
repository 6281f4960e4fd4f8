//! An engine's responses in async code.

use futures_util::TryStreamExt;
use llama::{Engine, EngineOptions, GenerateOptions, Model};
use tiny_models::{Kind, Tiny};

#[tokio::test]
async fn a_response_can_be_streamed_or_awaited_in_a_task() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    Tiny::new(Kind::Rope).build().write(&path);
    let engine = Engine::new(&Model::load(path).unwrap(), EngineOptions::default().threads(1));
    let options = GenerateOptions::default().greedy().max_tokens(40).ignore_ends(40);
    let task = tokio::spawn(async move {
        let engine = engine?;
        // It fills the cache, so that the two below evaluate the same.
        engine.submit("Hello", &options)?.await?;
        let whole = engine.submit("Hello", &options)?.await?;
        let pieces: Vec<_> = engine.submit("Hello", &options)?.into_stream().try_collect().await?;
        Ok::<_, llama::Error>((whole, pieces))
    });
    let (whole, pieces) = task.await.unwrap().unwrap();
    assert!(pieces.len() > 1);
    assert_eq!(whole.text, pieces.concat());
}
