// Opens the Vulkan loader at run time, and registers the devices.

#include "vulkan.h"

#include "ggml-vulkan-types.h"
#include "register.h"

#if VK_HEADER_VERSION >= 301
using vk::detail::DynamicLoader;
#else
using vk::DynamicLoader;
#endif

static PFN_vkGetInstanceProcAddr look_up;

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL vkGetInstanceProcAddr(VkInstance instance, const char * name) {
    return look_up(instance, name);
}

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL vkGetDeviceProcAddr(VkDevice device, const char * name) {
    return ggml_vk_default_dispatcher().vkGetDeviceProcAddr(device, name);
}

VKAPI_ATTR void VKAPI_CALL vkGetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 * features) {
    ggml_vk_default_dispatcher().vkGetPhysicalDeviceFeatures2(device, features);
}

VKAPI_ATTR void VKAPI_CALL vkCmdCopyBuffer(VkCommandBuffer commands, VkBuffer source, VkBuffer target, uint32_t count,
                                           const VkBufferCopy * regions) {
    ggml_vk_default_dispatcher().vkCmdCopyBuffer(commands, source, target, count, regions);
}

namespace {

// Logs what it holds at each std::endl.
struct LogLine : std::stringbuf {
    int sync() override {
        GGML_LOG_WARN("%s", str().c_str());
        str("");
        return 0;
    }
};

ggml_backend_reg_t start() {
    // Never closed, since ggml frees its devices as the process exits.
    look_up = (new DynamicLoader)->getProcAddress<PFN_vkGetInstanceProcAddr>("vkGetInstanceProcAddr");
    return look_up ? ggml_backend_vk_reg() : nullptr;
}

}  // namespace

std::ostream & std::lmrs_vulkan_log() {
    thread_local LogLine      line;
    thread_local std::ostream stream(&line);
    return stream;
}

extern "C" void lmrs_register_vulkan() {
    register_devices("Vulkan", start);
}
