//! llama.cpp's own samplers. The benchmark of generation uses this file too.

use std::ffi::CString;
use std::path::Path;

use llama::Token;
use llama_sys as sys;

pub struct Vocabulary(*mut sys::llama_model);

impl Vocabulary {
    /// Load a `llama::Model` first, which starts the engine and silences it.
    pub fn load(path: &Path) -> Self {
        let path = CString::new(path.to_str().unwrap()).unwrap();
        // SAFETY: the path is a C string, and the other parameters are the defaults.
        let model = unsafe {
            let mut parameters = sys::llama_model_default_params();
            parameters.vocab_only = true;
            sys::llama_model_load_from_file(path.as_ptr(), parameters)
        };
        assert!(!model.is_null());
        Self(model)
    }

    fn as_ptr(&self) -> *const sys::llama_vocab {
        // SAFETY: the model is alive.
        unsafe { sys::llama_model_get_vocab(self.0) }
    }
}

impl Drop for Vocabulary {
    fn drop(&mut self) {
        // SAFETY: this owns the model, and chains borrow it.
        unsafe { sys::llama_model_free(self.0) }
    }
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    TopK(i32),
    TopP(f32),
    MinP(f32),
    Typical(f32),
    Temperature(f32),
    /// Always applied, with this threshold.
    Xtc(f32),
    /// The version, tau and eta.
    Mirostat(u8, f32, f32),
    /// The window, and the repetition, frequency and presence penalties.
    Penalties(i32, f32, f32, f32),
    Bias(Token, f32),
    Dry(&'a Vocabulary, &'a llama::Dry),
    Grammar(&'a Vocabulary, &'a str),
    Draw,
}

impl Step<'_> {
    fn create(self, size: i32) -> *mut sys::llama_sampler {
        // SAFETY: llama.cpp copies the strings and arrays, and the chain borrows the vocabulary.
        unsafe {
            match self {
                Self::TopK(k) => sys::llama_sampler_init_top_k(k),
                Self::TopP(p) => sys::llama_sampler_init_top_p(p, 0),
                Self::MinP(p) => sys::llama_sampler_init_min_p(p, 0),
                Self::Typical(p) => sys::llama_sampler_init_typical(p, 0),
                Self::Temperature(t) => sys::llama_sampler_init_temp(t),
                Self::Xtc(threshold) => sys::llama_sampler_init_xtc(1.0, threshold, 0, 1),
                Self::Mirostat(1, tau, eta) => {
                    sys::llama_sampler_init_mirostat(size, 1, tau, eta, 100)
                }
                Self::Mirostat(_, tau, eta) => sys::llama_sampler_init_mirostat_v2(1, tau, eta),
                Self::Penalties(window, repetition, frequency, presence) => {
                    sys::llama_sampler_init_penalties(size, window, repetition, frequency, presence)
                }
                Self::Bias(token, bias) => {
                    let bias = sys::llama_logit_bias { token: token.0 as i32, bias };
                    sys::llama_sampler_init_logit_bias(size, 1, &bias)
                }
                Self::Dry(vocabulary, dry) => {
                    let texts: Vec<_> =
                        dry.breakers.iter().map(|b| CString::new(&**b).unwrap()).collect();
                    let mut pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
                    sys::llama_sampler_init_dry(
                        vocabulary.as_ptr(),
                        dry.multiplier,
                        dry.base,
                        dry.allowed_length as i32,
                        dry.window as i32,
                        pointers.as_mut_ptr(),
                        pointers.len(),
                    )
                }
                Self::Grammar(vocabulary, source) => {
                    let source = CString::new(source).unwrap();
                    sys::llama_sampler_init_grammar(
                        vocabulary.as_ptr(),
                        source.as_ptr(),
                        c"root".as_ptr(),
                    )
                }
                Self::Draw => sys::llama_sampler_init_dist(1),
            }
        }
    }
}

pub struct Chain<'a> {
    samplers: Vec<(*mut sys::llama_sampler, Step<'a>)>,
    candidates: Vec<sys::llama_token_data>,
}

impl<'a> Chain<'a> {
    pub fn new(steps: &[Step<'a>], vocabulary_size: usize) -> Self {
        let samplers: Vec<_> =
            steps.iter().map(|&step| (step.create(vocabulary_size as i32), step)).collect();
        assert!(samplers.iter().all(|(sampler, _)| !sampler.is_null()));
        Self { samplers, candidates: Vec::new() }
    }

    /// The candidates that remain, as `llama_sampler_sample` works them out.
    pub fn apply(&mut self, logits: &[f32]) -> &[sys::llama_token_data] {
        let candidate = |(id, &logit)| sys::llama_token_data { id: id as i32, logit, p: 0.0 };
        self.candidates.clear();
        self.candidates.extend(logits.iter().enumerate().map(candidate));
        let (data, size) = (self.candidates.as_mut_ptr(), logits.len());
        let mut array = sys::llama_token_data_array { data, size, selected: -1, sorted: false };
        // SAFETY: the array describes `candidates`, and samplers only narrow it.
        unsafe {
            self.samplers
                .iter()
                .for_each(|&(sampler, _)| sys::llama_sampler_apply(sampler, &mut array));
            std::slice::from_raw_parts(array.data, array.size)
        }
    }

    /// # Safety
    /// A grammar in the chain must allow the token, or llama.cpp throws.
    pub unsafe fn accept(&mut self, token: Token) {
        for &(sampler, _) in &self.samplers {
            // SAFETY: the sampler is alive, and the caller vouches for the token.
            unsafe { sys::llama_sampler_accept(sampler, token.0 as i32) }
        }
    }
}

impl Drop for Chain<'_> {
    fn drop(&mut self) {
        for &(sampler, _) in &self.samplers {
            // SAFETY: the chain owns its samplers.
            unsafe { sys::llama_sampler_free(sampler) }
        }
    }
}
