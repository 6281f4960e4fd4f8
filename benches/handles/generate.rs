//! Whole replies, and what attention weights and a draft model add to them.

use llama::{Chat, ChatTemplate, GenerateOptions, Lookahead, Message, Model, SeqId};
use llama_workspace::bench::{Result, Rounds, compare, millis, seconds};

use crate::{CHAT, Setup, context, fetch, fill};

const QUESTION: &str = "Explain how a rainbow forms.";
const TOKENS: usize = 64;

/// Tokens a second, from the message to the end of the reply.
fn reply(chat: &mut Chat, options: &GenerateOptions) -> Result<Vec<f64>> {
    chat.history_mut().clear();
    chat.context_mut().kv_cache().remove(SeqId(0), ..)?;
    let options = options.clone().max_tokens(TOKENS).ignore_ends(usize::MAX);
    Ok(vec![TOKENS as f64 / seconds(|| chat.send_with(QUESTION, &options)?.text())?])
}

/// With the default samplers.
pub fn chat(setup: &Setup) -> Result<()> {
    for path in setup.files_or(&[CHAT])? {
        let context = context(&Model::load(&path)?)?;
        let prompt = ChatTemplate::of(&context)?.render(&[Message::user(QUESTION)], &[])?;
        let (threads, mut chat) = (context.threads(), Chat::with_context(context)?);
        compare(
            &["a chat reply with its prompt, tokens a second"],
            7,
            &mut || reply(&mut chat, &GenerateOptions::default()),
            setup.peer.as_ref(),
            &[&"reply", &path.display(), &threads, &prompt, &TOKENS],
        )?;
    }
    Ok(())
}

/// SmolLM2-135M drafts for itself in F32, or for a larger SmolLM2 on the command line.
pub fn draft(setup: &Setup) -> Result<()> {
    let small = Model::load(fetch(CHAT)?)?;
    for path in setup.files_or(&[&format!("{CHAT}:F32")])? {
        let model = Model::load(path)?;
        let millions = model.parameters() / 1_000_000;
        let (mut plain, mut ahead) = (Chat::new(&model)?, Chat::new(&model)?);
        ahead.set_lookahead(Lookahead::draft(&small))?;
        let usual = GenerateOptions::default().seed(1);
        for (name, options) in [("greedy", usual.clone().greedy()), ("sampled", usual)] {
            let sides: [llama_workspace::bench::Side<'_>; 2] =
                [&mut || reply(&mut plain, &options), &mut || reply(&mut ahead, &options)];
            let rates = Rounds::alternate(3, &mut { sides })?;
            let (rate, ratio) = (rates.median(0, 0), rates.ratio(1, 0, 0));
            println!(
                "{millions}M, {name}: {rate:.0} tokens a second; drafted, {ratio:.2} times that"
            );
        }
    }
    Ok(())
}

/// A prompt, with the last token's attention in every head.
pub fn attention(_: &Setup) -> Result<()> {
    let model = Model::load(fetch(CHAT)?)?;
    let (mut plain, mut watched, heads) = (context(&model)?, context(&model)?, model.heads());
    watched.set_attention_heads((0..model.layers() * heads).map(|at| (at / heads, at % heads)))?;
    for length in [100, 1000] {
        let time = |context: &mut llama::Context| {
            let reading = millis(|| fill(context, length))?;
            let mut batch = llama::Batch::new();
            batch.push(SeqId(0), &[llama::Token(100)]);
            Ok(vec![reading, millis(|| (0..8).try_for_each(|_| context.decode(&batch)))?])
        };
        let times =
            Rounds::alternate(3, &mut [&mut || time(&mut plain), &mut || time(&mut watched)])?;
        let [prompt, steps] = [0, 1].map(|part| times.ratio(1, 0, part));
        println!(
            "every head's attention, {length} tokens: prompt {prompt:.2} and decoding {steps:.2} times as long"
        );
    }
    Ok(())
}
