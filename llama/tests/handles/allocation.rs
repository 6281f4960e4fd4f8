use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use llama::{Batch, Outputs};

use crate::support::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn reusing_a_batch_allocates_nothing() {
    let (mut batch, prompt) = (Batch::new(), tokens(1, 100));
    let mut refill = || {
        let before = ALLOCATIONS.get();
        batch.clear();
        batch.push_shared(&[A, B], &prompt, Outputs::All).push(A, &prompt);
        ALLOCATIONS.get() - before
    };
    assert!(refill() > 0);
    assert_eq!(refill(), 0);
}
