/* Runs a CPU plan. Every call has taken effect when it returns. */
#include "runtime/executor/executor.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "runtime/base/host.h"
#include "runtime/base/parallel.h"
#include "runtime/base/units.h"
#include "runtime/cpu/kernels/kernels.h"

enum {
    /* This much, and a sixteenth of all memory, is left for the tokenizer, the requests and the
     * rest of the system. */
    SPARE_BYTES = 64 << 20,
};

typedef struct {
    const cpu_kernel *kernel;
    _Alignas(8) unsigned char arguments[CPU_MAX_ARGUMENT_BYTES];
} linked_launch;

typedef struct {
    executor base;
    const plan_file *plan;
    cpu_machine machine;
    moec_arena arena;
    linked_launch *launches;
    uint64_t *addresses; /* Each buffer's address is 0 until it is mapped. */
    uint64_t *buffer_bytes;
    bool *program_used;
    uint64_t marks;
} cpu_executor;

static void *buffer_start(const cpu_executor *cpu, size_t buffer)
{
    return (void *)(uintptr_t)cpu->addresses[buffer];
}

/* The system gives zeroed pages when they are first touched, so a long context costs nothing
 * until it is used. */
static moec_status map_buffer(cpu_executor *cpu, size_t buffer, uint64_t bytes, moec_error *err)
{
    void *start = mmap(NULL, MOEC_MAX(bytes, 1), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return moec_fail(err, MOEC_NO_MEMORY, "out of host memory: cannot map a buffer of %s",
                         size_in_words(bytes).text);
    if (buffer == PLAN_BUFFER_WEIGHTS)
        madvise(start, bytes, MADV_HUGEPAGE);
    cpu->addresses[buffer] = (uintptr_t)start;
    cpu->buffer_bytes[buffer] = bytes;
    return MOEC_OK;
}

static moec_status check_range(const cpu_executor *cpu, uint32_t buffer, uint64_t offset,
                               uint64_t size, moec_error *err)
{
    uint64_t limit = buffer < cpu->plan->buffer_count ? cpu->buffer_bytes[buffer] : 0;
    if (offset <= limit && size <= limit - offset && buffer < cpu->plan->buffer_count)
        return MOEC_OK;
    return moec_fail(err, MOEC_INTERNAL,
                     "%" PRIu64 " bytes at %" PRIu64 " lie outside buffer %u, which has %" PRIu64,
                     size, offset, buffer, limit);
}

typedef struct {
    const cpu_executor *cpu;
    const executor_layout *layout;
    size_t extent_count;
    atomic_ullong done_bytes;
} weight_reading;

static moec_status report_progress(weight_reading *reading, moec_error *err)
{
    const executor_layout *layout = reading->layout;
    if (layout->progress &&
        !layout->progress(layout->progress_context, atomic_load(&reading->done_bytes),
                          reading->cpu->plan->extent_offsets[reading->extent_count]))
        return moec_fail(err, MOEC_INTERRUPTED, "interrupted");
    return MOEC_OK;
}

static moec_status read_extent(void *context, size_t extent, int worker, moec_error *err)
{
    weight_reading *reading = context;
    const plan_file *plan = reading->cpu->plan;
    if (worker == 0)
        MOEC_TRY(report_progress(reading, err));
    char *weights = buffer_start(reading->cpu, PLAN_BUFFER_WEIGHTS);
    MOEC_TRY(plan_read_extent(plan, extent, weights + plan->extent_offsets[extent], err));
    atomic_fetch_add(&reading->done_bytes, plan->extents[extent].bytes);
    return MOEC_OK;
}

static moec_status load(executor *self, const executor_layout *layout, moec_error *err)
{
    cpu_executor *cpu = (cpu_executor *)self;
    const plan_file *plan = cpu->plan;
    for (size_t i = 0; i < plan->buffer_count; i++)
        MOEC_TRY(map_buffer(cpu, i, layout->buffer_bytes[i], err));
    uint64_t needed_bytes =
        plan->drafting ? plan->drafting->first_weight_byte : plan->header.weight_bytes;
    MOEC_TRY(check_range(cpu, PLAN_BUFFER_WEIGHTS, 0, needed_bytes, err));
    MOEC_TRY(check_range(cpu, PLAN_BUFFER_STEP, 0, sizeof(step_header), err));
    MOEC_TRY(check_range(cpu, PLAN_BUFFER_CLOCKS, 0, plan->buffers[PLAN_BUFFER_CLOCKS].fixed_bytes,
                         err));

    weight_reading reading = {cpu, layout,
                              plan_extents_within(plan, layout->buffer_bytes[PLAN_BUFFER_WEIGHTS])};
    int workers = MOEC_MIN(pool_threads(cpu->machine.pool), PARALLEL_MAX_WORKERS);
    MOEC_TRY(parallel_run(read_extent, &reading, reading.extent_count, workers, err));
    MOEC_TRY(report_progress(&reading, err));

    for (size_t i = 0; i < plan->launch_count; i++)
        plan_link_arguments(plan, &plan->launches[i], cpu->addresses, cpu->launches[i].arguments);
    memcpy(cpu->program_used, layout->program_used, plan->program_count * sizeof(bool));
    return MOEC_OK;
}

static moec_status write_buffer(executor *self, uint32_t buffer, uint64_t offset, const void *data,
                                size_t size, moec_error *err)
{
    cpu_executor *cpu = (cpu_executor *)self;
    MOEC_TRY(check_range(cpu, buffer, offset, size, err));
    if (size > 0)
        memcpy((char *)buffer_start(cpu, buffer) + offset, data, size);
    return MOEC_OK;
}

static moec_status read_buffer(executor *self, uint32_t buffer, uint64_t offset, size_t size,
                               void *out_data, moec_error *err)
{
    cpu_executor *cpu = (cpu_executor *)self;
    MOEC_TRY(check_range(cpu, buffer, offset, size, err));
    if (size > 0)
        memcpy(out_data, (const char *)buffer_start(cpu, buffer) + offset, size);
    return MOEC_OK;
}

static uint64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static moec_status check_step_fits(const cpu_executor *cpu, const plan_program *program,
                                   moec_error *err)
{
    const step_header *step = buffer_start(cpu, PLAN_BUFFER_STEP);
    int rows = program->kind == PLAN_PROGRAM_HEAD ? step->head_row_count : step->row_count;
    bool makes_step =
        program->kind == PLAN_PROGRAM_DRAFT || program->kind == PLAN_PROGRAM_PLACE_CHAINS;
    if (program->kind == PLAN_PROGRAM_PROBE || makes_step || (uint32_t)rows <= program->rows)
        return MOEC_OK;
    return moec_fail(err, MOEC_INTERNAL, "a step of %d rows was given to a bucket of %u", rows,
                     program->rows);
}

static moec_status run_program(cpu_executor *cpu, int index, moec_error *err)
{
    const plan_file *plan = cpu->plan;
    if ((size_t)index >= plan->program_count || !cpu->program_used[index])
        return moec_fail(err, MOEC_INTERNAL, "program %d was not loaded", index);
    const plan_program *program = &plan->programs[index];
    MOEC_TRY(check_step_fits(cpu, program, err));
    uint64_t *clocks = buffer_start(cpu, PLAN_BUFFER_CLOCKS);
    size_t end = (size_t)program->first_launch + program->launch_count;
    for (size_t i = program->first_launch; i < end; i++) {
        clocks[plan->launches[i].clock] = nanoseconds();
        cpu_kernel_run(cpu->launches[i].kernel, &cpu->machine, cpu->launches[i].arguments);
    }
    if (program->kind == PLAN_PROGRAM_HEAD && program->launch_count > 0)
        clocks[plan->launches[end - 1].clock + 1] = nanoseconds();
    return MOEC_OK;
}

static moec_status run(executor *self, const program_list *programs, moec_error *err)
{
    for (uint32_t i = 0; i < programs->count; i++)
        MOEC_TRY(run_program((cpu_executor *)self, programs->items[i], err));
    return MOEC_OK;
}

static moec_status set_mark(executor *self, uint64_t *out_mark, moec_error *err)
{
    (void)err;
    *out_mark = ++((cpu_executor *)self)->marks;
    return MOEC_OK;
}

static moec_status wait_for_mark(executor *self, uint64_t mark, moec_error *err)
{
    (void)self;
    (void)mark;
    (void)err;
    return MOEC_OK;
}

static void close_executor(executor *self)
{
    cpu_executor *cpu = (cpu_executor *)self;
    pool_close(cpu->machine.pool);
    for (size_t i = 0; cpu->addresses && i < cpu->plan->buffer_count; i++) {
        if (cpu->addresses[i] != 0)
            munmap(buffer_start(cpu, i), MOEC_MAX(cpu->buffer_bytes[i], 1));
    }
    arena_free(&cpu->arena);
    free(cpu);
}

static const executor_functions functions = {
    .load = load,
    .write = write_buffer,
    .run = run,
    .read = read_buffer,
    .mark = set_mark,
    .wait = wait_for_mark,
    .close = close_executor,
};

static moec_status find_kernel(const plan_file *plan, const plan_launch *launch,
                               const cpu_kernel **out_kernel, moec_error *err)
{
    const char *symbol = plan->strings + plan->kernels[launch->kernel].symbol;
    *out_kernel = cpu_kernel_named(symbol);
    if (*out_kernel && launch->argument_bytes != (*out_kernel)->argument_bytes)
        return moec_fail(err, MOEC_BAD_PLAN,
                         "%s: damaged plan: the kernel %s takes %zu bytes, not %u", plan->path,
                         symbol, (*out_kernel)->argument_bytes, launch->argument_bytes);
    if (*out_kernel)
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED,
                     "%s: this plan needs a newer moerun: it uses the unknown CPU kernel \"%s\"",
                     plan->path, symbol);
}

static void describe_machine(cpu_executor *cpu)
{
    char processor[80];
    host_processor_name("", processor, sizeof processor);
    int threads = pool_threads(cpu->machine.pool);
    snprintf(cpu->base.device_name, sizeof cpu->base.device_name, "%s (%d thread%s, %s)", processor,
             threads, threads == 1 ? "" : "s", cpu->machine.vector->name);
    uint64_t available = host_available_bytes("");
    cpu->base.available_bytes = available - MOEC_MIN(available, SPARE_BYTES + available / 16);
}

static moec_status prepare(cpu_executor *cpu, const executor_options *options, moec_error *err)
{
    const plan_file *plan = cpu->plan;
    if (plan->header.capability != 0)
        return moec_fail(err, MOEC_UNSUPPORTED, "%s: this plan is for %s, not for the CPU",
                         plan->path, plan->header.target);
    cpu->launches = arena_allocate(&cpu->arena, plan->launch_count * sizeof *cpu->launches);
    cpu->addresses = arena_allocate(&cpu->arena, plan->buffer_count * sizeof(uint64_t));
    cpu->buffer_bytes = arena_allocate(&cpu->arena, plan->buffer_count * sizeof(uint64_t));
    cpu->program_used = arena_allocate(&cpu->arena, plan->program_count * sizeof(bool));
    if (!cpu->launches || !cpu->addresses || !cpu->buffer_bytes || !cpu->program_used)
        return moec_out_of_memory(err);
    for (size_t i = 0; i < plan->launch_count; i++)
        MOEC_TRY(find_kernel(plan, &plan->launches[i], &cpu->launches[i].kernel, err));

    int threads = options->threads != 0 ? options->threads : parallel_processor_count();
    MOEC_TRY(pool_open(threads, &cpu->machine.pool, err));
    cpu->machine.vector = vector_supported(0);
    describe_machine(cpu);
    return MOEC_OK;
}

moec_status cpu_executor_open(const plan_file *plan, const executor_options *options,
                              executor **out_executor, moec_error *err)
{
    *out_executor = NULL;
    cpu_executor *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return moec_out_of_memory(err);
    cpu->base.call = &functions;
    cpu->plan = plan;
    moec_status status = prepare(cpu, options, err);
    if (status == MOEC_OK)
        *out_executor = &cpu->base;
    else
        close_executor(&cpu->base);
    return status;
}
