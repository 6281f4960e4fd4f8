use rwkv::backend::Backend;
use rwkv::{
    Chat, Finish, GenerateOptions, Grammar, Model, Restored, SavedState, Session, State, Token,
};

use crate::support::*;
use crate::weights::{Recipe, Version};

fn session_of(model: &Model, text: &str) -> Session {
    let mut session = Session::new(context_of(model)).unwrap();
    session.append(text).unwrap();
    session
}

fn chat_of(model: &Model) -> Chat {
    let mut chat = Chat::with_context(context_of(model)).unwrap();
    chat.set_options(matching("[a-z]{6}").greedy());
    chat
}

fn matching(pattern: &str) -> GenerateOptions {
    GenerateOptions::default().grammar(Grammar::regex(pattern).unwrap())
}

fn through_bytes(saved: &SavedState) -> SavedState {
    let mut bytes = Vec::new();
    saved.write_to(&mut bytes).unwrap();
    SavedState::read_from(&bytes[..]).unwrap()
}

#[test]
fn greedy_generation_follows_the_logits() {
    let model = small_model();
    let mut session = session_of(&model, "Once");
    session.generate(&GenerateOptions::default().greedy().max_tokens(12)).unwrap().text().unwrap();
    let (tokens, context) = (session.tokens(), &mut context_of(&model));
    assert_eq!(tokens.len(), 16);
    for length in 4..16 {
        let logits = Outcome::of(context, &tokens[..length], &[usize::MAX]).logits;
        assert!(logits.iter().all(|&logit| logit <= logits[tokens[length].index()] + 1e-4));
    }
}

#[test]
fn seeds_stop_strings_and_grammars_work() {
    let model = small_model();
    let run = |options| session_of(&model, "x").generate(&options).unwrap().text().unwrap();
    let digits = run(matching("[0-9]{20}").seed(1));
    assert!(digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit()), "{digits}");
    assert_eq!(run(matching("[0-9]{20}").seed(1)), digits);
    assert_ne!(run(matching("[0-9]{20}").seed(2)), digits);
    assert_eq!(run(matching("你好 🦀")), "你好 🦀");

    let free = GenerateOptions::default().seed(1).max_tokens(200);
    let free = free.logit_bias(Token(b'a'.into()), 30.0).logit_bias(Token(b'b'.into()), 30.0);
    let whole = run(free.clone());
    assert_eq!(run(free.stop("ab")), whole.split_once("ab").unwrap().0);
}

#[test]
fn a_restored_session_continues_as_the_original_does() {
    let (model, options) = (small_model(), GenerateOptions::default().max_tokens(10));
    let mut original = session_of(&model, "Once");
    original.generate(&options.clone().seed(3)).unwrap().text().unwrap();
    let saved = through_bytes(&original.save().unwrap());
    original.generate(&options).unwrap().text().unwrap();

    let mut later = saved.contents().clone();
    (later.engine_version, later.engine_bytes) = ("2".into(), vec![1, 2, 3]);
    let later = SavedState::from_contents(later);
    for (saved, how) in [(&saved, Restored::Loaded), (&later, Restored::Rebuilt)] {
        let mut copy = session_of(&small_model(), "something else");
        assert_eq!(copy.restore(saved).unwrap(), how);
        copy.generate(&options).unwrap().text().unwrap();
        assert_eq!(copy.tokens(), original.tokens());
    }
    assert_fails(State::from_saved(&model, &later), "later release");
    assert_fails(context_of(&model).restore_state(&State::new(&model).to_saved()), "no tokens");
    let mut foreign = session_of(&model_of(Recipe::new(Version::V6, 8)), "kept");
    assert_fails(foreign.restore(&saved), "another model");
    assert_eq!(foreign.text(), "kept");
}

#[test]
fn a_chat_writes_rwkvs_format_and_ends_a_reply_at_a_blank_line() {
    let mut chat = chat_of(&small_model());
    chat.set_system("Be brief.");
    let newlines = GenerateOptions::default().seed(1).max_tokens(200);
    let newlines = newlines.logit_bias(Token(10), 30.0).logit_bias(Token(97), 30.0);
    let reply =
        chat.send_with(" Hi\r\n\r\nAssistant: no\n", &newlines).unwrap().complete().unwrap();
    assert_eq!(reply.finish, Finish::End);
    let expected = "System: Be brief.\n\nUser: Hi\nAssistant: no\n\nAssistant:";
    let text = chat.session().text();
    assert_eq!(
        text.strip_prefix(expected).unwrap().trim_start(),
        format!("{}\n\n", reply.text.trim_start())
    );
}

#[test]
fn later_edited_and_restored_turns_match_a_fresh_context() {
    let model = small_model();
    let from_scratch = |chat: &Chat| {
        let mut fresh = chat_of(&model);
        *fresh.history_mut() = chat.history().split_last().unwrap().1.to_vec();
        fresh.respond().unwrap().text().unwrap()
    };
    let mut chat = chat_of(&model);
    chat.send("A first message, long enough to be worth keeping").unwrap().text().unwrap();
    let second = chat.send("Two").unwrap().complete().unwrap();
    assert_eq!(second.text, from_scratch(&chat));
    assert!(second.usage.reused_tokens > 30, "{:?}", second.usage);

    chat.history_mut()[0].content = "Changed".into();
    assert_eq!(chat.regenerate().unwrap().text().unwrap(), from_scratch(&chat));

    let mut copy = chat_of(&model);
    copy.restore(&through_bytes(&chat.save().unwrap())).unwrap();
    assert_eq!(copy.send("Three").unwrap().text().unwrap(), from_scratch(&copy));
    assert_eq!(copy.history().len(), 6);
}

#[test]
fn a_world_model_gives_a_typed_answer() {
    let model =
        model_of(Recipe { vocab: 65536, width: 8, layers: 1, ..Recipe::new(Version::V7, 8) });
    let mut chat = Chat::with_context(context_of(&model)).unwrap();
    chat.set_options(GenerateOptions::default().greedy().max_tokens(200));
    let answer: [bool; 2] = chat.ask("Two flags?").unwrap();
    assert_eq!(serde_json::from_str::<[bool; 2]>(&chat.history()[1].content).unwrap(), answer);
}
