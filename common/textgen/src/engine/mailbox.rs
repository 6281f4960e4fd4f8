//! What passes between the scheduler and the reader of one response.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use crate::{Completion, Error, Event, Result};

/// Counts the requests that are running or waiting.
pub struct Places {
    taken: AtomicUsize,
    limit: usize,
}

/// One request's place, until it is dropped.
pub struct Place(Arc<Places>);

impl Places {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { taken: AtomicUsize::new(0), limit })
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Ordering::Relaxed)
    }

    pub fn take(self: &Arc<Self>) -> Result<Place> {
        let one_more = |taken: usize| (taken < self.limit).then_some(taken + 1);
        match self.taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more) {
            Ok(_) => Ok(Place(self.clone())),
            Err(_) => Err(Error::QueueFull { limit: self.limit }),
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Posting never waits, so a slow reader holds up no one. The window bounds what piles up.
pub struct Mailbox(Mutex<Contents>);

struct Contents {
    /// Gone once the request has ended or is cancelled.
    place: Option<Place>,
    events: VecDeque<Event>,
    /// Without the events, which are above.
    outcome: Option<Result<Completion>>,
    reader: Option<Waker>,
    /// A reader that wants only the end sleeps until then, and leaves the cores to the model.
    wakes_for_events: bool,
}

pub enum Delivery {
    Event(Event),
    End(Result<Completion>),
}

impl Mailbox {
    pub fn new(place: Place) -> Self {
        Self(Mutex::new(Contents {
            place: Some(place),
            events: VecDeque::new(),
            outcome: None,
            reader: None,
            wakes_for_events: false,
        }))
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_open(&self) -> bool {
        self.lock().place.is_some()
    }

    pub fn cancel(&self) {
        self.lock().place = None;
    }

    pub fn post(&self, events: impl Iterator<Item = Event>) {
        let mut contents = self.lock();
        contents.events.extend(events);
        let wanted = contents.wakes_for_events && !contents.events.is_empty();
        let reader = contents.reader.take_if(|_| wanted);
        drop(contents);
        reader.into_iter().for_each(Waker::wake);
    }

    /// Does nothing if it is already closed.
    pub fn close(&self, outcome: Result<Completion>) {
        let mut contents = self.lock();
        if contents.place.take().is_some() {
            contents.outcome = Some(outcome);
        }
        let reader = contents.reader.take();
        drop(contents);
        reader.into_iter().for_each(Waker::wake);
    }

    /// The next event, or else the end, which comes once.
    pub fn poll_next(&self, waker: &Waker) -> Poll<Delivery> {
        let mut contents = self.lock();
        match contents.events.pop_front() {
            Some(event) => Poll::Ready(Delivery::Event(event)),
            None => contents.poll_end(waker, true).map(Delivery::End),
        }
    }

    /// The end, with all the events that have not been taken.
    pub fn poll_end(&self, waker: &Waker) -> Poll<Result<Completion>> {
        self.lock().poll_end(waker, false)
    }
}

impl Contents {
    fn poll_end(&mut self, waker: &Waker, wakes_for_events: bool) -> Poll<Result<Completion>> {
        if let Some(outcome) = self.outcome.take() {
            return Poll::Ready(outcome.map(|completion| completion.with(self.events.drain(..))));
        }
        (self.reader, self.wakes_for_events) = (Some(waker.clone()), wakes_for_events);
        Poll::Pending
    }
}
