use llama::backend::Backend;
use llama::{
    Batch, Chat, ChatTemplate, Context, ContextOptions, GenerateOptions, Message, SeqId, Token,
};

use crate::*;

const FIRST: SeqId = SeqId(0);

fn tokens(value: &Value) -> Vec<Token> {
    list(value).iter().map(|id| Token(id.as_u64().unwrap() as u32)).collect()
}

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn prompts_logits_and_attention_match_transformers() {
    let reference = reference("chat.json");
    for (weights, limits) in [("F16", [0.05, 0.005]), ("Q8_0", [1.0, 0.05])] {
        let model = model(&reference, weights);
        for flash in [true, false] {
            assert_matches(&model, flash, &reference, limits);
        }
    }
}

pub fn assert_matches(
    model: &llama::Model,
    flash: bool,
    reference: &Value,
    [logit_limit, attention_limit]: [f32; 2],
) {
    let mut context =
        Context::new(model, ContextOptions::default().flash_attention(flash)).unwrap();
    for case in list(&reference["cases"]) {
        let user = Message::user(case["user"].as_str().unwrap());
        let prompt = ChatTemplate::of(&context).unwrap().render(&[user], &[]).unwrap();
        assert_eq!(prompt.to_string(), case["prompt"]);
        let prompt = prompt.tokenize(model.vocab()).unwrap();
        assert_eq!(prompt, tokens(&case["prompt_tokens"]));

        let heads = list(&case["last_token_attention"]);
        let number = |head: &Value, name: &str| head[name].as_u64().unwrap() as usize;
        context
            .set_attention_heads(heads.iter().map(|h| (number(h, "layer"), number(h, "head"))))
            .unwrap();
        context.kv_cache().remove(FIRST, ..).unwrap();
        context.decode(Batch::new().push(FIRST, &prompt)).unwrap();

        let logits = context.logits(FIRST).unwrap();
        let top = tokens(&case["top_tokens"]).into_iter().map(|token| logits[token.index()]);
        let logits = distance(top, &floats(&case["top_logits"]));
        let expected: Vec<_> = heads.iter().flat_map(|head| floats(&head["weights"])).collect();
        let attention = distance(context.attention(FIRST).unwrap().iter().copied(), &expected);
        println!(
            "{model:?}, {} layers on a GPU, flash {flash}: logits within {logits}, attention within {attention}",
            model.gpu_layers()
        );
        assert!(logits < logit_limit && attention < attention_limit);
    }
}

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn greedy_replies_match_transformers() {
    let reference = reference("chat.json");
    let mut chat = Chat::new(&model(&reference, "F16")).unwrap();
    chat.set_options(GenerateOptions::default().greedy().max_tokens(24));
    for case in list(&reference["cases"]) {
        chat.history_mut().clear();
        let reply = chat.send(case["user"].as_str().unwrap()).unwrap().text().unwrap();
        if reply == case["greedy_text"] {
            continue;
        }
        // The replies may part only where the reference's token all but ties with the best.
        println!("parted: {reply:?} from {}", case["greedy_text"]);
        let context = chat.context_mut();
        context.truncate(0).unwrap();
        context.extend(&tokens(&case["prompt_tokens"])).unwrap();
        let margin_of = |token: Token| {
            let logits = context.logits(FIRST).unwrap();
            let margin = logits.iter().copied().fold(f32::MIN, f32::max) - logits[token.index()];
            context.extend(&[token]).unwrap();
            margin
        };
        let first_miss =
            tokens(&case["greedy_tokens"]).into_iter().map(margin_of).find(|&margin| margin > 0.0);
        assert!(first_miss.is_some_and(|margin| margin < 0.1), "{first_miss:?}");
    }
}
