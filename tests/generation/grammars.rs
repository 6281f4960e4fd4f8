//! GBNF accepts the same texts here as in llama.cpp.

use fastrand::Rng;
use llama::backend::{Generator, TextModel};
use llama::{Finish, GenerateOptions, Grammar, Model, Session, Token, Vocabulary as _};
use tiny_models::{Kind, Tiny};

use crate::reference::{Chain, Step, Vocabulary};
use crate::{context, greedy, load, load_both};

/// Both engines, on a vocabulary in which token `n` is byte `n`.
struct Judges {
    model: Model,
    ours: TextModel,
    theirs: Vocabulary,
}

impl Judges {
    fn new() -> Self {
        let (model, theirs) = load_both(&Tiny::new(Kind::Rope));
        Self { ours: TextModel::of(&context(&model, 256)).unwrap(), model, theirs }
    }

    fn end(&self) -> Token {
        self.model.vocab().eos().unwrap()
    }

    /// The tokens that llama.cpp allows after `text`, if it allows `text`.
    fn their_next(&self, source: &str, text: &[u8]) -> Option<Vec<Token>> {
        let logits = vec![0.0; self.model.vocab_size()];
        let mut chain = Chain::new(&[Step::Grammar(&self.theirs, source)], logits.len());
        for &byte in text {
            if !chain.apply(&logits)[usize::from(byte)].logit.is_finite() {
                return None;
            }
            // SAFETY: the grammar has just allowed it.
            unsafe { chain.accept(Token(byte.into())) };
        }
        let allowed = chain.apply(&logits).iter().filter(|candidate| candidate.logit.is_finite());
        Some(allowed.map(|candidate| Token(candidate.id as u32)).collect())
    }

    fn they_accept(&self, source: &str, text: &str) -> bool {
        self.their_next(source, text.as_bytes()).is_some_and(|next| next.contains(&self.end()))
    }

    /// Whether logits that want `text`, and then the end, get their way.
    fn we_accept(&self, grammar: &Grammar, text: &str) -> bool {
        let vocab = self.model.vocab();
        let options = greedy().grammar(grammar.clone());
        let mut generator = Generator::new(&self.ours, Vec::new(), &options).unwrap();
        loop {
            let written = generator.generated().iter().flat_map(|&token| vocab.piece(token));
            let written: Vec<u8> = written.copied().collect();
            let Some(rest) = text.as_bytes().strip_prefix(&written[..]) else { return false };
            if let Some(finish) = generator.finish() {
                return *finish == Finish::End && rest.is_empty();
            }
            let logit = |token| match vocab.piece(token) {
                _ if token == self.end() => 0.5,
                piece if rest.starts_with(piece) => piece.len() as f32,
                _ => 0.0,
            };
            generator
                .advance(&(0..vocab.size() as u32).map(Token).map(logit).collect::<Vec<_>>())
                .unwrap();
        }
    }

    /// A text over `letters` that llama.cpp allows as a start, and often as a whole.
    fn walk(&self, source: &str, letters: &[char], random: &mut Rng) -> String {
        let mut text = String::new();
        while text.len() < 16 && !(random.u8(..4) == 0 && self.they_accept(source, &text)) {
            let mut longer =
                letters.iter().map(|letter| format!("{text}{letter}")).collect::<Vec<_>>();
            random.shuffle(&mut longer);
            match longer.into_iter().find(|text| self.their_next(source, text.as_bytes()).is_some())
            {
                Some(longer) => text = longer,
                None => break,
            }
        }
        text
    }

    /// Compares walks, and walks with one letter changed. Returns how many texts were accepted.
    fn compare(&self, source: &str, letters: &str, walks: usize, random: &mut Rng) -> usize {
        let grammar = Grammar::gbnf(source).unwrap_or_else(|error| panic!("{error}\n{source}"));
        let (letters, mut accepted) = (letters.chars().collect::<Vec<_>>(), 0);
        for _ in 0..walks {
            let text = self.walk(source, &letters, random);
            let mut changed: Vec<char> = text.chars().collect();
            let at = random.usize(..=changed.len());
            let removed = at..changed.len().min(at + random.usize(..2));
            changed.splice(removed, random.choice(&letters).copied().filter(|_| random.bool()));
            for text in [text, changed.into_iter().collect()] {
                let expected = self.they_accept(source, &text);
                assert_eq!(self.we_accept(&grammar, &text), expected, "{text:?} under\n{source}");
                accepted += usize::from(expected);
            }
        }
        accepted
    }
}

/// An expression that is never empty, and names no rule before its first character, since
/// llama.cpp cannot take left recursion.
fn expression(random: &mut Rng, depth: usize, rules: &[&str]) -> String {
    const LEAVES: [&str; 9] =
        [r#""a""#, r#""b""#, r#""c""#, r#""ab""#, r#""aa""#, r#""éc""#, "[ab]", "[^a]", "."];
    let mut inner = || expression(random, depth - 1, rules);
    if depth == 0 {
        return random.choice(LEAVES).unwrap().into();
    }
    let (left, right) = (inner(), inner());
    let repeat = random.choice(["", "*", "+", "?", "{2}", "{0,2}", "{1,}"]).unwrap();
    match (random.u8(..6), random.choice(rules)) {
        (0, _) => format!("({left} | {right})"),
        (1, _) => format!("({left}){repeat} {right}"),
        (2, _) => format!("{left} ({right}){repeat}"),
        (3, Some(rule)) => format!("{left} {rule}{repeat}"),
        (4, Some(rule)) => format!("{left} {rule} {right}"),
        _ => left,
    }
}

#[test]
fn random_grammars_accept_what_llama_cpp_accepts() {
    let (judges, mut random, mut accepted) = (Judges::new(), Rng::with_seed(1), 0);
    for round in 0..36 {
        let names = ["root", "other"];
        let rule = |name: &str| {
            let ending = expression(&mut random, round % 2, &[]);
            format!("{name} ::= {ending} | {}\n", expression(&mut random, 1 + round % 3, &names))
        };
        accepted += judges.compare(&names.map(rule).concat(), "abcé", 3, &mut random);
    }
    assert!(accepted > 90, "{accepted}");
}

#[test]
fn practical_grammars_accept_what_llama_cpp_accepts() {
    let json = r#"
        root   ::= value
        value  ::= object | array | string | number | "null" gap
        object ::= "{" gap (pair ("," gap pair)*)? "}" gap
        pair   ::= string ":" gap value
        array  ::= "[" gap (value ("," gap value)*)? "]" gap
        string ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\n])* "\"" gap
        number ::= "-"? ("0" | [1-9] [0-9]{0,3}) ("." [0-9]+)? gap
        gap    ::= | " " | "\n" " "{0,2}
    "#;
    let sums = "root ::= term ([-+] term)*\r\nterm ::= [a-z] [a-z0-9]* | \"if\" root | \"(\" root \")\"\r\n";
    let (judges, mut random) = (Judges::new(), Rng::with_seed(2));
    assert!(judges.compare(json, "{}[]\"\"\",: \n\\nul-01.", 20, &mut random) > 10);
    assert!(judges.compare(sums, "if1+())", 10, &mut random) > 5);
}

/// A costly grammar tries the likeliest tokens one by one, unless top-k is too large for that.
#[test]
fn an_ambiguous_grammar_gives_the_same_text_by_either_route() {
    let model = load(Kind::Rope);
    let grammar = Grammar::gbnf("root ::= [ -@] root? | [A-Z] root | [a-~] root? root?").unwrap();
    let text = |options: GenerateOptions| {
        let mut session = Session::new(context(&model, 64)).unwrap();
        let options = options.grammar(grammar.clone()).max_tokens(40).seed(1);
        let options = options.logit_bias(model.vocab().special().eos.unwrap(), -99.0);
        session.generate(&options).unwrap().text().unwrap()
    };
    // Min-p leaves a few tokens either way.
    let sampled = |k| text(GenerateOptions::default().top_k(k).top_p(1.0).min_p(0.8));
    assert_eq!(sampled(8), sampled(1000));
    assert_eq!(text(greedy()), text(GenerateOptions::default().top_k(0).min_p(1.0)));
    assert!(sampled(8).len() >= 40 && sampled(8) != text(greedy()));
}
