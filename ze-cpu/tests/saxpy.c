// Runs a kernel on ze-cpu through Intel's loader, as a program in any language would.
//
//     ZE_ENABLE_ALT_DRIVERS=libze_cpu.so ./saxpy kernels/saxpy.spv

#include <level_zero/ze_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 1000 };

#define REQUIRE(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
            exit(1); \
        } \
    } while (0)

#define CHECK(call) REQUIRE((call) == ZE_RESULT_SUCCESS)

static ze_module_handle_t build(ze_context_handle_t context, ze_device_handle_t device,
                                const char *path) {
    static uint8_t spirv[1 << 16];
    FILE *file = fopen(path, "rb");
    REQUIRE(file != NULL);
    ze_module_desc_t desc = {
        .stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
        .format = ZE_MODULE_FORMAT_IL_SPIRV,
        .inputSize = fread(spirv, 1, sizeof spirv, file),
        .pInputModule = spirv,
    };
    fclose(file);
    ze_module_handle_t module;
    CHECK(zeModuleCreate(context, device, &desc, &module, NULL));
    return module;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);

    uint32_t one = 1;
    ze_driver_handle_t driver;
    ze_device_handle_t device;
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    CHECK(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    CHECK(zeDriverGet(&one, &driver));
    CHECK(zeDeviceGet(driver, &one, &device));
    CHECK(zeDeviceGetProperties(device, &properties));
    REQUIRE(strcmp(properties.name, "ze-cpu 0") == 0);

    ze_context_handle_t context;
    ze_context_desc_t context_desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    CHECK(zeContextCreate(driver, &context_desc, &context));

    ze_module_handle_t module = build(context, device, argv[1]);
    ze_kernel_handle_t kernel;
    ze_kernel_desc_t kernel_desc = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = "saxpy"};
    CHECK(zeKernelCreate(module, &kernel_desc, &kernel));

    float a = 3, two = 2, host[COUNT];
    for (int i = 0; i < COUNT; i++) {
        host[i] = i;
    }
    void *x, *y;
    ze_device_mem_alloc_desc_t memory_desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    CHECK(zeMemAllocDevice(context, &memory_desc, sizeof host, 0, device, &x));
    CHECK(zeMemAllocDevice(context, &memory_desc, sizeof host, 0, device, &y));

    uint32_t count = COUNT;
    ze_group_count_t groups = {COUNT / 50, 1, 1};
    CHECK(zeKernelSetGroupSize(kernel, 50, 1, 1));
    CHECK(zeKernelSetArgumentValue(kernel, 0, sizeof a, &a));
    CHECK(zeKernelSetArgumentValue(kernel, 1, sizeof x, &x));
    CHECK(zeKernelSetArgumentValue(kernel, 2, sizeof y, &y));
    CHECK(zeKernelSetArgumentValue(kernel, 3, sizeof count, &count));

    ze_command_list_handle_t list;
    ze_command_list_desc_t list_desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC};
    CHECK(zeCommandListCreate(context, device, &list_desc, &list));
    CHECK(zeCommandListAppendMemoryCopy(list, x, host, sizeof host, NULL, 0, NULL));
    CHECK(zeCommandListAppendMemoryFill(list, y, &two, sizeof two, sizeof host, NULL, 0, NULL));
    CHECK(zeCommandListAppendBarrier(list, NULL, 0, NULL));
    CHECK(zeCommandListAppendLaunchKernel(list, kernel, &groups, NULL, 0, NULL));
    CHECK(zeCommandListAppendBarrier(list, NULL, 0, NULL));
    CHECK(zeCommandListAppendMemoryCopy(list, host, y, sizeof host, NULL, 0, NULL));
    CHECK(zeCommandListClose(list));

    ze_command_queue_handle_t queue;
    ze_command_queue_desc_t queue_desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC};
    CHECK(zeCommandQueueCreate(context, device, &queue_desc, &queue));
    CHECK(zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
    CHECK(zeCommandQueueSynchronize(queue, UINT64_MAX));
    for (int i = 0; i < COUNT; i++) {
        REQUIRE(host[i] == a * i + two);
    }

    // In strict mode the driver would abort at this, so surviving it shows that the validation
    // layer is on.
    REQUIRE(zeContextCreate(driver, NULL, &context) == ZE_RESULT_ERROR_INVALID_NULL_POINTER);

    CHECK(zeCommandQueueDestroy(queue));
    CHECK(zeCommandListDestroy(list));
    CHECK(zeMemFree(context, x));
    CHECK(zeMemFree(context, y));
    CHECK(zeKernelDestroy(kernel));
    CHECK(zeModuleDestroy(module));
    CHECK(zeContextDestroy(context));
    printf("saxpy is right on %s\n", properties.name);
    return 0;
}
