//! The step that `Work::rates` repeats, on this library.

use std::ops::Range;

use llama::{Batch, Context, SeqId, Token};

use crate::work::token;

pub fn decode(context: &mut Context, positions: Range<u32>) -> llama::Result<()> {
    let mut batch = Batch::new();
    for sequence in 0..context.sequences() as u32 {
        context.kv_cache().remove(SeqId(sequence), positions.start..)?;
        let tokens: Vec<_> = positions.clone().map(|at| Token(token(sequence, at))).collect();
        batch.push(SeqId(sequence), &tokens);
    }
    context.decode(&batch)?;
    std::hint::black_box(context.logits(SeqId(0))?);
    Ok(())
}
