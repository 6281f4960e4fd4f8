// ggml's functions that can throw, behind the exception barrier.

#pragma once

#include "barrier.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml-opt.h"
#include "gguf.h"

#ifdef __cplusplus
extern "C" {
#endif

TRY_ASSERTS(struct gguf_context *, gguf_init_from_file, (const char * path, struct gguf_init_params params), (path, params))

TRY_VOID(ggml_backend_dev_memory, (ggml_backend_dev_t device, size_t * free, size_t * total), (device, free, total))

// The macro needs a parameter.
TRY(struct gguf_context *, gguf_init_empty, (int unused), ())
TRY_VOID(gguf_set_val_u32, (struct gguf_context * ctx, const char * key, uint32_t value), (ctx, key, value))
TRY_VOID(gguf_set_val_f32, (struct gguf_context * ctx, const char * key, float value), (ctx, key, value))
TRY_VOID(gguf_set_val_bool, (struct gguf_context * ctx, const char * key, bool value), (ctx, key, value))
TRY_VOID(gguf_set_val_str, (struct gguf_context * ctx, const char * key, const char * value), (ctx, key, value))
TRY_VOID(gguf_set_arr_data, (struct gguf_context * ctx, const char * key, enum gguf_type kind, const void * data, size_t n), (ctx, key, kind, data, n))
TRY_VOID(gguf_set_arr_str, (struct gguf_context * ctx, const char * key, const char ** data, size_t n), (ctx, key, data, n))
TRY_VOID(gguf_add_tensor, (struct gguf_context * ctx, const struct ggml_tensor * tensor), (ctx, tensor))
TRY(size_t, gguf_get_meta_size, (const struct gguf_context * ctx), (ctx))
TRY_VOID(gguf_get_meta_data, (const struct gguf_context * ctx, void * data), (ctx, data))

#ifdef __cplusplus
}
#endif
