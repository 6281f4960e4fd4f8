//! A user's program, for `.ci/package`. It runs in a folder of sample models.

fn main() -> llama::Result<()> {
    let model = llama::Model::load("model.gguf")?;
    println!("llama: {}", llama::Chat::new(&model)?.send("Hello")?.text()?);
    let model = rwkv::Model::load("model.bin")?;
    println!("rwkv: {}", rwkv::Chat::new(&model)?.send("Hello")?.text()?);

    let world = rwkv::Tokenizer::world();
    assert_eq!(world.decode(&world.encode("Hello, 世界")?)?, "Hello, 世界");
    Ok(())
}
