//! Decides what goes into each batch.
//!
//! Requests get slots in the order that they came, and when the cache fills, the newest gives its
//! slot up and waits again. The oldest always fits alone, so every request ends.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use super::EngineOptions;
use super::request::Request;
use super::slots::Slots;
use crate::batch_backend::common_prefix;
use crate::lookahead::Wanted;
use crate::{BatchBackend, Continuation, Error, Result, Token};

/// Room for each running reply to grow, without which a new request would soon be evicted.
const HEADROOM: usize = 16;
/// A request waits a step if a prompt under way will then have this many more of its tokens.
const WORTH_WAITING_FOR: usize = 16;

pub struct Scheduler {
    slots: Slots,
    chunk: usize,
    /// Oldest first.
    running: Vec<Running>,
    waiting: VecDeque<Request>,
}

/// Between steps, the slot holds a start of the request's sequence, without its last token.
struct Running {
    request: Request,
    slot: usize,
}

/// One running request's part of a batch.
struct Part {
    /// Its index in `running`.
    index: usize,
    /// The next tokens of its sequence, and then any guesses.
    tokens: Vec<Token>,
    /// Where in the sequence they end.
    end: usize,
    /// Whether that is the end of the sequence.
    is_whole: bool,
    guesses: usize,
}

impl Scheduler {
    pub fn new(backend: Box<dyn BatchBackend + Send>, options: &EngineOptions) -> Result<Self> {
        if options.chunk == 0 {
            return Err(Error::InvalidArgument("the chunk must be at least 1 token".into()));
        }
        let slots = Slots::new(backend, options.lookahead.as_ref())?;
        Ok(Self { slots, chunk: options.chunk, running: Vec::new(), waiting: VecDeque::new() })
    }

    /// Works until there are no senders, or the backend cannot even edit its cache.
    pub fn run(mut self, inbox: &Receiver<Request>) {
        loop {
            self.sweep();
            if self.running.is_empty() && self.waiting.is_empty() {
                let Ok(request) = inbox.recv() else { return };
                self.receive(request);
            }
            inbox.try_iter().for_each(|request| self.receive(request));
            if let Err(error) = self.step() {
                let running = self.running.iter_mut().map(|running| &mut running.request);
                for request in running.chain(&mut self.waiting) {
                    request.fail(Error::Engine(format!("it has stopped, because {error}")));
                }
                return;
            }
        }
    }

    fn receive(&mut self, mut request: Request) {
        request.deliver_opening(self.slots.backend.longest());
        if request.is_over() { request.discard() } else { self.waiting.push_back(request) }
    }

    /// Removes the requests that have ended or been cancelled.
    fn sweep(&mut self) {
        for done in self.running.extract_if(.., |running| running.request.is_over()) {
            self.slots.release(done.slot);
            done.request.discard();
        }
        while let Some(position) = self.waiting.iter().position(Request::is_over) {
            self.waiting.remove(position).into_iter().for_each(Request::discard);
        }
    }

    fn step(&mut self) -> Result<()> {
        while self.admit_one()? {}
        let mut parts = self.plan();
        while !self.slots.make_room(size(&parts))? && self.running.len() > 1 {
            self.evict_newest();
            parts = self.plan();
        }
        self.add_guesses(&mut parts)?;
        self.evaluate(&parts)
    }

    /// What a running request's slot still lacks.
    fn unread<'a>(&self, running: &'a Running) -> &'a [Token] {
        &running.request.sequence()[self.slots.held(running.slot)..]
    }

    /// Gives the first waiting request a slot, if it could start on its prompt in this step.
    /// Until then, others may evaluate more of that prompt for it.
    fn admit_one(&mut self) -> Result<bool> {
        let Some(request) = self.waiting.front() else { return Ok(false) };
        let unread: usize = self.running.iter().map(|running| self.unread(running).len()).sum();
        if !self.slots.has_idle() || unread - self.running.len() >= self.chunk {
            return Ok(false);
        }
        let sequence = request.sequence();
        let (source, offered) = self.slots.best_source(sequence);
        let will_offer_more = |running: &Running| {
            common_prefix(running.request.sequence(), sequence) >= offered + WORTH_WAITING_FOR
        };
        if self.slots.backend.rewinds() && self.running.iter().any(will_offer_more) {
            return Ok(false);
        }
        let slot = self.slots.take(source, sequence)?;
        let reused = self.slots.held(slot);
        let needed = sequence.len() - reused + unread + HEADROOM * self.running.len();
        if !self.slots.make_room(needed)? && !self.running.is_empty() {
            self.slots.release(slot);
            return Ok(false);
        }
        if let Some(mut request) = self.waiting.pop_front() {
            request.start(reused);
            self.running.push(Running { request, slot });
        }
        Ok(true)
    }

    /// Its generator keeps its place, so it goes on as before once its tokens are evaluated again.
    fn evict_newest(&mut self) {
        if let Some(Running { request, slot }) = self.running.pop() {
            self.slots.release(slot);
            self.waiting.push_front(request);
        }
    }

    /// One token for each request, and a chunk more among those that are behind.
    fn plan(&self) -> Vec<Part> {
        let mut budget = self.chunk;
        let part = |(index, running): (usize, &Running)| {
            let more = budget.min(self.unread(running).len() - 1);
            budget -= more;
            self.part(index, self.slots.held(running.slot) + 1 + more)
        };
        self.running.iter().enumerate().map(part).collect()
    }

    fn part(&self, index: usize, end: usize) -> Part {
        let Running { request, slot } = &self.running[index];
        let tokens = request.sequence()[self.slots.held(*slot)..end].to_vec();
        Part { index, tokens, end, is_whole: end == request.sequence().len(), guesses: 0 }
    }

    /// Guesses take only the part of the chunk and of the cache that no request needs.
    fn add_guesses(&mut self, parts: &mut [Part]) -> Result<()> {
        let Some(guesser) = &mut self.slots.guesser else { return Ok(()) };
        let (planned, longest) = (size(parts), self.slots.backend.longest());
        let mut spare = self.chunk - (planned - parts.len());
        let wanted = parts.iter().map(|part| {
            let Running { request, slot } = &self.running[part.index];
            let (sequence, record) = (request.sequence(), request.record);
            let most = request.generator.worth_guessing().min(longest - sequence.len()).min(spare);
            Wanted { slot: *slot, sequence, most: if part.is_whole { most } else { 0 }, record }
        });
        let guesses = guesser.guess(wanted.collect(), spare);
        self.slots.make_room(planned + guesses.iter().map(Vec::len).sum::<usize>())?;
        spare = spare.min(self.slots.backend.room().saturating_sub(planned));
        for (part, guesses) in parts.iter_mut().zip(guesses) {
            part.guesses = guesses.len().min(spare);
            part.tokens.extend(&guesses[..part.guesses]);
            spare -= part.guesses;
        }
        Ok(())
    }

    fn evaluate(&mut self, parts: &[Part]) -> Result<()> {
        let batch = parts.iter().map(|part| Continuation {
            slot: self.running[part.index].slot,
            tokens: &part.tokens,
            outputs: if part.is_whole { 1 + part.guesses } else { 0 },
        });
        match self.slots.backend.evaluate(&batch.collect::<Vec<_>>()) {
            Ok(()) => self.advance(parts),
            Err(error) => self.isolate(parts, error),
        }
    }

    fn advance(&mut self, parts: &[Part]) -> Result<()> {
        let mut poisoned = false;
        for part in parts.iter().filter(|part| part.is_whole) {
            let Running { request, slot } = &mut self.running[part.index];
            let logits = self.slots.backend.logits_after(*slot, request.sequence().len() - 1);
            poisoned |= logits.and_then(<[f32]>::first).is_some_and(|logit| logit.is_nan());
            let guesses = &part.tokens[part.tokens.len() - part.guesses..];
            request.advance(&*self.slots.backend, *slot, guesses);
            // Wrong guesses may stay in a slot that is about to be idle: they are still a text.
            if part.guesses > 0 && !request.is_over() {
                self.slots.rewind(*slot, request.sequence())?;
            }
        }
        // A NaN in the cache can reach other sequences, and would outlast its request.
        if poisoned { self.slots.clear_all() } else { Ok(()) }
    }

    /// After a batch has failed, tries each part alone, so that only those at fault fail.
    fn isolate(&mut self, parts: &[Part], error: Error) -> Result<()> {
        if let [part] = parts {
            self.running[part.index].request.fail(error);
            return Ok(());
        }
        for part in parts {
            let Running { request, slot } = &self.running[part.index];
            self.slots.rewind(*slot, &request.sequence()[..part.end])?;
        }
        parts.iter().try_for_each(|part| self.evaluate(&[self.part(part.index, part.end)]))
    }
}

fn size(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.tokens.len()).sum()
}
