// Compiles upstream's ggml-cpu.c with a spin wait that now and then gives the core away.
//
// ggml's threads meet at a barrier hundreds of times a token. With a pure spin, each meeting
// costs a whole time slice as soon as anything else wants one of the cores.

#if !defined(_WIN32)
#    include <sched.h>

static inline void upstream_relax(void);

static inline void relax_or_yield(void) {
    static _Thread_local unsigned spins;
    if (++spins % 256 == 0) {
        sched_yield();
    } else {
        upstream_relax();
    }
}

// Tells upstream's definition, which says (void), from its calls.
#    undef ggml_thread_cpu_relax
#    define ggml_thread_cpu_relax(parameters) RELAX_##parameters
#    define RELAX_void upstream_relax(void)
#    define RELAX_ relax_or_yield()
#endif

// Extra buffer types are not asked about fused operations, so cpu_kernels.cpp is called instead.
#undef ggml_compute_forward_rms_norm_mul_fused
#define ggml_compute_forward_rms_norm_mul_fused lmrs_scaled_norm

#include "ggml-cpu.c"

// For cpu_kernels.cpp: upstream's function is static.
void lmrs_compute_node(struct ggml_compute_params * params, struct ggml_tensor * node) {
    ggml_compute_forward(params, node);
}
