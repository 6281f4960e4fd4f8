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

    /// Meets the other threads, then hands out `0..count` in shrinking runs of at most `longest`,
    /// so that a slow thread holds up nobody.
    ///
    /// # Safety
    /// The team is valid, its scratch memory was sized by [`Regions`], and this is the
    /// operation's only queue.
    pub(crate) unsafe fn queue(
        &self,
        count: impl FnOnce() -> usize,
        longest: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        let next = self.region::<usize>(0);
        if self.index == 0 {
            // SAFETY: `Regions` keeps the first line for this, and nobody reads it yet.
            unsafe { next.write(0) };
        }
        (self.barrier)();
        // SAFETY: it is initialised and aligned, and from here on only used atomically.
        let next = unsafe { AtomicUsize::from_ptr(next) };
        let (count, size) = (count(), self.size);
        let end = move |start: usize| start + ((count - start) / (2 * size)).clamp(1, longest);
        std::iter::from_fn(move || {
            let start = next.fetch_update(Relaxed, Relaxed, |at| (at < count).then(|| end(at)));
            start.ok().map(|start| start..end(start))
        })
    }
}

/// Part `index` of an even split of `0..count` into `parts`.
pub(crate) fn part(count: usize, index: usize, parts: usize) -> Range<usize> {
    count * index / parts..count * (index + 1) / parts
}

/// Lays out scratch memory, each region on cache lines of its own.
pub(crate) struct Regions(usize);

impl Regions {
    pub fn new() -> Self {
        Self(LINE)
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
