use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};

use llama::{EncodeOptions, Token, Vocab};
use llama_sys as sys;
use tiny_models::{Kind, Tiny, Tokenizer};

use crate::*;

/// Texts, with their tokens.
type Cases = Vec<(String, Vec<Token>)>;

fn suites() -> Vec<(PathBuf, Cases)> {
    let files = fs::read_dir(folder().join("vocab")).unwrap().map(|entry| entry.unwrap().path());
    let suite = |path: PathBuf| {
        let read = |extension| fs::read_to_string(path.with_extension(extension)).unwrap();
        let (inputs, outputs) = (read("gguf.inp"), read("gguf.out"));
        let texts: Vec<_> =
            inputs.split_terminator("\n__ggml_vocab_test__\n").map(String::from).collect();
        assert_eq!(texts.len(), outputs.lines().count());
        let ids =
            |line: &str| line.split_whitespace().map(|id| Token(id.parse().unwrap())).collect();
        (path, texts.into_iter().zip(outputs.lines().map(ids)).collect())
    };
    let suites: Vec<_> =
        files.filter(|path| path.extension().unwrap() == "gguf").map(suite).collect();
    assert_eq!(suites.len(), 4);
    suites
}

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn tokens_match_the_reference() {
    for (path, cases) in suites() {
        let vocab = Vocab::load(&path).unwrap();
        for (text, expected) in cases {
            assert_eq!(vocab.encode(&text).unwrap(), expected, "{path:?} {text:?}");
            // WordPiece drops letter case and spacing.
            if !path.to_string_lossy().contains("bert") {
                assert_eq!(vocab.decode(&expected).unwrap(), text);
            }
        }
    }
}

/// The engine's tokens for a text in one piece, with markers parsed.
fn in_one_piece(path: &Path, text: &str) -> Vec<Token> {
    let name = CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
    let mut ids = vec![0; text.len() + 1];
    // SAFETY: `Vocab::load` has started the engine and loaded this file, and the lengths are true.
    let count = unsafe {
        let params =
            sys::llama_model_params { vocab_only: true, ..sys::llama_model_default_params() };
        let model = sys::llama_model_load_from_file(name.as_ptr(), params);
        let (vocab, length) = (sys::llama_model_get_vocab(model), text.len() as i32);
        let count = sys::llama_tokenize(
            vocab,
            text.as_ptr().cast(),
            length,
            ids.as_mut_ptr(),
            length + 1,
            false,
            true,
        );
        sys::llama_model_free(model);
        count
    };
    ids[..count as usize].iter().map(|&id| Token(id as u32)).collect()
}

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn cutting_long_text_changes_no_token() {
    let mut suites = suites();
    // WordPiece is not the engine's.
    suites.retain(|(path, _)| !path.to_string_lossy().contains("bert"));
    let smol =
        llama::hub::fetch("HuggingFaceTB/SmolLM2-135M-Instruct", &Default::default()).unwrap();
    suites.push((smol, suites[0].1.clone()));
    let mut random = fastrand::Rng::with_seed(1);
    for (path, cases) in suites {
        let vocab = Vocab::load(&path).unwrap();
        let extras =
            ["<s>", "<|im_end|>", "[SEP]", "<|endoftext|>", "▁", " plain words here", "'s", "\r\n"];
        let parts: Vec<_> = cases.iter().map(|(text, _)| text.as_str()).chain(extras).collect();
        let mut pick =
            |from: &[&str]| (0..4000).map(|_| *random.choice(from).unwrap()).collect::<String>();
        let prose =
            [" the", " a", " café", " words", "'s", ",", " 1", "  ", "\n", " 你好", "ing", " It"];
        for text in
            [pick(&prose), pick(&prose), pick(&parts), pick(&parts[..parts.len() - extras.len()])]
        {
            let tokens =
                vocab.encode_with(&text, EncodeOptions::default().parse_markers(true)).unwrap();
            assert!(tokens == in_one_piece(&path, &text), "{path:?}");
        }
    }
}

/// Any two bytes of the text merge, in a random order, so a word that ends elsewhere shows.
#[test]
fn every_splitter_gives_the_engines_tokens() {
    const SPLITTERS: &str = "gpt-2 phi-2 mpt olmo exaone4 modern-bert roberta-bpe jina-v2-code \
        smollm starcoder refact command-r exaone llama3 llama-v3 llama-bpe falcon3 falcon-h1 \
        lfm2 glm4 glm5 dbrx smaug-bpe chatglm-bpe qwen2 deepseek-r1-qwen stablelm2 hunyuan qwen35 \
        gpt-4o llama4 minimax-m2 tekken deepseek-v3";
    let parts = "a|s|S|ll|RE|'|'|1|12|²|é|É|\u{301}|中| | |  |\t|\n|\r|\u{a0}|/|.|’| a a";
    let (parts, mut random) = (Vec::from_iter(parts.split('|')), fastrand::Rng::with_seed(1));
    let text: String = (0..3000).map(|_| *random.choice(&parts).unwrap()).collect();

    let letters: Vec<_> = tiny_models::printable_bytes().collect();
    let used: BTreeSet<_> = text.bytes().map(|byte| letters[usize::from(byte)]).collect();
    let mut merges: Vec<_> =
        used.iter().flat_map(|a| used.iter().map(move |b| format!("{a} {b}"))).collect();
    random.shuffle(&mut merges);
    let mut tokens: Vec<_> = letters.iter().map(char::to_string).collect();
    tokens.extend(merges.iter().map(|merge| merge.replace(' ', "")));
    // No merge makes the first of these, which only a splitter that takes whole words finds.
    tokens.extend(["Ġaa", "<s>"].map(String::from));

    let file = tempfile::NamedTempFile::new().unwrap();
    let mut gguf = Tiny { tokenizer: Tokenizer::BytePair(""), ..Tiny::new(Kind::Rope) }.build();
    gguf.tensors.clear();
    gguf.set("tokenizer.ggml.token_type", vec![1; tokens.len()]);
    gguf.set("tokenizer.ggml.tokens", tokens).set("tokenizer.ggml.merges", merges);
    for splitter in SPLITTERS.split_whitespace() {
        gguf.set("tokenizer.ggml.pre", splitter).write(file.path());
        // The engine misreads marks and accented letters in these. `engine-support` tests them.
        let text = match splitter {
            "gpt-4o" | "llama4" | "minimax-m2" | "tekken" => {
                &text.replace(['é', 'É', '\u{301}'], "")
            }
            _ => &text,
        };
        let tokens = Vocab::load(file.path()).unwrap().encode(text).unwrap();
        assert!(tokens == in_one_piece(file.path(), text), "{splitter}");
    }
    let [tekken, pixtral] = ["tekken", "pixtral"].map(|splitter| {
        gguf.set("tokenizer.ggml.pre", splitter).write(file.path());
        Vocab::load(file.path()).unwrap().encode(&text).unwrap()
    });
    assert!(tekken == pixtral);
}

#[test]
fn vocabularies_of_characters_give_the_engines_tokens() {
    let parts = ["the", "t", "a", " ", " ", "▁", "\n", "中", "<", "he"];
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..3000).map(|_| *random.choice(&parts).unwrap()).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut gguf = Tiny { tokenizer: Tokenizer::SentencePiece, ..Tiny::new(Kind::Rope) }.build();
    gguf.set("tokenizer.ggml.merges", vec!["▁ ▁", "h e", "▁ t", "▁t he", "a a"]);
    gguf.set("tokenizer.ggml.scores", Vec::from_iter((0..400).map(|_| random.i8(-2..2) as f32)));
    for family in ["llama", "gemma4"] {
        gguf.set("tokenizer.ggml.model", family).write(file.path());
        let tokens = Vocab::load(file.path()).unwrap().encode(&text).unwrap();
        assert!(tokens == in_one_piece(file.path(), &text), "{family}");
    }
}

/// The ids are from Hugging Face's `tokenizers`, with BERT's uncased vocabulary.
#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn word_piece_keeps_every_script() {
    let vocab = Vocab::load(folder().join("vocab/ggml-vocab-bert-bge.gguf")).unwrap();
    for (text, ids) in [
        ("한국", &[1469, 30006, 30021, 29991, 30014, 30020][..]),
        ("भारत", &[1330, 29876, 29869, 29859]),
        ("Café, İz\u{200b}mir", &[7668, 1010, 1045, 2480, 14503]),
        (&"a".repeat(101), &[100]),
    ] {
        assert_eq!(vocab.encode(text).unwrap(), ids.iter().copied().map(Token).collect::<Vec<_>>());
    }
}
