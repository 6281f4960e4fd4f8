// Compiles upstream's ggml-rpc.cpp so that contexts can share a worker, and adds the barrier.
//
// To repeat a graph, upstream only tells the worker to run its last one again. But the worker
// forgets that graph when any buffer is freed, and another thread may send one in between.

#include "ggml-backend.h"

static ggml_status ggml_backend_rpc_graph_compute(ggml_backend_t backend, ggml_cgraph * graph);
static void        ggml_backend_rpc_buffer_free_buffer(ggml_backend_buffer_t buffer);

// Renames upstream's definitions, and leaves its tables pointing to the functions below.
#define ggml_backend_rpc_graph_compute(...) upstream_compute(__VA_ARGS__)
#define ggml_backend_rpc_buffer_free_buffer(...) upstream_free(__VA_ARGS__)
#include "ggml-rpc.cpp"
#undef ggml_backend_rpc_graph_compute
#undef ggml_backend_rpc_buffer_free_buffer

// From llama.cpp 1.0.
#if __has_include("ggml-rpc/log.cpp")
#    include "ggml-rpc/log.cpp"
#endif

#include "barrier-define.h"

static std::mutex graph_mutex;
static uint64_t   buffers_freed;

static ggml_status ggml_backend_rpc_graph_compute(ggml_backend_t backend, ggml_cgraph * graph) {
    std::lock_guard<std::mutex> lock(graph_mutex);
    // Under an id that upstream has not seen, the graph is sent again. Ids count up from 1.
    ggml_cgraph renamed = *graph;
    if (renamed.uid) {
        renamed.uid += buffers_freed << 40;
    }
    return upstream_compute(backend, &renamed);
}

static void ggml_backend_rpc_buffer_free_buffer(ggml_backend_buffer_t buffer) {
    std::lock_guard<std::mutex> lock(graph_mutex);
    buffers_freed++;
    upstream_free(buffer);
}

extern "C" {
TRY_ASSERTS(ggml_backend_t, ggml_backend_rpc_init, (const char * endpoint, uint32_t device), (endpoint, device))
TRY_ASSERTS(ggml_backend_reg_t, ggml_backend_rpc_add_server, (const char * endpoint), (endpoint))
TRY_VOID(ggml_backend_rpc_start_server,
         (const char * endpoint, const char * cache, size_t threads, size_t count, ggml_backend_dev_t * devices),
         (endpoint, cache, threads, count, devices))
}
