// A Level Zero program that knows nothing of `ze exec`. It takes its arguments as steps, which it
// carries out in order; `main` lists them. An error that a step doesn't expect ends it with status 1.

#define _GNU_SOURCE
#include <fcntl.h>
#include <level_zero/ze_api.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) \
    do { \
        ze_result_t result = (call); \
        if (result != ZE_RESULT_SUCCESS) { \
            fprintf(stderr, "program.c:%d: error %#x\n", __LINE__, result); \
            exit(1); \
        } \
    } while (0)

static ze_driver_handle_t driver;
static ze_device_handle_t device;
static ze_context_handle_t context;
static ze_module_handle_t module;
static ze_kernel_handle_t kernel;
static ze_event_handle_t event;
static float *shared;
static const char *flags = "-ze-opt-level=2";

static void start(void) {
    uint32_t one = 1;
    ze_context_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    CHECK(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    CHECK(zeDriverGet(&one, &driver));
    CHECK(zeDeviceGet(driver, &one, &device));
    CHECK(zeContextCreate(driver, &desc, &context));
}

// Lists every device of every driver.
static void list_devices(void) {
    ze_driver_handle_t drivers[4];
    uint32_t count = 4;
    CHECK(zeDriverGet(&count, drivers));
    for (uint32_t i = 0; i < count; i++) {
        uint32_t one = 1;
        ze_device_handle_t first;
        ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
        CHECK(zeDeviceGet(drivers[i], &one, &first));
        CHECK(zeDeviceGetProperties(first, &properties));
        printf("%s\n", properties.name);
    }
}

static ze_command_list_handle_t new_list(ze_command_queue_mode_t mode) {
    ze_command_list_handle_t list;
    ze_command_queue_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, .mode = mode};
    CHECK(zeCommandListCreateImmediate(context, device, &desc, &list));
    return list;
}

static ze_event_pool_handle_t new_event_pool(const void *next) {
    ze_event_pool_handle_t pool;
    ze_event_pool_desc_t desc = {ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, next, ZE_EVENT_POOL_FLAG_HOST_VISIBLE, 1};
    CHECK(zeEventPoolCreate(context, &desc, 0, NULL, &pool));
    return pool;
}

static void new_event(void) {
    ze_event_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC, .signal = ZE_EVENT_SCOPE_FLAG_HOST};
    CHECK(zeEventCreate(new_event_pool(NULL), &desc, &event));
}

// Fills the start of a buffer that is larger than a small BAR, and copies it to the host.
static void fill_and_copy_back(void) {
    ze_command_list_handle_t list = new_list(ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
    ze_device_mem_alloc_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    void *buffer;
    uint32_t value = 42, copied = 0;
    CHECK(zeMemAllocDevice(context, &desc, 512 << 20, 0, device, &buffer));
    CHECK(zeCommandListAppendMemoryFill(list, buffer, &value, 4, 4, NULL, 0, NULL));
    CHECK(zeCommandListAppendMemoryCopy(list, &copied, buffer, 4, NULL, 0, NULL));
    printf("copied %u\n", copied);
}

// Sets the constant with the id 7, of 32 bits, which is followed in memory by other data.
static const uint32_t constant[] = {3, 0xdeadbeef};
static ze_module_constants_t constants = {0, &(uint32_t){7}, &(const void *){constant}};

static ze_result_t build(const char *path) {
    static uint8_t spirv[1 << 16];
    FILE *file = fopen(path, "rb");
    ze_module_desc_t desc = {
        .stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
        .format = ZE_MODULE_FORMAT_IL_SPIRV,
        .inputSize = fread(spirv, 1, sizeof spirv, file),
        .pInputModule = spirv,
        .pBuildFlags = flags,
        .pConstants = constants.numConstants ? &constants : NULL,
    };
    fclose(file);
    return zeModuleCreate(context, device, &desc, &module, NULL);
}

// Replaces the module with one from its own native binary.
static void reload(void) {
    ze_module_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_MODULE_DESC, .format = ZE_MODULE_FORMAT_NATIVE};
    CHECK(zeModuleGetNativeBinary(module, &desc.inputSize, NULL));
    uint8_t *binary = malloc(desc.inputSize);
    desc.pInputModule = binary;
    CHECK(zeModuleGetNativeBinary(module, &desc.inputSize, binary));
    CHECK(zeModuleCreate(context, device, &desc, &module, NULL));
}

static ze_result_t find_kernel(const char *name) {
    ze_kernel_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = name};
    return zeKernelCreate(module, &desc, &kernel);
}

// Sets the arguments of `saxpy`, so that it triples one number, and launches it.
static void append_saxpy(ze_command_list_handle_t list, ze_event_handle_t signal) {
    float a = 2;
    uint32_t count = 1;
    CHECK(zeKernelSetArgumentValue(kernel, 0, sizeof a, &a));
    CHECK(zeKernelSetArgumentValue(kernel, 1, sizeof shared, &shared));
    CHECK(zeKernelSetArgumentValue(kernel, 2, sizeof shared, &shared));
    CHECK(zeKernelSetArgumentValue(kernel, 3, sizeof count, &count));
    CHECK(zeCommandListAppendLaunchKernel(list, kernel, &(ze_group_count_t){1, 1, 1}, signal, 0, NULL));
}

// Launches on shared memory, which the driver brings back to the host in its SIGSEGV handler.
static void launch(void) {
    ze_device_mem_alloc_desc_t on_device = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    ze_host_mem_alloc_desc_t on_host = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    CHECK(zeMemAllocShared(context, &on_device, &on_host, 4096, 0, device, (void **)&shared));
    *shared = 5;
    new_event();
    CHECK(zeKernelSetGroupSize(kernel, 1, 1, 1));
    append_saxpy(new_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS), event);
}

// Prints the median time of a launch in nanoseconds, over bursts of 256.
static int compare(const void *a, const void *b) { return *(const long *)a - *(const long *)b; }
static void time_launches(void) {
    enum { BURSTS = 101, LAUNCHES = 256 };
    ze_command_list_handle_t list = new_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
    ze_device_mem_alloc_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    CHECK(zeMemAllocDevice(context, &desc, 4096, 0, device, (void **)&shared));
    CHECK(zeKernelSetGroupSize(kernel, 1, 1, 1));
    long times[BURSTS];
    for (int burst = 0; burst < BURSTS; burst++) {
        struct timespec from, to;
        clock_gettime(CLOCK_MONOTONIC, &from);
        for (int i = 0; i < LAUNCHES; i++) append_saxpy(list, NULL);
        clock_gettime(CLOCK_MONOTONIC, &to);
        times[burst] = (to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec;
    }
    qsort(times, BURSTS, sizeof *times, compare);
    printf("%f\n", (double)times[BURSTS / 2] / LAUNCHES);
}

static void wait_for_kernel_log(void) {
    char record[8192];
    for (ssize_t count = 0; count <= 0; usleep(1000)) {
        int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK);
        count = read(log, record, sizeof record);
        close(log);
    }
}

// Handles the faults on one page, as a JVM or a garbage collector does, and aborts on any other.
static char *guarded;
static void on_fault(int signal, siginfo_t *info, void *unused) {
    if (info->si_addr != guarded) abort();
    mprotect(guarded, 4096, PROT_READ | PROT_WRITE);
}

static void handle_faults(void) {
    guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
}

// Has the program, and then the driver, fault on that page.
static void take_faults(void) {
    *(volatile char *)guarded = 1;
    mprotect(guarded, 4096, PROT_NONE);
    CHECK(zeDriverGetApiVersion(driver, (ze_api_version_t *)guarded));
}

static void *wait_for_event(void *unused) {
    CHECK(zeEventHostSynchronize(event, UINT64_MAX));
    return NULL;
}

static void *signal_at_eof(void *unused) {
    while (getchar() != EOF);
    CHECK(zeEventHostSignal(event));
    return NULL;
}

// These end the program from a signal handler, as many programs do after Ctrl-C.
static void exit_now(int signal) { exit(0); }
static void abort_now(int signal) { abort(); }
static void set_alarm(void (*handler)(int)) {
    signal(SIGALRM, handler);
    ualarm(100000, 0);
}

// The child goes on with the steps, and the parent exits with 0 once the child has ended.
static void continue_in_child(void) {
    if (fork() != 0) _exit(wait(NULL) < 0);
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    for (char **step = argv + 1; *step; step++) {
#define IS(name) (strcmp(*step, name) == 0)
        if IS("start") start();
        else if IS("devices") list_devices();
        else if IS("copy") fill_and_copy_back();
        else if IS("bad-pnext") new_event_pool((void *)-1);
        else if IS("bad-pointer") zeDriverGetApiVersion(driver, (ze_api_version_t *)8);
        else if IS("null-pointer") CHECK(zeDriverGetApiVersion(driver, NULL));
        else if IS("build") CHECK(build(*++step));
        else if IS("try-build") build(*++step);
        else if IS("flags") flags = *++step;
        else if IS("constant") constants.numConstants = 1;
        else if IS("reload") reload();
        else if IS("kernel") CHECK(find_kernel(*++step));
        else if IS("try-kernel") find_kernel(*++step);
        else if IS("launch") launch();
        else if IS("time") time_launches();
        else if IS("event") new_event();
        else if IS("wait") wait_for_event(NULL);
        else if IS("wait-on-thread") pthread_create(&(pthread_t){0}, NULL, wait_for_event, NULL);
        else if IS("signal-at-eof") pthread_create(&(pthread_t){0}, NULL, signal_at_eof, NULL);
        else if IS("exit-on-alarm") set_alarm(exit_now);
        else if IS("abort-on-alarm") set_alarm(abort_now);
        else if IS("try-wait") zeEventHostSynchronize(event, UINT64_MAX);
        else if IS("poll") while (zeEventQueryStatus(event) == ZE_RESULT_NOT_READY);
        else if IS("poll-once") zeEventQueryStatus(event);
        else if IS("wait-for-log") wait_for_kernel_log();
        else if IS("print") printf("result %g\n", *shared);
        else if IS("handle-faults") handle_faults();
        else if IS("take-faults") take_faults();
        else if IS("drop-handlers") signal(SIGSEGV, SIG_DFL);
        else if IS("fork") continue_in_child();
        else if IS("sleep") sleep(1);
        else if IS("segfault") *(volatile int *)8 = 0;
        else if IS("abort") abort();
        else if IS("fail") return 1;
        else return 64;
    }
    return 0;
}
