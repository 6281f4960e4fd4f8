//! Tiny vocabularies of each family.

use crate::Gguf;

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const ADDED: i32 = 4;
const BYTE: i32 = 6;

const CHAT_TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n\
    {{ message.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
const MARKERS: [(&str, i32); 6] = [
    ("<|im_start|>", CONTROL),
    ("<|im_end|>", CONTROL),
    ("<think>", ADDED),
    ("</think>", ADDED),
    ("<tool_call>", ADDED),
    ("</tool_call>", ADDED),
];

/// A kind of vocabulary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tokenizer {
    /// Token `n` below 256 is byte `n`. The text names llama.cpp's word splitter, such as `gpt-2`.
    /// It has ChatML's markers and template, `<think>` and `<tool_call>`.
    BytePair(&'static str),
    /// With byte fallback, BOS, a space prefix, and the same markers and template.
    SentencePiece,
    /// BERT's, over lower-case letters.
    WordPiece,
    /// Only a number of tokens.
    Absent(u32),
}

impl Tokenizer {
    /// Writes it into `file`, and returns the number of tokens.
    pub(crate) fn write(self, file: &mut Gguf) -> usize {
        let owned = |(text, kind): (&str, i32)| (text.to_owned(), kind);
        let letters = || ('a'..='z').map(String::from);
        let mut tokens: Vec<(String, i32)> = Vec::new();
        let (name, roles) = match self {
            Self::Absent(size) => {
                file.set("tokenizer.ggml.model", "none");
                return size as usize;
            }
            Self::BytePair(splitter) => {
                let merges = ["Ġ t", "h e", "Ġt he", "i n", "a a", "Ġ Ġ"];
                tokens.extend(printable_bytes().map(|letter| (letter.to_string(), NORMAL)));
                tokens.extend(merges.map(|merge| (merge.replace(' ', ""), NORMAL)));
                tokens.extend([("<s>", CONTROL)].into_iter().chain(MARKERS).map(owned));
                file.set("tokenizer.ggml.merges", merges.to_vec())
                    .set("tokenizer.ggml.pre", splitter);
                ("gpt2", vec![("bos", "<s>"), ("eos", "<|im_end|>")])
            }
            Self::SentencePiece => {
                tokens.extend(
                    [("<unk>", UNKNOWN), ("<s>", CONTROL)].into_iter().chain(MARKERS).map(owned),
                );
                tokens.extend((0..=255).map(|byte| (format!("<0x{byte:02X}>"), BYTE)));
                let pieces =
                    ["▁", "▁t", "he", "▁the", "aa", "▁▁", "<", ">", "<s"].map(String::from);
                tokens.extend(pieces.into_iter().chain(letters()).map(|text| (text, NORMAL)));
                ("llama", vec![("bos", "<s>"), ("eos", "<|im_end|>"), ("unknown", "<unk>")])
            }
            Self::WordPiece => {
                tokens.extend(
                    ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].map(|t| owned((t, CONTROL))),
                );
                tokens.extend(letters().flat_map(|l| [(format!("▁{l}"), NORMAL), (l, NORMAL)]));
                // The misspelling is llama.cpp's.
                let roles = [
                    ("bos", "[CLS]"),
                    ("seperator", "[SEP]"),
                    ("unknown", "[UNK]"),
                    ("mask", "[MASK]"),
                ];
                ("bert", roles.to_vec())
            }
        };
        for (role, spelling) in roles {
            let id = tokens.iter().position(|(text, _)| text == spelling).expect("is listed");
            file.set(&format!("tokenizer.ggml.{role}_token_id"), id as u32);
        }
        if self != Self::WordPiece {
            file.set("tokenizer.chat_template", CHAT_TEMPLATE);
        }
        let size = tokens.len();
        let (texts, kinds): (Vec<_>, Vec<_>) = tokens.into_iter().unzip();
        file.set("tokenizer.ggml.model", name).set("tokenizer.ggml.tokens", texts);
        file.set("tokenizer.ggml.token_type", kinds);
        size
    }
}

/// The letter that byte-level BPE writes for each byte.
pub fn printable_bytes() -> impl Iterator<Item = char> {
    let mut spare = '\u{100}'..;
    (0..=255u8).map(move |byte| match byte {
        33..=126 | 161..=172 | 174..=255 => char::from(byte),
        _ => spare.next().expect("has more"),
    })
}
