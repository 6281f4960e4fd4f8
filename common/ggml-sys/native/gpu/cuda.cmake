set(GGML_CUDA ON)
set(GGML_CUDA_GRAPHS ON)
set(GGML_CUDA_NCCL OFF)
# Virtual memory links the driver's library, without which a program would not even start.
set(GGML_CUDA_NO_VMM ON)
set(GLUE cuda.cu)

if("$ENV{CUDACXX}" STREQUAL "")
    find_program(CMAKE_CUDA_COMPILER nvcc
        HINTS ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
    require(CMAKE_CUDA_COMPILER
        "the CUDA toolkit, and nvcc was not found: install it, and put nvcc on PATH or set CUDA_PATH")
endif()

# The toolkit is then found beside the compiler, whatever its layout. This also fills in the
# compiler's default architecture, which would displace ggml's list.
enable_language(CUDA)
unset(CMAKE_CUDA_ARCHITECTURES CACHE)
if(ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES ${ARCHITECTURES})
endif()

find_package(CUDAToolkit)
require(CUDA::cublas "cuBLAS, which the toolkit of ${CMAKE_CUDA_COMPILER} lacks: install libcublas-dev")
set(LIBRARIES "${CUDA_cudart_static_LIBRARY}" "${CUDA_cublas_LIBRARY}")
