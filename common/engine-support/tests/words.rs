//! The splitters against the regular expressions that define them, run by a backtracking engine.

use engine_support::merging::WordRule;
use fancy_regex::Regex;

const CONTRACTION: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

fn plain(letter: &str, digits: &str) -> String {
    format!(r"{CONTRACTION}|{LEAD}[{letter}]+|{digits}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{SPACES}")
}

/// As in OpenAI's `o200k_base` and Mistral's `tekken.json`.
fn cased(ending: &str, digits: &str) -> String {
    let (capital, small) = (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
    let words = format!("{LEAD}{capital}*{small}+{ending}|{LEAD}{capital}+{small}*{ending}");
    format!(r"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}")
}

#[test]
fn words_end_where_the_published_patterns_end_them() {
    let parts = "a|s|S|ll|RE|'|'|1|12|²|é|É|ǅ|ʰ|я|Я|\u{301}|\u{20dd}|中|भ|ा|ก|้| | |  |\t|\n|\r|\u{a0}|/|.|’";
    let (parts, mut random) = (Vec::from_iter(parts.split('|')), fastrand::Rng::with_seed(1));
    let text: String = (0..20_000).map(|_| *random.choice(&parts).unwrap()).collect();
    for (rule, pattern) in [
        (WordRule::Llama3, plain(r"\p{L}", r"\p{N}{1,3}")),
        (WordRule::Qwen2, plain(r"\p{L}", r"\p{N}")),
        (WordRule::Qwen35, plain(r"\p{L}\p{M}", r"\p{N}")),
        (WordRule::Gpt4o, cased(&format!("{CONTRACTION}?"), r"\p{N}{1,3}")),
        (WordRule::Tekken, cased("", r"\p{N}")),
    ] {
        let pattern = Regex::new(&pattern).unwrap();
        for (word, expected) in rule.split(&text).zip(pattern.find_iter(&text)) {
            let expected = expected.unwrap();
            assert_eq!(word, expected.as_str(), "{rule:?} at byte {}", expected.start());
        }
        assert!(rule.split(&text).collect::<String>() == text);
    }
}
