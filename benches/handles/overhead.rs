//! Decoding through the safe API against the same calls on `llama-sys`, token by token in turn.

use std::ffi::{CString, c_void};
use std::path::Path;

use llama::{Batch, Context, ContextOptions, Model, SeqId, Token};
use llama_sys::{self as sys, ggml};
use llama_workspace::bench::{Result, Rounds, seconds};

const STEPS: usize = 600;

pub fn run(path: &Path) -> Result<()> {
    // One thread: an idle pool spins for a moment, which would slow whichever side comes next.
    let options = ContextOptions::default().threads(1);
    let model = Model::load(path)?;
    let mut plain = Context::new(&model, options.clone())?;
    let mut watched = Context::new(&model, options.attention_heads([(5, 0), (14, 4), (29, 8)]))?;
    let mut raw = Raw::new(path)?;
    let step = |context: &mut Context| {
        let mut batch = Batch::new();
        batch.push(SeqId(0), &[Token(100)]);
        Ok(vec![seconds(|| {
            context.decode(&batch).and_then(|()| Ok(context.logits(SeqId(0))?[0]))
        })?])
    };
    let times = Rounds::alternate(
        STEPS,
        &mut [&mut || Ok(vec![seconds(|| raw.step())?]), &mut || step(&mut plain), &mut || {
            step(&mut watched)
        }],
    )?;
    let percent = |side, other| 100.0 * (times.ratio(side, other, 0) - 1.0);
    println!("a token through llama-sys: {:.2} ms", 1e3 * times.median(0, 0));
    println!("  through Context: {:+.2}%", percent(1, 0));
    println!("  with three attention heads: {:+.2}% more", percent(2, 1));
    Ok(())
}

/// Set up as `Context` is. It lives until the process ends.
struct Raw {
    context: *mut sys::llama_context,
    batch: *mut sys::llama_batch_ext,
    position: i32,
}

impl Raw {
    fn new(path: &Path) -> Result<Self> {
        let name = CString::new(path.as_os_str().as_encoded_bytes())?;
        // SAFETY: `Model::load` has started the engine and loaded this same file.
        unsafe {
            let mut params = sys::llama_model_default_params();
            params.load_mode = sys::LLAMA_LOAD_MODE_NONE;
            let model = sys::llama_model_load_from_file(name.as_ptr(), params);
            let mut params = sys::llama_context_default_params();
            (params.n_ctx, params.n_threads, params.n_threads_batch) = (4096, 1, 1);
            let context = sys::llama_init_from_model(model, params);

            let cpu = ggml::ggml_backend_reg_by_name(c"CPU".as_ptr());
            let new_pool =
                ggml::ggml_backend_reg_get_proc_address(cpu, c"ggml_threadpool_new".as_ptr());
            let new_pool = std::mem::transmute::<*mut c_void, NewPool>(new_pool);
            let pool = new_pool(&mut ggml::ggml_threadpool_params_default(1));
            sys::llama_attach_threadpool(context, pool, pool);
            Ok(Self { context, batch: sys::llama_batch_ext_init(context), position: 0 })
        }
    }

    fn step(&mut self) -> Result<f32> {
        // SAFETY: the batch is the context's, and its one token has an output.
        unsafe {
            sys::llama_batch_ext_clear(self.batch);
            let index = sys::llama_batch_ext_add_token(self.batch, 0, 100);
            sys::llama_batch_ext_set_pos(self.batch, index, &self.position);
            sys::llama_batch_ext_set_output_logits(self.batch, index, true);
            self.position += 1;
            match sys::llama_process(self.context, sys::LLAMA_PROCESS_TYPE_DECODE, self.batch) {
                0 => Ok(*sys::llama_get_logits_ith(self.context, index)),
                _ => Err("the raw decode failed".into()),
            }
        }
    }
}

type NewPool = unsafe extern "C" fn(*mut ggml::ggml_threadpool_params) -> ggml::ggml_threadpool_t;
