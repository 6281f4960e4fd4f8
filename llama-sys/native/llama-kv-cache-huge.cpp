// Compiles upstream's llama-kv-cache.cpp with the cache in huge pages.
//
// Faulting in small pages is most of the time that a new context takes.

#include "ggml-backend.h"
#include "llama-extra.h"

static void clear_in_huge_pages(ggml_backend_buffer_t buffer, uint8_t value) {
    if (ggml_backend_buffer_get_type(buffer) == ggml_backend_cpu_buffer_type()) {
        lmrs_extra_prefer_huge_pages(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
    }
    ggml_backend_buffer_clear(buffer, value);
}

#undef ggml_backend_buffer_clear
#define ggml_backend_buffer_clear clear_in_huge_pages

#include "llama-kv-cache.cpp"
