//! The work around evaluation, on small and ten-times-larger inputs.

use std::path::Path;

use rwkv::{Chat, GenerateOptions, Message, Model, SavedState, Tokenizer};

use crate::bench::{Result, compare_times, millis};

const TEXT: &str =
    concat!(include_str!("../../../docs/rwkv.md"), include_str!("../../../docs/chat.md"));

fn print(parts: &[&str], mut work: impl FnMut() -> Result<Vec<f64>>) -> Result<()> {
    compare_times(parts, 3, &mut work, None, &[])
}

pub fn tokenizer(name: &str, make: impl Fn() -> rwkv::Result<Tokenizer>) -> Result<()> {
    print(&[&format!("make the {name} tokenizer, ms")], || Ok(vec![millis(&make)?]))?;
    let tokenizer = make()?;
    for text in [10, 100].map(|copies| TEXT.repeat(copies)) {
        let tokens = tokenizer.encode(&text)?;
        print(&[&format!("  encode {} kB", text.len() / 1000), "    and back"], || {
            Ok(vec![millis(|| tokenizer.encode(&text))?, millis(|| tokenizer.decode(&tokens))?])
        })?;
    }
    Ok(())
}

pub fn model(path: &Path, scratch: &Path) -> Result<()> {
    let name = format!("  load {} MB, ms", path.metadata()?.len() / 1_000_000);
    print(&[&name], || Ok(vec![millis(|| Model::load(path))?]))?;
    // A 20B model has no tokenizer unless its file is beside it.
    let Ok(mut chat) = Chat::new(&Model::load(path)?) else { return Ok(()) };
    let options = GenerateOptions::default().max_tokens(8).ignore_ends(usize::MAX);
    let file = scratch.join("state");
    for turns in [10, 100] {
        chat.history_mut().clear();
        for number in 0..turns {
            chat.push(Message::user(format!("Is {number} odd?")));
            chat.push(Message::assistant("Yes."));
        }
        chat.send_with("Why?", &options)?.text()?;
        let name = format!("  a reply of 8 tokens after {turns} turns");
        print(
            &[&name, "    save", "    restore", "    save to a file", "    restore from it"],
            || {
                let replying = millis(|| chat.send_with("Why?", &options)?.text())?;
                let state = chat.save()?;
                Ok(vec![
                    replying,
                    millis(|| chat.save())?,
                    millis(|| chat.restore(&state))?,
                    millis(|| chat.save()?.save(&file))?,
                    millis(|| chat.restore(&SavedState::load(&file)?))?,
                ])
            },
        )?;
    }
    Ok(())
}
