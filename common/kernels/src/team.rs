//! Shares work among threads that someone else owns.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const LINE: usize = 64;

/// One thread's view of the threads that run an operation together.
///
/// A team is *valid* for a call when `size` threads make that call at once with the same
/// arguments, each with its own `index` below `size`, and nothing else uses `scratch` meanwhile.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    /// This thread's number.
    pub index: usize,
    /// The number of threads.
    pub size: usize,
    /// Memory that the threads share, as large as the operation asks, with any alignment.
    pub scratch: *mut u8,
    /// Returns once every thread has called it, and makes their writes visible.
    pub barrier: &'a dyn Fn(),
}

impl Team<'_> {
    /// This thread's part of an even split of `0..count`.
    pub fn share(&self, count: usize) -> Range<usize> {
        part(count, self.index, self.size)
    }

    /// The place in the scratch memory that [`Regions::add`] returned.
    pub(crate) fn region<T>(&self, offset: usize) -> *mut T {
        self.scratch.wrapping_add(self.scratch.addr().wrapping_neg() % LINE + offset).cast()
    }

    /// Meets the other threads, then hands out `0..count` in order, one at a time.
    ///
    /// # Safety
    /// The team is valid, its scratch memory was sized by [`Regions`], and this is the
    /// operation's only queue.
    pub(crate) unsafe fn queue(&self, count: usize) -> impl Iterator<Item = usize> {
        // SAFETY: the caller's promise.
        let taken = unsafe { self.start_counters() }(0);
        std::iter::from_fn(move || Some(taken.fetch_add(1, Relaxed)).filter(|&at| at < count))
    }

    /// Meets the other threads, then hands out this thread's [`share`](Self::share) of `0..count`
    /// in shrinking runs, and then whatever the others have left. So a thread mostly works on what
    /// its own cache holds, and a slow thread holds up nobody.
    ///
    /// # Safety
    /// As for [`queue`](Self::queue).
    pub(crate) unsafe fn shares(
        &self,
        count: impl FnOnce() -> usize,
    ) -> impl Iterator<Item = Range<usize>> {
        // SAFETY: the caller's promise.
        let counter = unsafe { self.start_counters() };
        let count = count();
        (self.index..self.size).chain(0..self.index).flat_map(move |owner| {
            let (share, taken) = (part(count, owner, self.size), counter(owner));
            let (first, length) = (share.start, share.len());
            let end = move |start: usize| start + (length - start).div_ceil(2);
            std::iter::from_fn(move || {
                let start =
                    taken.fetch_update(Relaxed, Relaxed, |at| (at < length).then(|| end(at)));
                start.ok().map(|start| first + start..first + end(start))
            })
        })
    }

    /// Zeroes a counter for each thread, and meets the others.
    ///
    /// # Safety
    /// As for [`queue`](Self::queue).
    unsafe fn start_counters<'a>(&'a self) -> impl Fn(usize) -> &'a AtomicUsize {
        // SAFETY: `Regions` keeps a line for each thread's counter, and nobody reads it yet.
        unsafe { self.region::<usize>(self.index * LINE).write(0) };
        (self.barrier)();
        // SAFETY: it is initialised and aligned, and from here on only used atomically.
        move |thread| unsafe { AtomicUsize::from_ptr(self.region(thread * LINE)) }
    }
}

/// Part `index` of an even split of `0..count` into `parts`. A lone item goes to the first, as in
/// ggml, so that a single row stays in one core's cache.
pub(crate) fn part(count: usize, index: usize, parts: usize) -> Range<usize> {
    (count * index).div_ceil(parts)..(count * (index + 1)).div_ceil(parts)
}

/// Lays out scratch memory, each region on cache lines of its own.
pub(crate) struct Regions(usize);

impl Regions {
    /// The first lines are for the counters of a team of up to `threads`.
    pub fn new(threads: usize) -> Self {
        Self(threads * LINE)
    }

    /// Makes room for `count` values, and returns their offset.
    pub fn add<T>(&mut self, count: usize) -> usize {
        let offset = self.0;
        self.0 += (count * size_of::<T>()).next_multiple_of(LINE);
        offset
    }

    /// The bytes to ask for, with room to align them.
    pub fn size(&self) -> usize {
        self.0 + LINE
    }
}
