// Compiled into each CPU level, as the only symbol that the level exports.

#include "ggml-cpu.h"

extern "C" ggml_backend_reg_t CPU_LEVEL_ENTRY(void) {
    return ggml_backend_cpu_reg();
}
