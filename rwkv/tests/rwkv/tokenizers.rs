use rwkv::{Chat, GenerateOptions, Model, ModelOptions, Prompt, Token, Tokenizer, Vocabulary};
use serde_json::{Value, json};

use crate::support::*;
use crate::weights::{Recipe, Version};

fn ids(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    tokenizer.encode(text).unwrap().iter().map(|token| token.0).collect()
}

fn narrow_model(vocab: usize) -> Vec<u8> {
    Recipe { vocab, width: 4, layers: 1, ..Recipe::new(Version::V4, 4) }.build().bytes()
}

/// The shape of the 20B file: a token for each byte from 2 on, these merges, and a run of spaces.
fn byte_pair_file(last_id: usize) -> Value {
    let merges = ["a a", "b c", "a b", "Ġ a", "aa aa", "Ċ Ċ", "Ã ©"];
    let bytes = tiny_models::printable_bytes().map(String::from);
    let spellings = bytes.chain(merges.map(|merge| merge.replace(' ', "")));
    json!({
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "added_tokens": [
            {"id": 0, "content": "<|endoftext|>", "special": true},
            {"id": last_id, "content": "   ", "special": false},
        ],
        "model": {"vocab": spellings.zip(2..).collect::<Value>(), "merges": merges},
    })
}

#[test]
fn world_gives_the_reference_tokens_and_round_trips() {
    let world = Tokenizer::world();
    // From the tokenizer in the `rwkv` Python package.
    assert_eq!(
        ids(&world, "User: 你好 🦀\n\nAssistant:"),
        [24281, 59, 33, 10464, 11685, 33, 3319, 167, 129, 261, 5585, 41693, 59]
    );
    let mut random = fastrand::Rng::with_seed(1);
    let text: String =
        (0..3000).map(|i| random.char(..['\u{80}', '\u{9fff}', char::MAX][i % 3])).collect();
    assert_eq!(world.decode(&world.encode(&text).unwrap()).unwrap(), text);
    assert_fails(world.decode(&[Token(70000)]), "70000");

    let prompt = Prompt::default().markup("<|endoftext|>").text("<|endoftext|>");
    let tokens = prompt.tokenize(&world).unwrap();
    assert_eq!(tokens, [vec![Token(0)], world.encode("<|endoftext|>").unwrap()].concat());
    assert!(!tokens[1..].contains(&Token(0)));
}

#[test]
fn a_world_file_loads_however_it_was_saved() {
    let mut lines: Vec<_> = (0..=255).map(|b| format!("{} b'\\x{b:02x}' 1", b + 1)).collect();
    lines.extend([r#"257 "it's a" 6"#, r"258 '\xe9\n\\' 4", "", r"259 '\u4f60' 3"].map(Into::into));
    for text in [lines.join("\n"), format!("\u{feff}{}\r\n\r\n", lines.join(" \r\n"))] {
        let tokenizer = Tokenizer::load(file_of(text.as_bytes())).unwrap();
        assert_eq!(ids(&tokenizer, "it's aé\n\\你it"), [257, 258, 259, 106, 117]);
    }
    let refuses =
        |text: &str, words| assert_fails(Tokenizer::load(file_of(text.as_bytes())), words);
    refuses("1 'a' 1\n2 'b' 2", "line 2");
    refuses("1 'a' 1", "no token for the byte 0x00");
    refuses("4000000000 'a' 1", "past the limit");
    refuses("{}", "not a BPE tokenizer");
}

#[test]
fn byte_pairs_merge_by_rank_within_words() {
    let load = |file: Value| Tokenizer::load(file_of(file.to_string().as_bytes()));
    let tokenizer = load(byte_pair_file(300)).unwrap();
    let pieces = |text| {
        let tokens = tokenizer.encode(text).unwrap().into_iter();
        tokens.map(|t| String::from_utf8_lossy(tokenizer.piece(t))).collect::<Vec<_>>().join("|")
    };
    assert_eq!(pieces("abc aaaaa"), "a|bc| |aaaa|a");
    assert_eq!(pieces("b  a    a"), "b| | a|   | a");
    assert_eq!(pieces("e\u{301}\n\na\n\n\nb\n\n"), "é|\n|\n|a|\n\n|\n|b|\n|\n");
    assert_eq!(tokenizer.encode(&"a".repeat(100_000)).unwrap().len(), 25_000);

    let mut other = byte_pair_file(300);
    other["pre_tokenizer"]["add_prefix_space"] = true.into();
    assert_fails(load(other), "GPT-NeoX");
}

#[test]
fn the_vocabulary_size_chooses_and_a_mismatch_is_an_error() {
    let file = file_of(&narrow_model(65536));
    let world = Model::load(&file).unwrap().tokenizer().unwrap().clone();
    assert_eq!((world.size(), ids(&world, "\n\n")), (65536, vec![261]));
    let bytes = ModelOptions::default().tokenizer(Tokenizer::bytes());
    assert_fails(Model::load_with(&file, bytes), "256 tokens, but the model has 65536");

    let model = small_model();
    assert_eq!(ids(model.tokenizer().unwrap(), "\"in"), [34, 105, 110]);
    assert_fails(model.tokenizer().unwrap().encode("a\0b"), "NUL");
    assert_fails(Chat::new(&load(&narrow_model(1000)).unwrap()), "ModelOptions::tokenizer");
}

#[test]
fn a_20b_model_finds_its_tokenizer_beside_it_and_chats_as_raven() {
    let folder = tempfile::tempdir().unwrap();
    let [path, beside] = ["raven.bin", "20B_tokenizer.json"].map(|name| folder.path().join(name));
    std::fs::write(&path, narrow_model(50277)).unwrap();
    let model = Model::load(&path).unwrap();
    assert_fails(model.tokenizer(), "20B_tokenizer.json");
    std::fs::write(&beside, byte_pair_file(300).to_string()).unwrap();
    assert_fails(model.tokenizer(), "but the model has 50277");
    std::fs::write(&beside, byte_pair_file(50276).to_string()).unwrap();
    let mut chat = Chat::with_context(context_of(&model)).unwrap();
    chat.send_with("Hi", &GenerateOptions::default().max_tokens(0)).unwrap().text().unwrap();
    assert_eq!(chat.session().text(), "Bob: Hi\n\nAlice:");
}
