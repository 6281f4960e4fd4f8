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

#ifdef __cplusplus
}
#endif
