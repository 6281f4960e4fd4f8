use llama::backend::{Markers, Placement};
use llama::{EncodeOptions, Error, Token, TokenKind, Vocab, Vocabulary};
use tiny_models::{Kind, Tiny, Tokenizer};

use crate::support::*;

const LOSSLESS: [Tokenizer; 2] = [Tokenizer::BytePair("gpt-2"), Tokenizer::SentencePiece];

fn vocab(tokenizer: Tokenizer) -> Vocab {
    with_file(&Tiny { tokenizer, ..Tiny::new(Kind::Rope) }.build(), |path| {
        Vocab::load(path).unwrap()
    })
}

fn markers_in<'a>(vocab: &'a Vocab, tokens: &[Token]) -> Vec<&'a str> {
    let markers = tokens.iter().filter(|&&token| vocab.kind(token).unwrap() != TokenKind::Text);
    markers.map(|&token| str::from_utf8(vocab.bytes(token).unwrap()).unwrap()).collect()
}

#[test]
fn streamed_characters_are_whole() {
    for vocab in LOSSLESS.map(vocab) {
        for text in ["你好 🦀", " the\0 end\r\n", ""] {
            let (tokens, mut decoder) = (vocab.encode(text).unwrap(), vocab.decoder());
            let pieces: Vec<_> =
                tokens.iter().map(|&t| decoder.push(t).unwrap().to_owned()).collect();
            assert_eq!((pieces.concat().as_str(), decoder.finish().as_str()), (text, ""));
        }
        let crab = vocab.encode("🦀").unwrap();
        assert_eq!(vocab.decode(&crab[..crab.len() - 1]).unwrap(), "\u{fffd}");
    }
}

#[test]
fn markers_stay_text_unless_asked_for() {
    let text = "<s>the <think>a</think><|im_end|> <<think>>";
    for vocab in LOSSLESS.map(vocab) {
        let plain = vocab.encode(text).unwrap();
        assert_eq!(
            (markers_in(&vocab, &plain), vocab.decode(&plain).unwrap().as_str()),
            (vec![], text)
        );
        let parsed = vocab.encode_with(text, EncodeOptions::default().parse_markers(true)).unwrap();
        assert_eq!(
            markers_in(&vocab, &parsed),
            ["<s>", "<think>", "</think>", "<|im_end|>", "<think>"]
        );

        assert_eq!(vocab.decode(&parsed).unwrap(), text);

        // A marker is also safe from a user who supplies only part of it.
        let users = [3..16, 30..31];
        let mixed = vocab.tokenize(text, Markers::ParseOutside(&users), Placement::Opens).unwrap();
        assert_eq!(markers_in(&vocab, &mixed), ["<s>", "<think>"]);
    }
}

#[test]
fn bos_is_added_once_and_only_where_wanted() {
    let options = EncodeOptions::default().bos(true).parse_markers(true);
    let [without, with] = LOSSLESS.map(vocab);
    assert_eq!(without.encode_with("a", options).unwrap(), [Token(97)]);
    for text in ["a", "<s>a"] {
        assert_eq!(markers_in(&with, &with.encode_with(text, options).unwrap()), ["<s>"]);
    }
    assert!(with.is_end(with.special().eos.unwrap()) && !with.is_end(with.special().bos.unwrap()));
}

#[test]
fn continuing_text_gains_no_space() {
    let vocab = vocab(Tokenizer::SentencePiece);
    for text in ["the", " the", "  the", " ", "\n"] {
        let tokens = vocab.tokenize(text, Markers::AsText, Placement::Continues).unwrap();
        let mut decoder = vocab.decoder().continuing();
        assert_eq!(
            tokens.iter().map(|&t| decoder.push(t).unwrap().to_owned()).collect::<String>(),
            text
        );
    }
}

#[test]
fn a_bad_token_or_short_buffer_is_an_error() {
    let (vocab, mut buffer) = (vocab(LOSSLESS[0]), [0; 4]);
    for bad in [Token(269), Token(u32::MAX)] {
        assert!(matches!(vocab.bytes(bad), Err(Error::InvalidToken { .. })));
        assert!(vocab.kind(bad).is_err() && vocab.decode(&[bad]).is_err() && !vocab.is_end(bad));
    }
    let the = vocab.encode(" the").unwrap()[0];
    assert_eq!((vocab.bytes_into(the, &mut buffer).unwrap(), &buffer), (4, b" the"));
    assert_refused(vocab.bytes_into(the, &mut buffer[..3]), "has 4 bytes");
}

/// In the engine, the first three splitters overflow a 2 MiB stack near 6,600 letters.
#[test]
fn long_runs_fit_a_small_stack() {
    let splitters = ["gpt-4o", "tiny_aya", "deepseek-v3", "llama-bpe"].map(Tokenizer::BytePair);
    let check = move || {
        for vocab in splitters.into_iter().chain(LOSSLESS).map(vocab) {
            for (unit, count) in [("a", 20_000), (" ", 20_000), ("/\n", 9000), ("<think>", 50)] {
                let text = unit.repeat(count);
                assert!(vocab.decode(&vocab.encode(&text).unwrap()).unwrap() == text);
            }
            let markers = EncodeOptions::default().parse_markers(true);
            assert_eq!(
                vocab.encode_with(&"<|im_end|>".repeat(50_000), markers).unwrap().len(),
                50_000
            );
        }
        for (splitter, unit, limit) in [
            ("deepseek-v3", "a", "1 MiB"),
            ("deepseek-v3", "\u{a0} ", "1 MiB"),
            ("superbpe", "7", "digits"),
            ("jais-2", " ", "32 KiB"),
        ] {
            assert_refused(
                vocab(Tokenizer::BytePair(splitter)).encode(&unit.repeat(1_100_000)),
                limit,
            );
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}
