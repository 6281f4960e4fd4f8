// Included before each of ggml's Vulkan sources. vulkan.cpp defines what it names.

#pragma once

#include <iostream>

// All that ggml takes from the loader by name. Without them, a program starts where there is none.
#define vkCmdCopyBuffer lmrs_vkCmdCopyBuffer
#define vkGetDeviceProcAddr lmrs_vkGetDeviceProcAddr
#define vkGetInstanceProcAddr lmrs_vkGetInstanceProcAddr
#define vkGetPhysicalDeviceFeatures2 lmrs_vkGetPhysicalDeviceFeatures2

// ggml prints its failures, even those that a retry mends. This sends them to the log.
namespace std {
ostream & lmrs_vulkan_log();
}
#define cerr lmrs_vulkan_log()
