use std::thread;

use rwkv::backend::Backend;
use rwkv::{GenerateOptions, Token};
use tiny_models::{Kind, Tiny};

use crate::support::*;

fn continue_on(context: impl Backend) -> (Vec<Token>, rwkv::SavedState) {
    let mut session = textgen::Session::new(context).unwrap();
    session.append("Once upon a time").unwrap();
    let options = GenerateOptions::default().greedy().max_tokens(40).ignore_ends(40);
    assert_eq!(session.generate(&options).unwrap().complete().unwrap().usage.generated_tokens, 40);
    (session.tokens().to_vec(), session.save().unwrap())
}

#[test]
fn llama_and_rwkv_run_in_one_program() {
    let file = file_of(b"");
    Tiny::new(Kind::Rope).build().write(file.path());
    let (transformer, recurrent) = (llama::Model::load(&file).unwrap(), small_model());
    let llama_context = || {
        let options = llama::ContextOptions::default().capacity(256).threads(1);
        llama::Context::new(&transformer, options).unwrap()
    };
    let (by_llama, by_rwkv) = thread::scope(|scope| {
        let other = scope.spawn(|| continue_on(llama_context()));
        let own = continue_on(context_of(&recurrent));
        (other.join().unwrap(), own)
    });
    assert_eq!(by_llama.0, continue_on(llama_context()).0);
    assert_eq!(by_rwkv.0, continue_on(context_of(&recurrent)).0);
    assert_fails(context_of(&recurrent).restore_state(&by_llama.1), "saved by llama.cpp");
    assert_fails(llama_context().restore_state(&by_rwkv.1), "saved by rwkv.cpp");
}
