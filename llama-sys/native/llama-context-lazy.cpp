// Compiles upstream's llama-context.cpp without zeroing large output buffers.
//
// An embedding context reserves logits for every token and never writes them: 8 GB for 8,192
// tokens of a multilingual model. Left untouched, those pages cost nothing.

#include "ggml-backend.h"

#include <cstdlib>
#include <cstring>

static void clear_if_small(ggml_backend_buffer_t buffer, uint8_t value) {
    if (ggml_backend_buffer_get_size(buffer) < (16u << 20)) {
        ggml_backend_buffer_clear(buffer, value);
    }
}

#undef ggml_backend_buffer_clear
#define ggml_backend_buffer_clear clear_if_small

// llama.cpp 1.0 can give flash attention a list of cells, which the kernels and the reader of
// attention weights would ignore. Only this variable turns that off.
#define getenv(name) (strcmp(name, "LLAMA_KV_ROWS_DISABLE") == 0 ? "1" : getenv(name))

#include "llama-context.cpp"
