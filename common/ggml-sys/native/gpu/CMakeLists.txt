# Builds one of ggml's GPU back ends, and nothing else of ggml, as lib/lmrs_ggml_<BACKEND>.
# build/cmake_backend.rs sets BACKEND, GGML_SOURCE and PREFIX_HEADER, and reads the .txt files.

cmake_minimum_required(VERSION 3.19)
project(ggml-backend C CXX)

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The core is built with `cc`, so the back end must not wait for another copy.
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)
foreach(option ALL_WARNINGS BLAS CCACHE CPU METAL NATIVE OPENMP)
    set(GGML_${option} OFF)
endforeach()

# Stops with this advice, unless the variable or target was found.
function(require found advice)
    if(NOT ${found} AND NOT TARGET ${found})
        file(WRITE "${CMAKE_BINARY_DIR}/missing.txt" "${advice}")
        message(FATAL_ERROR "${advice}")
    endif()
endfunction()
file(REMOVE "${CMAKE_BINARY_DIR}/missing.txt")

# It sets GLUE, and may set GLUE_HEADER and LIBRARIES.
include(${BACKEND}.cmake)
list(JOIN LIBRARIES "\n" libraries)
file(WRITE "${CMAKE_BINARY_DIR}/libraries.txt" "${libraries}")

add_subdirectory("${GGML_SOURCE}" ggml EXCLUDE_FROM_ALL)
set(target ggml-${BACKEND})
set(sources "${GGML_SOURCE}/src/${target}")
add_custom_target(backend DEPENDS ${target})
target_sources(${target} PRIVATE ${GLUE})
target_include_directories(${target} PRIVATE "${sources}")
# The expression stops Visual Studio from adding a folder for the configuration.
set_target_properties(${target} PROPERTIES
    ARCHIVE_OUTPUT_DIRECTORY "$<1:${CMAKE_BINARY_DIR}/lib>"
    OUTPUT_NAME lmrs_ggml_${BACKEND})
if(NOT MSVC)
    # ggml drops it on MinGW.
    set_target_properties(${target} PROPERTIES PREFIX lib)
endif()

if(MSVC)
    # As in vendor/src/compiler.rs. The `cmake` crate replaces a release's flags, so they are here.
    set(host_flags /O2 /DNDEBUG /utf-8 /bigobj /EHs /EHc-)
    set(force_include /FI)
else()
    # objcopy cannot make a unique symbol local.
    set(host_flags -w $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
    set(force_include -include)
endif()
target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${host_flags};${force_include}${PREFIX_HEADER}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-w;SHELL:-include \"${PREFIX_HEADER}\";-Xcompiler=$<JOIN:${host_flags},$<COMMA>>>")
if(GLUE_HEADER)
    file(GLOB handwritten "${sources}/*.cpp")
    set_source_files_properties(${handwritten} TARGET_DIRECTORY ${target} PROPERTIES
        COMPILE_OPTIONS "${force_include}${CMAKE_CURRENT_SOURCE_DIR}/${GLUE_HEADER}")
endif()
