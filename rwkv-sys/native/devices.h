// ggml's devices. The CPU back end is built once per instruction set, so only the registry reaches it.

#pragma once

#include "failure.h"
#include "ggml-backend.h"

namespace lmrs_rwkv {

inline ggml_backend_dev_t cpu_device() {
    if (auto device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU)) {
        return device;
    }
    throw Failure(RWKV_ERROR_CTX | RWKV_ERROR_UNSUPPORTED, "ggml has no CPU back end; call ggml_sys::cpu::init first");
}

// Null if there is none.
inline ggml_backend_dev_t gpu_device() {
    auto device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU);
    return device ? device : ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU);
}

template <typename Pointer> Pointer cpu_function(const char * name) {
    if (void * address = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu_device()), name)) {
        return reinterpret_cast<Pointer>(address);
    }
    throw Failure(RWKV_ERROR_CTX | RWKV_ERROR_UNSUPPORTED, std::string("the CPU back end lacks ") + name);
}

}  // namespace lmrs_rwkv
