//! Random calls, good and bad, checked against a plain list of tokens and a fresh context.

use std::any::Any;
use std::ops::Range;

use fastrand::Rng;
use llama::{Batch, Context, Error, Model, Outputs, SeqId, State, Token};
use tiny_models::{Kind, Tiny};

use crate::support::*;

const SEQUENCES: usize = 3;
const CAPACITY: usize = 120;

/// What one sequence should hold: each token with its position.
#[derive(Clone, Default)]
struct Expected {
    held: Vec<(Token, u32)>,
    /// Whether the keys and values were computed in other company, or at other positions.
    disturbed: bool,
}

impl Expected {
    fn append(&mut self, tokens: &[Token]) {
        let next = self.held.last().map_or(0, |(_, position)| position + 1);
        self.held.extend(tokens.iter().copied().zip(next..));
    }

    fn edit(&mut self, edit: impl Fn(u32) -> Option<u32>) {
        let old = std::mem::take(&mut self.held);
        self.held = old.iter().filter_map(|&(token, at)| Some((token, edit(at)?))).collect();
        self.disturbed = !self.held.is_empty() && (self.disturbed || !old.starts_with(&self.held));
    }
}

struct Run {
    random: Rng,
    context: Context,
    expected: Vec<Expected>,
    saved: Vec<(State, Vec<Expected>)>,
    compared: usize,
}

impl Run {
    fn seq(&mut self) -> SeqId {
        SeqId(if self.random.u8(..20) == 0 { self.random.u32(3..) } else { self.random.u32(..3) })
    }

    fn range(&mut self) -> Range<u32> {
        let start = [0, self.random.u32(..12), self.random.u32(..50)][self.random.usize(..3)];
        start..[u32::MAX, self.random.u32(..50)][self.random.usize(..2)]
    }

    fn decode(&mut self) {
        let (mut batch, mut pushes) = (Batch::new(), Vec::new());
        for _ in 0..self.random.usize(..4) {
            let sequences: Vec<_> =
                (0..1 + self.random.usize(..5) / 4).map(|_| self.seq()).collect();
            let mut tokens = tokens(self.random.u64(..), self.random.usize(..25));
            tokens.extend((self.random.u8(..25) == 0).then(|| Token(self.random.u32(269..))));
            let outputs = [Outputs::None, Outputs::Last, Outputs::All][self.random.usize(..3)];
            batch.push_shared(&sequences, &tokens, outputs);
            pushes.push((sequences, tokens));
        }
        if self.random.u8(..15) == 0 {
            self.context.cancel_handle().cancel();
        }
        let mut decoded = match self.context.decode(&batch) {
            Ok(()) => batch.len(),
            Err(Error::CacheFull { decoded } | Error::Cancelled { decoded }) => decoded,
            Err(Error::InvalidArgument(_) | Error::InvalidToken { .. }) => 0,
            Err(other) => panic!("{other}"),
        };
        self.context.cancel_handle().reset();
        for (sequences, tokens) in pushes {
            let taken = &tokens[..decoded.min(tokens.len())];
            decoded -= taken.len();
            for seq in sequences.iter().filter(|_| !taken.is_empty()) {
                self.expected[seq.0 as usize].append(taken);
            }
        }
    }

    fn edit(&mut self) -> llama::Result<()> {
        let (seq, other, range) = (self.seq(), self.seq(), self.range());
        let (index, mut cache) = (seq.0 as usize, self.context.kv_cache());
        let within = |at| range.contains(&at);
        match self.random.u8(..14) {
            0..5 => {
                cache.remove(seq, range.clone())?;
                self.expected[index].edit(|at| (!within(at)).then_some(at));
            }
            5..8 => {
                cache.copy(seq, other, range.clone())?;
                self.expected[other.0 as usize] = self.expected[index].clone();
                self.expected[other.0 as usize].edit(|at| within(at).then_some(at));
            }
            8..11 => {
                // Often closes the first gap exactly.
                let positions = cache.positions(seq)?;
                let gap = (0..)
                    .zip(positions)
                    .find(|(index, at)| index != *at)
                    .map(|(i, &at)| (at, at.saturating_sub(i)));
                let (range, delta) = match gap.filter(|_| positions.is_sorted_by(|a, b| a < b)) {
                    Some((at, width)) => (at..u32::MAX, -(width as i32)),
                    None => (range, self.random.i32(-20..20)),
                };
                cache.shift(seq, range.clone(), delta)?;
                self.expected[index]
                    .edit(|at| at.checked_add_signed(delta * i32::from(range.contains(&at))));
            }
            11 => {
                let divisor = self.random.u32(..4);
                cache.divide(seq, range.clone(), divisor)?;
                self.expected[index].edit(|at| Some(if within(at) { at / divisor } else { at }));
            }
            12 => {
                cache.keep(seq)?;
                let kept = std::mem::take(&mut self.expected[index]);
                self.expected.fill(Expected::default());
                self.expected[index] = kept;
            }
            _ => {
                cache.clear()?;
                self.expected.fill(Expected::default());
            }
        }
        Ok(())
    }

    fn save_or_restore(&mut self) -> llama::Result<()> {
        let seq = self.seq();
        if self.saved.is_empty() || self.random.bool() {
            let saved = match self.random.bool() {
                true => (self.context.save()?, self.expected.clone()),
                false => {
                    (self.context.save_sequence(seq)?, vec![self.expected[seq.0 as usize].clone()])
                }
            };
            self.saved.push(saved);
            return Ok(());
        }
        let (state, expected) = &self.saved[self.random.usize(..self.saved.len())];
        if let [one] = &expected[..] {
            self.context.restore_sequence(seq, state)?;
            self.expected[seq.0 as usize] = one.clone();
        } else {
            self.context.restore(state)?;
            self.expected.clone_from(expected);
        }
        Ok(())
    }

    fn check(&mut self, model: &Model) {
        for (seq, expected) in (0..).map(SeqId).zip(&self.expected) {
            let (tokens, positions): (Vec<_>, Vec<_>) = expected.held.iter().copied().unzip();
            assert_eq!(self.context.tokens(seq).unwrap(), tokens);
            assert_eq!(self.context.kv_cache().positions(seq).unwrap(), positions);
            let consecutive = positions.iter().copied().eq(0..tokens.len() as u32);
            // Disturbed keys and values show only from the second layer on.
            if let Ok(logits) = self.context.logits(seq)
                && consecutive
                && (!expected.disturbed || model.layers() == 1)
            {
                assert_close(logits, &fresh(model, &tokens));
                self.compared += 1;
            }
        }
    }
}

fn run(tiny: Tiny, seed: u64) {
    let model = load(&tiny.build());
    let mut random = Rng::with_seed(seed);
    let options = options().capacity(CAPACITY).micro_batch_size(random.usize(1..40));
    let options = options.batch_size(random.usize(1..80)).flash_attention(random.bool());
    let context = Context::new(&model, options).unwrap();
    let expected = vec![Expected::default(); SEQUENCES];
    let mut run = Run { random, context, expected, saved: Vec::new(), compared: 0 };
    for _ in 0..120 {
        let result = match run.random.u8(..11) {
            0..4 => {
                run.decode();
                Ok(())
            }
            4..8 => run.edit(),
            8 => run.context.set_attention_heads([(run.random.usize(..3), run.random.usize(..3))]),
            _ => run.save_or_restore(),
        };
        assert!(!matches!(result, Err(Error::Engine(_) | Error::InvalidState(_))), "{result:?}");
        run.check(&model);
    }
    assert!(run.compared > 0);

    let adapter = with_file(&tiny.adapter(1), |path| llama::Adapter::load(&model, path)).ok();
    if let Some(adapter) = &adapter {
        run.context.set_adapters(&[(adapter, 1.0)]).unwrap();
    }
    let (vocab, cancel) = (model.vocab().clone(), run.context.cancel_handle());
    let mut handles: [Box<dyn Any>; 5] = [
        Box::new(model),
        Box::new(run.context),
        Box::new(vocab),
        Box::new(adapter),
        Box::new(cancel),
    ];
    run.random.shuffle(&mut handles);
}

#[test]
fn random_calls_match_a_fresh_context() {
    let rounds = std::env::var("RANDOM_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    let one_layer =
        [Kind::Rope, Kind::SlidingWindow].map(|kind| Tiny { layers: 1, ..Tiny::new(kind) });
    let models = DECODERS.map(Tiny::new).into_iter().chain(one_layer);
    for (seed, tiny) in (0..).zip(models.cycle().take(9 * rounds)) {
        println!("seed {seed}, {:?}", tiny.kind);
        run(tiny, seed);
    }
}
