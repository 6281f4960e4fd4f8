// Compiled into each CPU level, as the only symbol that the level exports.

#include "cpu_kernels.h"
#include "ggml-cpu.h"

// `kernels` is null, or lives as long as the process.
extern "C" ggml_backend_reg_t CPU_LEVEL_ENTRY(const cpu_kernels * kernels) {
    if (kernels) {
        install_kernels(kernels);
    }
    return ggml_backend_cpu_reg();
}
