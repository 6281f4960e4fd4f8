//! Turns tokenizer.json into the settings of the engine's tokenizers.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::Plan;
use crate::Result;
use crate::raw::Setting;

// GGUF's token types.
const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

/// The engine ends generation at tokens with these names, without being told to.
const KNOWN_ENDS: &[&str] =
    &["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>", "<|end_of_text|>"];

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    added_tokens: Vec<Added>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    model: Model,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Model {
    vocab: HashMap<String, usize>,
    merges: Vec<Merge>,
    ignore_merges: bool,
    byte_fallback: bool,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Added {
    id: usize,
    content: String,
    special: bool,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
}

struct Tokenizer {
    file: File,
    /// tokenizer_config.json, over special_tokens_map.json.
    config: Value,
}

/// A byte-level BPE, with the chat template and the tokens that end generation.
pub fn byte_pairs(plan: &mut Plan, size: usize, generation: &Value) -> Result<()> {
    let mut tokenizer = Tokenizer::read(plan)?;
    let File { model, normalizer, pre_tokenizer, added_tokens, .. } = &tokenizer.file;
    let affixes = [&model.continuing_subword_prefix, &model.end_of_word_suffix];
    if model.byte_fallback || affixes.into_iter().flatten().any(|affix| !affix.is_empty()) {
        return Err(plan.source.refuse("a tokenizer that is not a byte-level BPE"));
    }
    if !steps(normalizer, "normalizers").is_empty() {
        return Err(plan.source.refuse(format!("the normaliser {normalizer}")));
    }
    let splitter = splitter(pre_tokenizer, model.ignore_merges)
        .ok_or_else(|| plan.source.refuse(format!("the pre-tokenizer {pre_tokenizer}")))?;
    if let Some(token) = added_tokens.iter().find(|token| token.lstrip || token.rstrip) {
        return Err(plan.source.refuse(format!("the stripping of spaces by {}", token.content)));
    }
    plan.set("tokenizer.ggml.model", Setting::Text("gpt2".into()));
    plan.set("tokenizer.ggml.pre", Setting::Text(splitter.into()));
    let names = tokenizer.set_tokens(plan, size, str::to_owned)?;
    tokenizer.set_ends(plan, &names, generation)?;
    tokenizer.set_templates(plan)?;
    let merges = tokenizer.file.model.merges.drain(..).map(|merge| match merge {
        Merge::Joined(both) => both,
        Merge::Pair(left, right) => format!("{left} {right}"),
    });
    plan.set("tokenizer.ggml.merges", Setting::Texts(merges.collect()));
    Ok(())
}

/// BERT's WordPiece.
pub fn word_pieces(plan: &mut Plan, size: usize) -> Result<()> {
    let tokenizer = Tokenizer::read(plan)?;
    let File { model, normalizer, pre_tokenizer, .. } = &tokenizer.file;
    // transformers lets its own settings override the file's.
    let setting = |theirs: &str, ours: &str| {
        tokenizer.config[theirs].as_bool().or(normalizer[ours].as_bool())
    };
    if model.continuing_subword_prefix.as_deref() != Some("##")
        || !model.merges.is_empty()
        || pre_tokenizer["type"] != "BertPreTokenizer"
        || normalizer["type"] != "BertNormalizer"
        || normalizer["clean_text"] == false
        || setting("tokenize_chinese_chars", "handle_chinese_chars") == Some(false)
    {
        return Err(plan.source.refuse("a tokenizer that is not BERT's standard WordPiece"));
    }
    let lowercase = setting("do_lower_case", "lowercase").unwrap_or(true);
    let strip_accents = setting("strip_accents", "strip_accents").unwrap_or(lowercase);
    let lowercase =
        lowercase || plan.source.json("sentence_bert_config.json")?["do_lower_case"] == true;
    plan.set("tokenizer.ggml.model", Setting::Text("bert".into()));
    plan.set("tokenizer.ggml.normalizer.lowercase", Setting::Flag(lowercase));
    plan.set("tokenizer.ggml.normalizer.strip_accents", Setting::Flag(strip_accents));
    // The engine marks the start of a word, where BERT marks the rest.
    tokenizer.set_tokens(plan, size, |piece| match piece.strip_prefix("##") {
        Some(rest) if !rest.is_empty() => rest.to_owned(),
        _ => format!("\u{2581}{piece}"),
    })?;
    let unknown = model.unk_token.as_deref().unwrap_or("[UNK]");
    let roles = [
        ("bos", "cls_token", "[CLS]"),
        ("seperator", "sep_token", "[SEP]"),
        ("unknown", "unk_token", unknown),
        ("padding", "pad_token", "[PAD]"),
        ("mask", "mask_token", "[MASK]"),
    ];
    for (role, key, usual) in roles {
        match tokenizer.named(key).or_else(|| tokenizer.id(usual)) {
            Some(id) => set_role(plan, role, id),
            None if matches!(role, "padding" | "mask") => {}
            None => return Err(plan.source.refuse(format!("a WordPiece with no {key}"))),
        }
    }
    Ok(())
}

fn set_role(plan: &mut Plan, role: &str, id: usize) {
    plan.set(&format!("tokenizer.ggml.{role}_token_id"), Setting::Count(id as u32));
}

/// The steps of one stage of a tokenizer, which may be absent, single or a sequence.
fn steps<'a>(stage: &'a Value, list: &str) -> Vec<&'a Value> {
    match (stage, stage[list].as_array()) {
        (Value::Null, _) => Vec::new(),
        (_, Some(inner)) => inner.iter().flat_map(|step| steps(step, list)).collect(),
        (_, None) => vec![stage],
    }
}

/// The engine's name for the way that text is split before merging.
fn splitter(pre_tokenizer: &Value, ignore_merges: bool) -> Option<&'static str> {
    let words = |digits: &str| {
        let start = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+";
        let end = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
        let pattern = json!({ "Regex": format!("{start}|{digits}|{end}") });
        json!({ "type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false })
    };
    let digits = json!({ "type": "Digits", "individual_digits": true });
    let steps = steps(pre_tokenizer, "pretokenizers");
    let (bytes, before) = steps.split_last()?;
    if bytes["type"] != "ByteLevel" || bytes["add_prefix_space"] != false {
        return None;
    }
    match (before, bytes["use_regex"] != false, ignore_merges) {
        ([], true, false) => Some("gpt-2"),
        ([step], true, false) if **step == digits => Some("smollm"),
        ([step], false, true) if **step == words(r"\p{N}{1,3}") => Some("llama-bpe"),
        ([step], false, false) if **step == words(r"\p{N}{1,3}") => Some("smaug-bpe"),
        ([step], false, false) if **step == words(r"\p{N}") => Some("qwen2"),
        _ => None,
    }
}

impl Tokenizer {
    fn read(plan: &Plan) -> Result<Self> {
        let source = &plan.source;
        let file = source.parse("tokenizer.json")?;
        let mut file: File = file.ok_or_else(|| source.refuse("a model with no tokenizer.json"))?;
        let mut config = serde_json::Map::new();
        for name in ["special_tokens_map.json", "tokenizer_config.json"] {
            let settings: serde_json::Map<_, _> = source.parse(name)?.unwrap_or_default();
            config.extend(settings.into_iter().filter(|(_, value)| !value.is_null()));
        }
        let config = Value::Object(config);
        let listed = BTreeMap::<usize, Added>::deserialize(&config["added_tokens_decoder"]);
        let known: HashSet<_> = file.added_tokens.iter().map(|token| token.id).collect();
        let missing = listed.into_iter().flatten().filter(|(id, _)| !known.contains(id));
        file.added_tokens.extend(missing.map(|(id, token)| Added { id, ..token }));
        if let Some(token) = file.added_tokens.iter().find(|token| token.single_word) {
            return Err(source.refuse(format!("the whole-word token {}", token.content)));
        }
        Ok(Self { file, config })
    }

    fn id(&self, name: &str) -> Option<usize> {
        let added = self.file.added_tokens.iter().find(|token| token.content == name);
        added.map(|token| token.id).or_else(|| self.file.model.vocab.get(name).copied())
    }

    /// The token that a setting such as `eos_token` names.
    fn named(&self, key: &str) -> Option<usize> {
        self.id(self.config[key].as_str().or(self.config[key]["content"].as_str())?)
    }

    /// Records a name and a type for each of the model's `size` tokens, and returns the names.
    fn set_tokens(
        &self,
        plan: &mut Plan,
        size: usize,
        spell: impl Fn(&str) -> String,
    ) -> Result<Vec<String>> {
        let pieces = self.file.model.vocab.iter().map(|(piece, &id)| (id, spell(piece), NORMAL));
        let added = self.file.added_tokens.iter().map(|Added { id, content, special, .. }| {
            // Publishers forget the flag, and users' text must not turn into such a marker.
            let marker = *special || (content.starts_with("<|") && content.ends_with("|>"));
            (*id, content.clone(), if marker { CONTROL } else { USER_DEFINED })
        });
        let (mut names, mut types) = (vec![String::new(); size], vec![UNUSED; size]);
        for (id, name, kind) in pieces.chain(added) {
            if id >= size {
                return Err(plan.source.refuse(format!("token {id} in a model of {size} tokens")));
            }
            if kind == NORMAL && types[id] == NORMAL {
                return Err(plan.source.refuse(format!("a token with two names, {id},")));
            }
            (names[id], types[id]) = (name, kind);
        }
        for (id, name) in names.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
            *name = format!("[UNUSED_{id}]");
        }
        let mut seen = HashSet::with_capacity(size);
        if let Some(name) = names.iter().find(|name| !seen.insert(name.as_str())) {
            return Err(plan.source.refuse(format!("a token with two ids, {name:?},")));
        }
        plan.set("tokenizer.ggml.tokens", Setting::Texts(names.clone()));
        plan.set("tokenizer.ggml.token_type", Setting::Integers(types));
        Ok(names)
    }

    /// The tokens that the tokenizer puts before and after a text.
    fn frame(&self, plan: &Plan) -> Result<[Option<usize>; 2]> {
        let mut frame = [None, None];
        for step in steps(&self.file.post_processor, "processors") {
            let refused = || plan.source.refuse(format!("the post-processor {step}"));
            if step["type"] == "ByteLevel" {
                continue;
            }
            let mut side = 0;
            for item in step["single"].as_array().ok_or_else(refused)? {
                match item["SpecialToken"]["id"].as_str() {
                    None => side = 1,
                    Some(_) if frame[side].is_some() => return Err(refused()),
                    Some(name) => frame[side] = Some(self.id(name).ok_or_else(refused)?),
                }
            }
        }
        // This class rebuilds the post-processor from its own settings.
        if self.config["tokenizer_class"].as_str().is_some_and(|it| it.starts_with("LlamaTok")) {
            frame = [
                self.named("bos_token").filter(|_| self.config["add_bos_token"] != false),
                self.named("eos_token").filter(|_| self.config["add_eos_token"] == true),
            ];
        }
        Ok(frame)
    }

    fn set_ends(&self, plan: &mut Plan, names: &[String], generation: &Value) -> Result<()> {
        let ids = |key: &str| -> Vec<usize> {
            let value =
                if generation[key].is_null() { &plan.config[key] } else { &generation[key] };
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let ids = items.iter().filter_map(|id| usize::try_from(id.as_u64()?).ok());
            ids.filter(|&id| id < names.len()).collect()
        };
        let (starts, mut ends) = (ids("bos_token_id"), ids("eos_token_id"));
        let [before, after] = self.frame(plan)?;
        let eos = after.or(self.named("eos_token")).or(ends.first().copied());
        let eos = eos.ok_or_else(|| plan.source.refuse("a model with no end token"))?;
        // The engine would otherwise assume token 11.
        let bos = before.or(self.named("bos_token")).or(starts.first().copied()).unwrap_or(eos);
        ends.sort_unstable();
        ends.dedup();
        ends.retain(|&id| id != eos && !KNOWN_ENDS.contains(&names[id].as_str()));
        if ends.len() > 2 {
            return Err(plan.source.refuse("a model with more than three end tokens"));
        }
        let roles =
            [("bos", bos), ("eos", eos)].into_iter().chain(["eot", "eom"].into_iter().zip(ends));
        roles.for_each(|(role, id)| set_role(plan, role, id));
        for (role, key) in [("unknown", "unk_token"), ("padding", "pad_token")] {
            if let Some(id) = self.named(key) {
                set_role(plan, role, id);
            }
        }
        plan.set("tokenizer.ggml.add_bos_token", Setting::Flag(before.is_some()));
        plan.set("tokenizer.ggml.add_eos_token", Setting::Flag(after.is_some()));
        Ok(())
    }

    fn set_templates(&self, plan: &mut Plan) -> Result<()> {
        const KEY: &str = "tokenizer.chat_template";
        match (plan.source.text("chat_template.jinja")?, &self.config["chat_template"]) {
            (Some(text), _) => plan.set(KEY, Setting::Text(text.replace("\r\n", "\n"))),
            (None, Value::String(text)) => plan.set(KEY, Setting::Text(text.clone())),
            (None, several) => {
                for named in several.as_array().into_iter().flatten() {
                    let key = match named["name"].as_str() {
                        None | Some("default") => KEY.to_owned(),
                        Some(name) => format!("{KEY}.{name}"),
                    };
                    if let Some(text) = named["template"].as_str() {
                        plan.set(&key, Setting::Text(text.to_owned()));
                    }
                }
            }
        }
        Ok(())
    }
}
