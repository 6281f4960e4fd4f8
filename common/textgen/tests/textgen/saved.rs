use serde_json::{Value, json};
use textgen::{
    Backend, GenerateOptions, Grammar, Message, Mirostat, Scroll, Session, State, ToolCall,
};

use crate::assert_fails;
use crate::chat::chat_on;
use crate::engine::{Memory, Scripted};

fn engine() -> Scripted {
    Scripted::noise().holding(Some(16), Memory::Shifting)
}

fn options() -> GenerateOptions {
    let grammar = Grammar::regex("([a-c]{3}-[0-9]é){8}").unwrap();
    let mirostat = Mirostat::V2 { tau: 2.0, eta: 0.5 };
    GenerateOptions::default().grammar(grammar).mirostat(mirostat).frequency_penalty(0.3).stop("é!")
}

/// A session that has scrolled, and stands in the middle of a grammar.
fn interrupted(tokens: usize) -> (Session<Scripted>, String) {
    let mut session = Session::new(engine()).unwrap();
    session.append("Go:").unwrap();
    session.set_scroll(Scroll { pinned: 3, keep: 0.25 }).unwrap();
    let text = session.generate(&options().seed(7).max_tokens(tokens)).unwrap().text().unwrap();
    (session, text)
}

fn through_bytes(state: &State) -> State {
    let mut bytes = Vec::new();
    state.write_to(&mut bytes).unwrap();
    State::read_from(&bytes[..]).unwrap()
}

#[test]
fn a_restored_session_continues_as_if_never_stopped() {
    let (_, whole) = interrupted(usize::MAX);
    for tokens in 0..30 {
        let (mut original, start) = interrupted(tokens);
        let mut restored = Session::new(engine()).unwrap();
        restored.restore(&through_bytes(&original.save().unwrap())).unwrap();
        assert_eq!(start + &restored.resume(&options()).unwrap().text().unwrap(), whole);

        original.resume(&options()).unwrap().text().unwrap();
        let [a, b] =
            [original, restored].map(|mut s| s.generate(&options()).unwrap().text().unwrap());
        assert_eq!(a, b, "unseeded random numbers carry on too");
    }
}

#[test]
fn a_bad_state_changes_nothing() {
    let (mut session, _) = interrupted(20);
    let (state, text) = (session.save().unwrap(), session.text());
    for (field, value, message) in [
        ("version", json!(2), "later release"),
        ("scrolled", json!([3, 999]), "contradicts itself"),
        ("unfinished", json!({ "tokens": 999, "delivered_bytes": 0 }), "contradicts itself"),
        ("tokens", json!(vec![9999; 24]), "token 9999"),
        ("random", json!("x"), "damaged"),
    ] {
        let mut section: Value =
            serde_json::from_slice(&state.contents().sections["session"]).unwrap();
        section[field] = value;
        let mut state = state.clone();
        state.set_section("session", section.to_string().into());
        assert_fails(session.restore(&state), message);
    }
    assert_fails(session.restore(&engine().save_state().unwrap()), "not a session");
    assert_fails(chat_on(engine()).restore(&state), "not a saved chat");
    assert_eq!(session.text(), text);
}

fn history() -> Vec<Message> {
    let call = ToolCall { id: Some("1".into()), name: "f".into(), arguments: json!({ "a": 1 }) };
    let (mut calling, result) = (Message::assistant(""), Message::tool(&call, "2"));
    (calling.reasoning, calling.tool_calls) = (Some("Hm.".into()), vec![call]);
    let last = [Message::user("é?"), Message::assistant("Yes.")];
    [Message::system("S"), Message::user("Go"), calling, result].into_iter().chain(last).collect()
}

fn chat_engine() -> Scripted {
    Scripted::replying(&["Yes.", "No."]).holding(Some(100), Memory::Fixed)
}

/// These files were written by the first release. Never write them again.
#[test]
fn version_1_files_still_open() {
    let mut session = Session::new(engine()).unwrap();
    session.restore(&State::read_from(&include_bytes!("session-v1.state")[..]).unwrap()).unwrap();
    assert_eq!(
        (session.text(), session.resume(&options()).unwrap().text().unwrap()),
        ("Go:bab-5écba-1éabc-3éa".into(), "ab-9éabc-6éabc-4ébca-2écab-9é".into())
    );

    let state = State::read_from(&include_bytes!("chat-v1.state")[..]).unwrap();
    assert_eq!(state.chat_history().unwrap(), history());
    let mut chat = chat_on(chat_engine());
    chat.restore(&state).unwrap();
    assert_eq!((chat.history(), chat.first_visible()), (&history()[..], 4));
    let reply = chat.send("More").unwrap().complete().unwrap();
    assert_eq!((reply.text.as_str(), reply.usage.reused_tokens), ("No.", 38));
}

#[test]
fn a_restored_chat_continues_as_the_original() {
    let options = GenerateOptions::default().max_tokens(9);
    let (mut original, mut restored) = (chat_on(Scripted::noise()), chat_on(Scripted::noise()));
    original.send_with("One", &options).unwrap().text().unwrap();
    restored.restore(&through_bytes(&original.save().unwrap())).unwrap();
    for chat in [&mut original, &mut restored] {
        chat.send_with("Two", &options).unwrap().text().unwrap();
    }
    assert_eq!(original.history(), restored.history());
}
