#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "tests/engine/mock_programs.h"

enum {
    MOST_READS = 32,
};

typedef struct {
    void *destination;
    void *snapshot;
    size_t size;
    uint64_t mark;
} queued_read;

typedef struct {
    executor base;
    const mock_plan *plan;
    mock_log *log;
    mock_memory memory;
    bool program_used[MOCK_MOST_PROGRAMS];
    queued_read reads[MOST_READS];
    size_t read_count;
    uint64_t marked;
    uint64_t waited;
    int calls;
    executor *replicas[MOCK_MOST_REPLICAS]; /* In the first, which is one of them. */
} mock_executor;

static int stages_of(const mock_executor *self)
{
    return (int)split_size(&self->plan->file.split, PLAN_AXIS_STAGE);
}

static moec_status count_call(mock_executor *self, int *counter, moec_error *err)
{
    int failing = self->log->failing_call;
    assert_true(failing == 0 || self->calls < failing);
    ++*counter;
    return ++self->calls == failing ? moec_fail(err, MOEC_DEVICE, "the mock broke") : MOEC_OK;
}

static moec_status mock_allocate(executor *base, const executor_layout *layout, moec_error *err)
{
    mock_executor *self = (mock_executor *)base;
    for (size_t index = 1; index < MOCK_MOST_REPLICAS && self->replicas[index]; index++)
        MOEC_TRY(base->call->load(self->replicas[index], layout, err));
    for (size_t buffer = PLAN_BUFFER_STEP; buffer < self->plan->file.buffer_count; buffer++) {
        self->memory.bytes[buffer] = layout->buffer_bytes[buffer];
        self->memory.buffers[buffer] = malloc(self->memory.bytes[buffer] + 1);
        memset(self->memory.buffers[buffer], 0x5a, self->memory.bytes[buffer]);
    }
    memcpy(self->program_used, layout->program_used, self->plan->file.program_count);
    return MOEC_OK;
}

static moec_status mock_write(executor *base, uint32_t buffer, uint64_t offset, const void *data,
                              size_t size, moec_error *err)
{
    mock_executor *self = (mock_executor *)base;
    MOEC_TRY(count_call(self, &self->log->writes, err));
    assert_true(offset + size <= self->memory.bytes[buffer]);
    memcpy((char *)self->memory.buffers[buffer] + offset, data, size);
    return MOEC_OK;
}

static void log_body(mock_executor *self, int index)
{
    const step_header *step = self->memory.buffers[PLAN_BUFFER_STEP];
    self->log->last_body = index;
    self->log->empty_bodies += step->row_count == 0;
    const step_row *rows = (const step_row *)(step + 1);
    for (int row = 0; row < step->row_count; row++)
        self->log->cache_only_rows += rows[row].chain_row == STEP_CACHE_ONLY;
    self->log->body_history = mix_bits(self->log->body_history + (uint64_t)index + 1);
}

static void run_program(mock_executor *self, int index)
{
    const plan_program *program = &self->plan->programs[index];
    uint64_t *clocks = self->memory.buffers[PLAN_BUFFER_CLOCKS];
    assert_true(self->program_used[index]);
    mock_run_program(&self->memory, program, self->log->draft_quality);
    if (program->kind == PLAN_PROGRAM_DECODE || program->kind == PLAN_PROGRAM_PREFILL) {
        log_body(self, index);
        clocks[0] = (uint64_t)self->calls * 1000000;
    } else if (program->kind == PLAN_PROGRAM_HEAD) {
        clocks[1] = clocks[0] + MOCK_BODY_NANOSECONDS;
        clocks[2] = clocks[1] + MOCK_HEAD_NANOSECONDS;
    }
}

static moec_status mock_run(executor *base, const program_list *list, moec_error *err)
{
    mock_executor *self = (mock_executor *)base;
    MOEC_TRY(count_call(self, &self->log->runs, err));
    if (self->log->is_hollow)
        memset(self->memory.buffers[PLAN_BUFFER_RESULTS], 0,
               self->memory.bytes[PLAN_BUFFER_RESULTS]);
    for (uint32_t i = 0; i < list->count && !self->log->is_hollow; i++)
        run_program(self, list->items[i]);
    return MOEC_OK;
}

static moec_status mock_read(executor *base, uint32_t buffer, uint64_t offset, size_t size,
                             void *out_data, moec_error *err)
{
    mock_executor *self = (mock_executor *)base;
    MOEC_TRY(count_call(self, &self->log->reads, err));
    assert_true(offset + size <= self->memory.bytes[buffer] && self->read_count < MOST_READS);
    void *snapshot = malloc(size);
    memcpy(snapshot, (char *)self->memory.buffers[buffer] + offset, size);
    memset(out_data, 0xa5, size);
    self->reads[self->read_count++] = (queued_read){out_data, snapshot, size, self->marked + 1};
    return MOEC_OK;
}

static moec_status mock_mark(executor *base, uint64_t *out_mark, moec_error *err)
{
    mock_executor *self = (mock_executor *)base;
    MOEC_TRY(count_call(self, &self->log->marks, err));
    *out_mark = ++self->marked;
    int outstanding = (int)(self->marked - self->waited);
    assert_true(outstanding < EXECUTOR_MAX_MARKS + stages_of(self));
    self->log->most_outstanding = MOEC_MAX(self->log->most_outstanding, outstanding);
    return MOEC_OK;
}

static moec_status mock_wait(executor *base, uint64_t mark, moec_error *err)
{
    mock_executor *self = (mock_executor *)base;
    MOEC_TRY(count_call(self, &self->log->waits, err));
    assert_int_equal(mark, ++self->waited);
    while (self->read_count > 0 && self->reads[0].mark <= mark) {
        queued_read oldest = self->reads[0];
        memmove(self->reads, self->reads + 1, --self->read_count * sizeof *self->reads);
        memcpy(oldest.destination, oldest.snapshot, oldest.size);
        free(oldest.snapshot);
    }
    return MOEC_OK;
}

static void mock_close(executor *base)
{
    mock_executor *self = (mock_executor *)base;
    for (size_t index = 1; index < MOCK_MOST_REPLICAS && self->replicas[index]; index++)
        base->call->close(self->replicas[index]);
    for (size_t index = 0; index < self->read_count; index++)
        free(self->reads[index].snapshot);
    for (size_t buffer = 0; buffer < MOCK_MOST_BUFFERS; buffer++)
        free(self->memory.buffers[buffer]);
    self->log->is_closed = true;
    free(self);
}

static mock_executor *new_executor(const mock_plan *plan, mock_log *log)
{
    static const executor_functions FUNCTIONS = {
        mock_allocate, mock_write, mock_run, mock_read, mock_mark, mock_wait, mock_close,
    };
    mock_executor *self = malloc(sizeof *self);
    *self = (mock_executor){
        .base = {.call = &FUNCTIONS, .device_name = "mock", .available_bytes = 1ULL << 30},
        .plan = plan,
        .log = log,
        .memory.plan = plan,
    };
    return self;
}

moerun_engine *mock_load(const mock_plan *plan, const moerun_load_options *options, mock_log *log)
{
    mock_executor *self = new_executor(plan, log);
    self->base.replicas = self->replicas;
    self->replicas[0] = &self->base;
    for (uint32_t index = 1; index < split_size(&plan->file.split, PLAN_AXIS_REPLICA); index++)
        self->replicas[index] = &new_executor(plan, &log[index])->base;
    moerun_load_options defaults = {.size = sizeof defaults};
    moerun_engine *engine = NULL;
    moec_error error;
    if (engine_load(&plan->plan, &self->base, options ? options : &defaults, &engine, &error))
        fail_msg("%s", error.message);
    return engine;
}
