// rwkv.cpp's C API, with extensions: rwkv_eval_batch, rwkv_get_gpu_layers and RWKV_GPU_LAYERS_FIT.
//
// A function that returns bool returns true on success. Lengths count floats.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// An error is a category plus a detail. Neither is a bit mask, and either may be zero.
enum rwkv_error_flags {
    RWKV_ERROR_NONE = 0,

    RWKV_ERROR_ARGS         = 1 << 8,
    RWKV_ERROR_FILE         = 2 << 8,
    RWKV_ERROR_MODEL        = 3 << 8,
    RWKV_ERROR_MODEL_PARAMS = 4 << 8,
    RWKV_ERROR_GRAPH        = 5 << 8,
    RWKV_ERROR_CTX          = 6 << 8,

    RWKV_ERROR_ALLOC         = 1,
    RWKV_ERROR_FILE_OPEN     = 2,
    RWKV_ERROR_FILE_STAT     = 3,
    RWKV_ERROR_FILE_READ     = 4,
    RWKV_ERROR_FILE_WRITE    = 5,
    RWKV_ERROR_FILE_MAGIC    = 6,
    RWKV_ERROR_FILE_VERSION  = 7,
    RWKV_ERROR_DATA_TYPE     = 8,
    RWKV_ERROR_UNSUPPORTED   = 9,
    RWKV_ERROR_SHAPE         = 10,
    RWKV_ERROR_DIMENSION     = 11,
    RWKV_ERROR_KEY           = 12,
    RWKV_ERROR_DATA          = 13,
    RWKV_ERROR_PARAM_MISSING = 14,
};

// A model and the threads that evaluate it. It may move between threads, but runs one evaluation
// at a time. It keeps neither a state nor the caller's pointers.
struct rwkv_context;

// In these three, a null context selects this thread's values, which loading, cloning and
// quantising use. Printing to stderr starts enabled, and a new context inherits the setting.
// Reading an error clears it, as does starting a load, a quantisation or an evaluation.
void                  rwkv_set_print_errors(struct rwkv_context * ctx, bool print_errors);
bool                  rwkv_get_print_errors(const struct rwkv_context * ctx);
enum rwkv_error_flags rwkv_get_last_error(struct rwkv_context * ctx);

// As gpu_layers: as many as fit. To rwkv.cpp it is all of them.
#define RWKV_GPU_LAYERS_FIT 0xffff

// Null on failure. The first gpu_layers layers go to a GPU, if there is one; one more than the
// model has takes the head too.
struct rwkv_context * rwkv_init_from_file(const char * path, uint32_t threads, uint32_t gpu_layers);

// Another context on the same weights, or null. Clones may be freed in any order.
struct rwkv_context * rwkv_clone_context(struct rwkv_context * ctx, uint32_t threads);

// Does nothing for null.
void rwkv_free(struct rwkv_context * ctx);

// A null state_in is the initial state, and a null output is skipped. state_out may be state_in.
// Bad arguments fail with RWKV_ERROR_ARGS, and leave the outputs untouched.
bool rwkv_eval(struct rwkv_context * ctx, uint32_t token, const float * state_in, float * state_out,
               float * logits_out);

// As rwkv_eval, with the logits of the last token. Null tokens only prepare for that length.
bool rwkv_eval_sequence(struct rwkv_context * ctx, const uint32_t * tokens, size_t length,
                        const float * state_in, float * state_out, float * logits_out);

// As rwkv_eval_sequence, at most `chunk` tokens at a time.
bool rwkv_eval_sequence_in_chunks(struct rwkv_context * ctx, const uint32_t * tokens, size_t length,
                                  size_t chunk, const float * state_in, float * state_out,
                                  float * logits_out);

// The bundled engine's extension. Advances each of `count` distinct states, in place, by its own
// token. logits_out is null, or takes each state's logits in turn.
bool rwkv_eval_batch(struct rwkv_context * ctx, const uint32_t * tokens, size_t count,
                     float * const * states, float * logits_out);

// Writes the state before any token.
void rwkv_init_state(const struct rwkv_context * ctx, float * state);

size_t rwkv_get_n_vocab(const struct rwkv_context * ctx);
size_t rwkv_get_n_embed(const struct rwkv_context * ctx);
size_t rwkv_get_n_layer(const struct rwkv_context * ctx);
size_t rwkv_get_state_len(const struct rwkv_context * ctx);
size_t rwkv_get_logits_len(const struct rwkv_context * ctx);

// The bundled engine's extension. How many layers have their weights on a GPU, the head included.
uint32_t rwkv_get_gpu_layers(const struct rwkv_context * ctx);

// Older names of the last two.
uint32_t rwkv_get_state_buffer_element_count(const struct rwkv_context * ctx);
uint32_t rwkv_get_logits_buffer_element_count(const struct rwkv_context * ctx);

// The input is FP32 or FP16. The type is Q4_0, Q4_1, Q5_0, Q5_1 or Q8_0.
bool rwkv_quantize_model_file(const char * input, const char * output, const char * type_name);

// The CPU features in use, such as "AVX=1 AVX2=1".
const char * rwkv_get_system_info_string(void);

#ifdef __cplusplus
}
#endif
