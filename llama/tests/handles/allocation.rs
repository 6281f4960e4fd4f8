use llama::{Batch, Outputs};
use tiny_models::Counting;

use crate::support::*;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn reusing_a_batch_allocates_nothing() {
    let (mut batch, prompt) = (Batch::new(), tokens(1, 100));
    let mut refill = || {
        let before = Counting::so_far();
        batch.clear();
        batch.push_shared(&[A, B], &prompt, Outputs::All).push(A, &prompt);
        Counting::so_far() - before
    };
    assert!(refill() > 0);
    assert_eq!(refill(), 0);
}
