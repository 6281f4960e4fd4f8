//! The bundled engine keeps the contract of `rwkv.h`.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use engine_support::c_path;
use rwkv_sys::*;
use tempfile::NamedTempFile;

use crate::reference;
use crate::support::*;
use crate::weights::{Recipe, Version, Weights};

fn weights() -> Weights {
    Recipe::new(Version::V4, 8).build()
}

/// Also starts ggml, and stops this thread from printing.
fn named(bytes: &[u8]) -> (NamedTempFile, CString) {
    engine_support::init().unwrap();
    // SAFETY: null selects the thread's setting.
    unsafe { rwkv_set_print_errors(null_mut(), false) };
    let file = file_of(bytes);
    let path = c_path(file.path()).unwrap();
    (file, path)
}

#[test]
fn optional_arguments_and_clones_work() {
    let (_file, path) = named(&weights().bytes());
    let text = tokens(1, 10);
    let (ids, expected) = (text.as_ptr().cast::<u32>(), reference::evaluate(&weights(), &text));
    // SAFETY: contexts are used before they are freed, and buffers have the lengths checked here.
    unsafe {
        let first = rwkv_init_from_file(path.as_ptr(), 1, 0);
        let ctx = rwkv_clone_context(first, 2);
        rwkv_free(first);
        rwkv_free(null_mut());
        assert!(!rwkv_get_print_errors(ctx));
        let sizes = [rwkv_get_n_vocab, rwkv_get_n_embed, rwkv_get_n_layer, rwkv_get_logits_len];
        assert_eq!(sizes.map(|get| get(ctx)), [256, 32, 2, 256]);
        assert_eq!(rwkv_get_state_len(ctx), 320);
        assert_eq!(rwkv_get_state_buffer_element_count(ctx), 320);
        assert_eq!(rwkv_get_logits_buffer_element_count(ctx), 256);

        let blank = Outcome { logits: vec![7.0; 256], state: vec![7.0; 320] };
        let mut out = blank.clone();
        let (state, logits) = (out.state.as_mut_ptr(), out.logits.as_mut_ptr());
        assert!(rwkv_eval_sequence(ctx, null(), 10, null(), state, logits));
        let refused = |done: bool| !done && rwkv_get_last_error(ctx) == RWKV_ERROR_ARGS;
        assert!(refused(rwkv_eval(ctx, 256, null(), state, logits)));
        assert!(refused(rwkv_eval_sequence(ctx, ids, 0, null(), state, logits)));
        assert!(refused(rwkv_eval_sequence_in_chunks(ctx, ids, 10, 0, null(), state, logits)));
        assert!(refused(rwkv_eval_batch(ctx, ids, 1, &null_mut(), logits)));
        assert_eq!(rwkv_get_last_error(ctx), RWKV_ERROR_NONE);
        assert_eq!(out, blank);

        let mut middle = vec![0.0; 320];
        assert!(rwkv_eval_sequence(ctx, ids, 9, null(), middle.as_mut_ptr(), null_mut()));
        assert!(rwkv_eval(ctx, text[9].0, middle.as_ptr(), null_mut(), logits));
        assert!(rwkv_eval(ctx, text[9].0, middle.as_ptr(), state, null_mut()));
        out.assert_matches(&expected, "into another state");
        logits.write_bytes(0, 256);
        assert!(rwkv_eval_sequence_in_chunks(ctx, ids, 10, 3, null(), null_mut(), logits));
        out.assert_matches(&expected, "in chunks, with no state");
        rwkv_free(ctx);
        assert!(CStr::from_ptr(rwkv_get_system_info_string()).to_bytes().contains(&b'='));
    }
}

#[test]
fn loading_reports_upstreams_codes() {
    let code_for = |path: &CStr, threads| {
        // SAFETY: the path is terminated, and null selects the thread's error.
        unsafe {
            assert!(rwkv_init_from_file(path.as_ptr(), threads, 0).is_null());
            rwkv_get_last_error(null_mut())
        }
    };
    let code_after = |change: fn(&mut Weights)| {
        let mut weights = weights();
        change(&mut weights);
        code_for(&named(&weights.bytes()).1, 1)
    };
    assert_eq!(code_after(|w| w.header[0] = 1), 2 * 256 + 6);
    assert_eq!(code_after(|w| w.header[1] = 99), 2 * 256 + 7);
    assert_eq!(code_after(|w| w.header[5] = 5), 2 * 256 + 8);
    assert_eq!(code_after(|w| w.header[3] = 64), 4 * 256 + 10);
    assert_eq!(code_after(|w| drop(w.tensors.pop())), 4 * 256 + 14);
    assert_eq!(code_for(c"absent.bin", 1), 2 * 256 + 2);
    assert_eq!(code_for(&named(&weights().bytes()).1, 0), 256);
}

#[test]
fn quantising_refuses_its_own_input_and_unknown_types() {
    let (file, path) = named(&weights().bytes());
    for (type_name, code) in [(c"Q4_0", 256), (c"FP16", 256 + 8)] {
        // SAFETY: the strings are terminated, and null selects the thread's error.
        unsafe {
            assert!(!rwkv_quantize_model_file(path.as_ptr(), path.as_ptr(), type_name.as_ptr()));
            assert_eq!(rwkv_get_last_error(null_mut()), code);
        }
    }
    assert!(std::fs::read(file).unwrap() == weights().bytes());
}
