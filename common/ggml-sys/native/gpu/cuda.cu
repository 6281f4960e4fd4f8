// Registers the CUDA devices that can run this build. ggml would abort on the others.

#include "common.cuh"
#include "ggml-cuda.h"
#include "register.h"

// Compiled for the same architectures as ggml's kernels.
static __global__ void trial_kernel() {}

static void require_success(cudaError_t status) {
    if (status != cudaSuccess) {
        // Or ggml's next check would find it.
        cudaGetLastError();
        throw std::runtime_error(cudaGetErrorString(status));
    }
}

static ggml_backend_reg_t start() {
    int count;
    require_success(cudaGetDeviceCount(&count));
    return ggml_backend_cuda_reg();
}

// Fails for a device that is full, reserved, or of an architecture that the build has no code for.
static void check(size_t index) {
    require_success(cudaSetDevice(ggml_cuda_info().devices[index].physical_device));
    cudaFuncAttributes attributes;
    require_success(cudaFuncGetAttributes(&attributes, trial_kernel));
}

extern "C" void lmrs_register_cuda() {
    register_devices("CUDA", start, check);
}
