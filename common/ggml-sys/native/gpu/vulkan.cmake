set(GGML_VULKAN ON)
set(GLUE vulkan.cpp)
set(GLUE_HEADER vulkan.h)

# vulkan.cpp opens the loader at run time, so the build needs none.
set(Vulkan_LIBRARY unused CACHE FILEPATH "")
list(APPEND CMAKE_PREFIX_PATH "$ENV{VULKAN_SDK}")
find_package(Vulkan QUIET)
find_package(SPIRV-Headers CONFIG QUIET)

set(remedy "install the Vulkan SDK and set VULKAN_SDK, or install the system's package")
require(Vulkan_GLSLC_EXECUTABLE "the shader compiler glslc: ${remedy}")
require(Vulkan_INCLUDE_DIR "Vulkan's headers: ${remedy}")
require(SPIRV-Headers_FOUND "the SPIR-V headers: ${remedy}")
if(Vulkan_VERSION AND Vulkan_VERSION VERSION_LESS 1.3.272)
    # ggml uses VK_EXT_layer_settings.
    require(NEWER_HEADERS "Vulkan's headers from 1.3.272 on, and found ${Vulkan_VERSION}: ${remedy}")
endif()
link_libraries(SPIRV-Headers::SPIRV-Headers)
