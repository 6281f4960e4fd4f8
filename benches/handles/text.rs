//! Tokenizers and templates.

use llama::{ChatTemplate, Message, Model, Vocab};
use llama_workspace::bench::{Result, compare, compare_times, millis, seconds};
use tiny_models::{Kind, Tiny, Tokenizer};

use crate::{CHAT, ENCODER, Setup, context, fetch, sample_text};

pub fn tokenize(setup: &Setup) -> Result<()> {
    for path in setup.files_or(&[CHAT, ENCODER])? {
        println!("{}", path.display());
        for bytes in [100, 10_000, 1_000_000] {
            let text = sample_text(bytes.max(100_000))?;
            let texts: Vec<_> = text.as_bytes().chunks(bytes).flat_map(str::from_utf8).collect();
            let mut ours = || {
                // A new one each time, since it learns from the words that it meets.
                let (vocab, mut lists) = (Vocab::load(&path)?, Vec::new());
                let mut encode = |text: &&str| vocab.encode(text).map(|tokens| lists.push(tokens));
                let encoding = seconds(|| texts.iter().try_for_each(&mut encode))?;
                let decoding =
                    seconds(|| lists.iter().try_for_each(|t| vocab.decode(t).map(drop)))?;
                Ok([encoding, decoding].map(|time| text.len() as f64 / 1e6 / time).into())
            };
            compare(
                &[&format!("  tokenize texts of {bytes} bytes, MB/s"), "    and back"],
                3,
                &mut ours,
                setup.peer.as_ref(),
                &[&"tokenize", &path.display(), &setup.share(&text)?, &bytes],
            )?;
        }
    }
    Ok(())
}

/// Each text at two lengths, on a 2 MiB thread. Linear time gives a ratio of 10.
pub fn long_runs(setup: &Setup) -> Result<()> {
    let mut vocabs = vec![("SmolLM2", Vocab::load(fetch(CHAT)?)?)];
    for (name, tokenizer) in [
        ("GPT-4o splitter", Tokenizer::BytePair("gpt-4o")),
        ("DeepSeek splitter", Tokenizer::BytePair("deepseek-v3")),
        ("SentencePiece", Tokenizer::SentencePiece),
        ("WordPiece", Tokenizer::WordPiece),
    ] {
        let path = setup.scratch.path().join("vocab");
        Tiny { tokenizer, ..Tiny::new(Kind::Rope) }.build().write(&path);
        vocabs.push((name, Vocab::load(path)?));
    }
    let measure = move || -> llama::Result<()> {
        for (name, vocab) in &vocabs {
            for unit in ["a", " ", "\n"] {
                let short = seconds(|| vocab.encode(&unit.repeat(100_000)))?;
                let long = seconds(|| vocab.encode(&unit.repeat(1_000_000)))?;
                println!("{name}, 1 MB of {unit:?}: {long:.2} s, {:.0} times 100 kB", long / short);
            }
        }
        Ok(())
    };
    Ok(std::thread::Builder::new().stack_size(2 << 20).spawn(measure)?.join().expect("no panic")?)
}

/// Messages of 200 bytes, from the list to tokens.
pub fn template(setup: &Setup) -> Result<()> {
    const BYTES: usize = 200;
    let path = fetch(CHAT)?;
    let model = Model::load(&path)?;
    let template = ChatTemplate::of(&context(&model)?)?;
    for count in [21, 201, 2001] {
        let text = sample_text(count * BYTES)?;
        let roles = [Message::user, Message::assistant].into_iter().cycle();
        let texts = text.as_bytes().chunks(BYTES).flat_map(str::from_utf8);
        let messages: Vec<_> = roles.zip(texts).map(|(role, text)| role(text)).collect();
        let mut ours = || {
            let render = || template.render(&messages, &[]);
            Ok(vec![millis(render)?, millis(|| render()?.tokenize(model.vocab()))?])
        };
        compare_times(
            &[&format!("render {count} messages, ms"), "  and tokenize them"],
            5,
            &mut ours,
            setup.peer.as_ref(),
            &[&"template", &path.display(), &setup.share(&text)?, &BYTES],
        )?;
    }
    Ok(())
}
