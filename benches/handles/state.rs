//! Saving and restoring.

use llama::{Chat, GenerateOptions, Message, Model, Session, State};
use llama_workspace::bench::{Result, compare_times, millis};

use crate::{CHAT, Setup, context, fetch, fill};

const STEPS: [&str; 4] = ["  save, ms", "  restore", "  save to a file", "  restore from it"];

pub fn run(setup: &Setup) -> Result<()> {
    let (path, file) = (fetch(CHAT)?, setup.scratch.path().join("state"));
    let model = Model::load(&path)?;
    // The three types have these methods, but share no trait.
    macro_rules! round_trip {
        ($holder:ident) => {
            &mut || {
                let state = $holder.save()?;
                Ok(vec![
                    millis(|| $holder.save())?,
                    millis(|| $holder.restore(&state))?,
                    millis(|| $holder.save()?.save(&file))?,
                    millis(|| $holder.restore(&State::load(&file)?))?,
                ])
            }
        };
    }
    let mut bare = context(&model)?;
    println!("first save, which identifies the model: {:.0} ms", millis(|| bare.save())?);
    for length in [200, 2000] {
        let evaluating = millis(|| fill(&mut bare, length))?;
        let size = bare.save()?.size() as f64 / 1e6;
        println!("a context of {length} tokens, {size:.0} MB, evaluated in {evaluating:.0} ms");
        let arguments: [&dyn ToString; 5] =
            [&"state", &path.display(), &bare.threads(), &length, &file.display()];
        compare_times(&STEPS, 3, round_trip!(bare), setup.peer.as_ref(), &arguments)?;

        let mut chat = Chat::new(&model)?;
        for number in 0..length / 20 - 2 {
            chat.push(Message::user(format!("Is {} odd?", number % 10)));
            chat.push(Message::assistant("Yes, it is."));
        }
        chat.send_with("Why?", &GenerateOptions::default().max_tokens(1))?.text()?;
        println!("a chat of {} tokens", chat.session().tokens().len());
        compare_times(&STEPS, 3, round_trip!(chat), None, &[])?;

        let mut session = Session::new(context(&model)?)?;
        session.restore(&chat.save()?)?;
        println!("a session of the same");
        compare_times(&STEPS, 3, round_trip!(session), None, &[])?;
    }
    Ok(())
}
