/*
 * Repeats a failure of Level Zero. `ze replay --emit-c` wrote this program from a capture.
 *
 *     cc reproducer.c -lze_loader -o reproducer && ./reproducer
 *
 * It waits for each command, and stops at the first call that fails. It exits with 1 then, with the
 * signal if the driver crashes, and with 0 if nothing fails. The captured work is at the end of the file.
 */

#include <level_zero/ze_api.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) check(call, #call)

enum { COMPUTE, COPY };
/* The most bytes in one copy or fill, since drivers may use 32-bit offsets for them. */
const size_t longest = (size_t)1 << 30;

ze_driver_handle_t driver;
ze_device_handle_t device;
ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
ze_context_handle_t context;
uint32_t ordinals[2];
ze_command_list_handle_t immediate_lists[2];
ze_command_queue_handle_t queues[2];

/* The list that commands are appended to, its engine, and whether it is a recorded one. */
ze_command_list_handle_t list;
int engine_in_use, is_recording;
/* What the program is doing. */
char step[64] = "start-up";
/* The bytes of the modules and of the writes. */
uint8_t *data;

void check(ze_result_t result, const char *call) {
    if (result != ZE_RESULT_SUCCESS) {
        const char *note = result == ZE_RESULT_ERROR_DEVICE_LOST ? " (ZE_RESULT_ERROR_DEVICE_LOST)" : "";
        int name_length = (int)strcspn(call, "(");
        fprintf(stderr, "%s: %.*s failed with 0x%x%s\n", step, name_length, call, (unsigned)result, note);
        /* A driver's exit handlers can hang once its device is lost. */
        fflush(NULL);
        _Exit(1);
    }
}

/* Without a handler, Intel's compiler would catch its own crash, and report only a failed build. */
void report_crash(int number) {
    fprintf(stderr, "%s: crashed with signal %d\n", step, number);
    signal(number, SIG_DFL);
    raise(number);
}

size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

void *zeros(size_t size) {
    void *memory = calloc(size ? size : 1, 1);
    if (!memory) check(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, "calloc");
    return memory;
}

void decode(const char (*rows)[129], size_t size) {
    data = zeros(size);
    for (size_t i = 0; i < 2 * size; i++) {
        char digit = rows[i / 128][i % 128];
        data[i / 2] = (uint8_t)(data[i / 2] << 4 | (digit <= '9' ? digit - '0' : digit - 'a' + 10));
    }
}

/* Chooses the first device with these PCI ids, or else the first device. */
void choose_device(uint32_t vendor_id, uint32_t device_id) {
    uint32_t driver_count = 0;
    CHECK(zeInit(0));
    CHECK(zeDriverGet(&driver_count, NULL));
    ze_driver_handle_t *drivers = zeros(driver_count * sizeof *drivers);
    CHECK(zeDriverGet(&driver_count, drivers));
    for (uint32_t i = 0; i < driver_count; i++) {
        uint32_t count = 0;
        CHECK(zeDeviceGet(drivers[i], &count, NULL));
        ze_device_handle_t *devices = zeros(count * sizeof *devices);
        CHECK(zeDeviceGet(drivers[i], &count, devices));
        for (uint32_t j = 0; j < count; j++) {
            ze_device_properties_t found = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
            CHECK(zeDeviceGetProperties(devices[j], &found));
            int matches = found.vendorId == vendor_id && found.deviceId == device_id;
            if (device && !matches) continue;
            driver = drivers[i];
            device = devices[j];
            properties = found;
            if (matches) return;
        }
    }
    if (!device) check(ZE_RESULT_ERROR_UNINITIALIZED, "zeDeviceGet");
}

void start(uint32_t vendor_id, uint32_t device_id) {
    const int signals[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) signal(signals[i], report_crash);
    choose_device(vendor_id, device_id);
    fprintf(stderr, "running on %s\n", properties.name);
    ze_context_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    CHECK(zeContextCreate(driver, &desc, &context));

    uint32_t count = 0, copy = UINT32_MAX;
    CHECK(zeDeviceGetCommandQueueGroupProperties(device, &count, NULL));
    ze_command_queue_group_properties_t *groups = zeros(count * sizeof *groups);
    for (uint32_t i = 0; i < count; i++) groups[i].stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
    CHECK(zeDeviceGetCommandQueueGroupProperties(device, &count, groups));
    while (count--) {
        if (groups[count].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) ordinals[COMPUTE] = count;
        else if (groups[count].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) copy = count;
    }
    ordinals[COPY] = copy == UINT32_MAX ? ordinals[COMPUTE] : copy;
}

/* Builds one module, or links several. */
ze_module_handle_t build(uint32_t count, const uint8_t **starts, const size_t *sizes,
                         const ze_module_constants_t **constants, const char *flags) {
    const char **all_flags = zeros(count * sizeof *all_flags);
    for (uint32_t i = 0; i < count; i++) {
        /* Drivers read a module in place, so it has to be aligned. */
        starts[i] = memcpy(zeros(sizes[i]), starts[i], sizes[i]);
        all_flags[i] = flags;
    }
    ze_module_program_exp_desc_t program = {
        .stype = ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC,
        .count = count,
        .inputSizes = sizes,
        .pInputModules = starts,
        .pBuildFlags = all_flags,
        .pConstants = constants,
    };
    ze_module_desc_t desc = {
        .stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
        .pNext = count > 1 ? &program : NULL,
        .format = ZE_MODULE_FORMAT_IL_SPIRV,
        .inputSize = sizes[0],
        .pInputModule = starts[0],
        .pBuildFlags = flags,
        .pConstants = constants[0],
    };
    ze_module_handle_t module = NULL;
    ze_module_build_log_handle_t log = NULL;
    ze_module_properties_t built = {.stype = ZE_STRUCTURE_TYPE_MODULE_PROPERTIES};
    strcpy(step, "build");
    const char *call = "zeModuleCreate";
    ze_result_t result = zeModuleCreate(context, device, &desc, &module, &log);
    if (result == ZE_RESULT_SUCCESS) CHECK(zeModuleGetProperties(module, &built));
    /* Linking a module with itself makes the driver report its unresolved imports. */
    if (built.flags & ZE_MODULE_PROPERTY_FLAG_IMPORTS) {
        call = "zeModuleDynamicLink";
        result = zeModuleDynamicLink(1, &module, &log);
    }
    size_t size = 0;
    if (result != ZE_RESULT_SUCCESS && log && zeModuleBuildLogGetString(log, &size, NULL) == ZE_RESULT_SUCCESS) {
        char *text = zeros(size + 1);
        CHECK(zeModuleBuildLogGetString(log, &size, text));
        fprintf(stderr, "%s\n", text);
    }
    check(result, call);
    uint32_t kernel_count = 0;
    CHECK(zeModuleGetKernelNames(module, &kernel_count, NULL));
    return module;
}

ze_kernel_handle_t create_kernel(ze_module_handle_t module, const char *name) {
    ze_kernel_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = name};
    ze_kernel_handle_t kernel = NULL;
    strcpy(step, "creating a kernel");
    CHECK(zeKernelCreate(module, &desc, &kernel));
    return kernel;
}

ze_command_queue_desc_t queue_desc(int engine) {
    ze_command_queue_desc_t desc = {
        .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
        .ordinal = ordinals[engine],
        .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
    };
    return desc;
}

/* Makes later commands go to an engine's immediate list. */
void use(int engine) {
    ze_command_queue_desc_t desc = queue_desc(engine);
    if (!immediate_lists[engine]) CHECK(zeCommandListCreateImmediate(context, device, &desc, &immediate_lists[engine]));
    list = immediate_lists[engine];
    engine_in_use = engine;
    is_recording = 0;
}

/* Makes later commands go to a new recorded list. */
void record(int engine) {
    ze_command_list_desc_t desc = {
        .stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
        .commandQueueGroupOrdinal = ordinals[engine],
    };
    CHECK(zeCommandListCreate(context, device, &desc, &list));
    engine_in_use = engine;
    is_recording = 1;
}

ze_command_list_handle_t close_list(void) {
    CHECK(zeCommandListClose(list));
    return list;
}

/* Some drivers look for a GPU reset only in a wait that has a time limit of over half a second. */
#define WAIT(call) \
    do { \
        ze_result_t result; \
        while ((result = call) == ZE_RESULT_NOT_READY) {} \
        check(result, #call); \
    } while (0)

void execute(int engine, ze_command_list_handle_t recorded) {
    ze_command_queue_desc_t desc = queue_desc(engine);
    if (!queues[engine]) CHECK(zeCommandQueueCreate(context, device, &desc, &queues[engine]));
    CHECK(zeCommandQueueExecuteCommandLists(queues[engine], 1, &recorded, NULL));
    WAIT(zeCommandQueueSynchronize(queues[engine], 2000000000));
}

/* The event for a command to signal, unless it is being recorded. A barrier would be a second submission,
 * which a driver refuses with a misleading error once the GPU has been reset. */
ze_event_handle_t done(void) {
    static ze_event_handle_t event;
    if (!event) {
        ze_event_pool_handle_t pool;
        ze_event_pool_desc_t pool_desc = {
            .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            .count = 1,
        };
        ze_event_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC, .signal = ZE_EVENT_SCOPE_FLAG_HOST};
        CHECK(zeEventPoolCreate(context, &pool_desc, 1, &device, &pool));
        CHECK(zeEventCreate(pool, &desc, &event));
    }
    return is_recording ? NULL : event;
}

/* Orders the last command before the next. Unless it is being recorded, this waits for it. */
void end_command(void) {
    if (is_recording) {
        CHECK(zeCommandListAppendBarrier(list, NULL, 0, NULL));
        return;
    }
    WAIT(zeEventHostSynchronize(done(), 2000000000));
    CHECK(zeEventHostReset(done()));
}

void command(unsigned long number) {
    sprintf(step, "command %lu", number);
}

void copy(uint8_t *to, const uint8_t *from, size_t size) {
    for (size_t at = 0; at < size; at += longest) {
        CHECK(zeCommandListAppendMemoryCopy(list, to + at, from + at, least(size - at, longest), done(), 0, NULL));
        end_command();
    }
}

/* Each side is given as its buffer, the box's offset, and the pitches of rows and slices. */
void copy_region(uint8_t *to, size_t to_offset, uint32_t to_row, uint32_t to_slice,
                 const uint8_t *from, size_t from_offset, uint32_t from_row, uint32_t from_slice,
                 uint32_t width, uint32_t rows, uint32_t slices) {
    ze_copy_region_t to_box = {0, 0, 0, width, rows, slices}, from_box = to_box;
    /* Before release 23.17, a copy engine ignores a pointer's offset in its allocation. */
    if (engine_in_use == COPY) {
        to_box.originX = (uint32_t)to_offset;
        from_box.originX = (uint32_t)from_offset;
    }
    CHECK(zeCommandListAppendMemoryCopyRegion(list, to + to_offset - to_box.originX, &to_box, to_row, to_slice,
                                              from + from_offset - from_box.originX, &from_box, from_row,
                                              from_slice, done(), 0, NULL));
    end_command();
}

uint8_t *allocate(ze_memory_type_t type, size_t size) {
    ze_relaxed_allocation_limits_exp_desc_t relaxed = {
        .stype = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
        .flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
    };
    const void *next = size > properties.maxMemAllocSize ? &relaxed : NULL;
    ze_device_mem_alloc_desc_t on_device = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, .pNext = next};
    ze_host_mem_alloc_desc_t on_host = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, .pNext = next};
    void *memory = NULL;
    if (type == ZE_MEMORY_TYPE_DEVICE) CHECK(zeMemAllocDevice(context, &on_device, size, 4096, device, &memory));
    else if (type == ZE_MEMORY_TYPE_HOST) CHECK(zeMemAllocHost(context, &on_host, size, 4096, &memory));
    else CHECK(zeMemAllocShared(context, &on_device, &on_host, size, 4096, device, &memory));
    return memory;
}

/* Copies through pinned memory, which a recorded list keeps. No `bytes` means zeros. */
void upload(uint8_t *to, const void *bytes, size_t size) {
    uint8_t *pinned = allocate(ZE_MEMORY_TYPE_HOST, size);
    if (bytes) memcpy(pinned, bytes, size);
    else memset(pinned, 0, size);
    copy(to, pinned, size);
    if (!is_recording) CHECK(zeMemFree(context, pinned));
}

void download(const uint8_t *from, size_t size) {
    uint8_t *pinned = allocate(ZE_MEMORY_TYPE_HOST, size);
    copy(pinned, from, size);
    CHECK(zeMemFree(context, pinned));
}

/* A pattern whose bytes differ is repeated with copies on a copy engine, which may take only one byte. */
void fill(uint8_t *to, uint32_t pattern, size_t size) {
    size_t width = pattern == (pattern & 0xff) * 0x01010101u ? 1 : 4;
    if (width == 1 || engine_in_use == COMPUTE) {
        for (size_t at = 0; at < size; at += longest) {
            CHECK(zeCommandListAppendMemoryFill(list, to + at, &pattern, width, least(size - at, longest), done(), 0, NULL));
            end_command();
        }
        return;
    }
    upload(to, &pattern, width);
    for (size_t at = width; at < size; at *= 2) copy(to + at, to, least(at, size - at));
}

uint8_t *create_buffer(ze_memory_type_t type, size_t size) {
    strcpy(step, "setting up the buffers");
    uint8_t *memory = allocate(type, size);
    use(COMPUTE);
    fill(memory, 0, size);
    return memory;
}

uint8_t *create_table(size_t count, uint8_t **pointers) {
    uint8_t *table = create_buffer(ZE_MEMORY_TYPE_DEVICE, count * sizeof *pointers);
    upload(table, pointers, count * sizeof *pointers);
    return table;
}

/* With no `bytes`, the argument is local memory. */
void set_value(ze_kernel_handle_t kernel, uint32_t index, size_t size, const void *bytes) {
    CHECK(zeKernelSetArgumentValue(kernel, index, size, bytes));
}

void set_pointer(ze_kernel_handle_t kernel, uint32_t index, const void *pointer) {
    set_value(kernel, index, sizeof pointer, pointer ? &pointer : NULL);
}

void launch_groups(ze_kernel_handle_t kernel, uint32_t x, uint32_t y, uint32_t z,
                   uint32_t size_x, uint32_t size_y, uint32_t size_z) {
    ze_group_count_t count = {x, y, z};
    CHECK(zeKernelSetGroupSize(kernel, size_x, size_y, size_z));
    CHECK(zeCommandListAppendLaunchKernel(list, kernel, &count, done(), 0, NULL));
    end_command();
}

/* Launches this many work items, in groups of about the size that the driver suggests. */
void launch(ze_kernel_handle_t kernel, uint32_t x, uint32_t y, uint32_t z) {
    uint32_t global[3] = {x, y, z}, size[3];
    CHECK(zeKernelSuggestGroupSize(kernel, x, y, z, &size[0], &size[1], &size[2]));
    for (int axis = 0; axis < 3; axis++) {
        if (size[axis] == 0) size[axis] = 1;
        while (global[axis] % size[axis]) size[axis]--;
    }
    launch_groups(kernel, x / size[0], y / size[1], z / size[2], size[0], size[1], size[2]);
}

/* This always uses a recorded list, because Intel's driver can loop for ever on an immediate one. */
void launch_indirect(ze_kernel_handle_t kernel, const void *counts, uint32_t x, uint32_t y, uint32_t z) {
    int is_alone = !is_recording;
    if (is_alone) record(COMPUTE);
    CHECK(zeKernelSetGroupSize(kernel, x, y, z));
    CHECK(zeCommandListAppendLaunchKernelIndirect(list, kernel, counts, NULL, 0, NULL));
    end_command();
    if (is_alone) {
        execute(COMPUTE, close_list());
        use(COMPUTE);
    }
}

/* The captured work. */
