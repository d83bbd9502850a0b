/* The CUDA executor: a plan's buffers on one device, and its programs as graphs on one stream. */
#include "runtime/executor/executor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/cuda/budget.h"
#include "runtime/cuda/compatibility.h"
#include "runtime/cuda/expert_cache.h"
#include "runtime/cuda/graphs.h"
#include "runtime/cuda/staging.h"
#include "runtime/cuda/weights.h"
#include "runtime/cuda/windows.h"
#include "runtime/executor/sizing.h"

typedef struct {
    executor base;
    const plan_file *plan;
    executor_options options;
    cuda_session session;
    cuda_staging staging;
    weight_placement placement;
    cuda_graphs graphs;
    uint64_t *buffer_addresses;
    uint64_t *buffer_bytes;
    cuda_address window; /* The buffer that the collectives own, or 0. */
} cuda_executor;

static moec_status leave(const cuda_executor *self, moec_status status)
{
    cuda_session_leave(&self->session);
    return status;
}

static moec_status allocate_buffer(cuda_executor *self, size_t index, uint64_t bytes,
                                   moec_error *err)
{
    const cuda_driver *driver = &self->session.driver;
    cuda_address address = 0;
    cuda_collectives *collectives = self->options.collectives;
    if (collectives && self->plan->buffers[index].role == PLAN_BUFFER_EXCHANGE)
        address = self->window = (uintptr_t)collectives->window;
    /* The driver refuses an empty allocation. */
    if (address == 0)
        MOEC_TRY(CUDA_CALL(driver, err, cuMemAlloc_v2, &address, MOEC_MAX(bytes, 1)));
    self->buffer_addresses[index] = address;
    self->buffer_bytes[index] = bytes;
    /* Results are read back whole, though a step may fill only part of each. */
    if ((index == PLAN_BUFFER_COUNTERS || index == PLAN_BUFFER_RESULTS) && bytes > 0)
        return CUDA_CALL(driver, err, cuMemsetD8Async, address, 0, bytes, self->session.stream);
    return MOEC_OK;
}

static moec_status allocate_buffers(cuda_executor *self, const uint64_t *bytes, moec_error *err)
{
    uint64_t total_bytes = 0;
    moec_status status = MOEC_OK;
    for (size_t i = 0; i < self->plan->buffer_count; i++) {
        total_bytes += bytes[i];
        if (status == MOEC_OK)
            status = allocate_buffer(self, i, bytes[i], err);
    }
    if (status == MOEC_NO_MEMORY)
        moec_error_prefix(err, "too little memory on the GPU (%s): %s is needed and %s was free",
                          self->base.device_name, size_in_words(total_bytes).text,
                          size_in_words(self->base.available_bytes).text);
    return status;
}

typedef struct {
    cuda_graphs *graphs;
    const executor_layout *layout;
} capture_request;

static moec_status capture_graphs(void *context, moec_error *err)
{
    const capture_request *request = context;
    return graphs_capture(request->graphs, request->layout, err);
}

static moec_status fill_expert_cache(cuda_executor *self, moec_error *err)
{
    uint64_t slot_bytes = hosting_slot_bytes(self->plan, self->placement.hosting);
    if (slot_bytes == 0)
        return MOEC_OK;
    cache_request request = {
        .placement = &self->placement,
        .staging = &self->staging,
        .buffer = self->buffer_addresses[plan_find_buffer(self->plan, PLAN_BUFFER_EXPERT_CACHE)],
        .first_slot = self->placement.card + self->buffer_bytes[PLAN_BUFFER_WEIGHTS] - slot_bytes,
    };
    return cuda_fill_expert_cache(&request, &self->base.link_bytes_per_s, err);
}

/* Graphs are captured while the weights are read, unless they need addresses on the host. */
static moec_status load_weights_and_graphs(cuda_executor *self, const executor_layout *layout,
                                           moec_error *err)
{
    self->placement = (weight_placement){
        &self->session, self->plan, layout->sizes ? layout->sizes->hosting : (hosting_sizes){0},
        self->buffer_addresses[PLAN_BUFFER_WEIGHTS]};
    MOEC_TRY(placement_open(&self->placement, err));
    bool uses_host = self->placement.mapping != NULL;
    capture_request capture = {&self->graphs, layout};
    weight_request weights = {
        .session = &self->session,
        .plan = self->plan,
        .layout = layout,
        .placement = &self->placement,
        .bytes = uses_host ? sizing_loaded_bytes(self->plan, layout->sizes)
                           : self->buffer_bytes[PLAN_BUFFER_WEIGHTS],
        .threads = self->options.threads,
        .meanwhile = uses_host ? NULL : capture_graphs,
        .meanwhile_context = &capture,
    };
    MOEC_TRY(cuda_load_weights(&weights, err));
    if (!uses_host)
        return MOEC_OK;
    MOEC_TRY(placement_pin(&self->placement, err));
    MOEC_TRY(fill_expert_cache(self, err));
    return capture_graphs(&capture, err);
}

/* The buffers are taken before any weight is read, so that a lack of memory shows at once. */
static moec_status load_entered(cuda_executor *self, const executor_layout *layout, moec_error *err)
{
    if (self->session.facts.shares_host_memory) /* A plan that was just copied is still cached. */
        plan_uncache_weights(self->plan, 0, self->plan->header.weight_bytes);
    cuda_collectives *collectives = self->options.collectives;
    if (collectives) /* This comes first, because the other ranks wait for it. */
        MOEC_TRY(collectives_connect(collectives, err));
    int exchange = plan_find_buffer(self->plan, PLAN_BUFFER_EXCHANGE);
    if (collectives && exchange >= 0)
        MOEC_TRY(windows_open(collectives, &self->session, layout->buffer_bytes[exchange], err));
    MOEC_TRY(allocate_buffers(self, layout->buffer_bytes, err));
    MOEC_TRY(staging_open(&self->staging, &self->session,
                          split_size(&self->plan->split, PLAN_AXIS_STAGE), err));
    self->graphs = (cuda_graphs){&self->session,     self->plan,       self->buffer_addresses,
                                 self->buffer_bytes, &self->placement, self->options.no_overlap,
                                 collectives};
    MOEC_TRY(load_weights_and_graphs(self, layout, err));
    if (collectives)
        collectives_finish_capturing(collectives);
    return MOEC_OK;
}

static moec_status cuda_load(executor *base, const executor_layout *layout, moec_error *err)
{
    cuda_executor *self = (cuda_executor *)base;
    MOEC_TRY(cuda_session_enter(&self->session, err));
    return leave(self, load_entered(self, layout, err));
}

static moec_status locate(const cuda_executor *self, uint32_t buffer, uint64_t offset, size_t size,
                          cuda_address *out_address, moec_error *err)
{
    uint64_t bytes = buffer < self->plan->buffer_count ? self->buffer_bytes[buffer] : 0;
    if (buffer >= self->plan->buffer_count || offset > bytes || size > bytes - offset)
        return moec_fail(err, MOEC_INTERNAL,
                         "%zu bytes at %" PRIu64 " do not fit buffer %u, which has %" PRIu64, size,
                         offset, buffer, bytes);
    *out_address = self->buffer_addresses[buffer] + offset;
    return MOEC_OK;
}

static moec_status cuda_write(executor *base, uint32_t buffer, uint64_t offset, const void *data,
                              size_t size, moec_error *err)
{
    cuda_executor *self = (cuda_executor *)base;
    cuda_address address = 0;
    MOEC_TRY(locate(self, buffer, offset, size, &address, err));
    MOEC_TRY(cuda_session_enter(&self->session, err));
    return leave(self, staging_queue_write(&self->staging, address, data, size, err));
}

static moec_status cuda_run(executor *base, const program_list *programs, moec_error *err)
{
    cuda_executor *self = (cuda_executor *)base;
    MOEC_TRY(cuda_session_enter(&self->session, err));
    return leave(self, graphs_launch(&self->graphs, programs, err));
}

static moec_status cuda_read(executor *base, uint32_t buffer, uint64_t offset, size_t size,
                             void *out_data, moec_error *err)
{
    cuda_executor *self = (cuda_executor *)base;
    cuda_address address = 0;
    MOEC_TRY(locate(self, buffer, offset, size, &address, err));
    MOEC_TRY(cuda_session_enter(&self->session, err));
    return leave(self, staging_queue_read(&self->staging, address, size, out_data, err));
}

static moec_status cuda_mark(executor *base, uint64_t *out_mark, moec_error *err)
{
    cuda_executor *self = (cuda_executor *)base;
    MOEC_TRY(cuda_session_enter(&self->session, err));
    return leave(self, staging_mark(&self->staging, out_mark, err));
}

static moec_status cuda_wait(executor *base, uint64_t mark, moec_error *err)
{
    cuda_executor *self = (cuda_executor *)base;
    MOEC_TRY(cuda_session_enter(&self->session, err));
    return leave(self, staging_wait(&self->staging, mark, err));
}

/* Failures are not reported: a lost device fails every call here, and has nothing left to free. */
static void cuda_close(executor *base)
{
    cuda_executor *self = (cuda_executor *)base;
    if (!self)
        return;
    const cuda_driver *driver = &self->session.driver;
    if (self->session.stream) {
        moec_error ignored;
        bool entered = cuda_session_enter(&self->session, &ignored) == MOEC_OK;
        driver->cuStreamSynchronize(self->session.stream);
        graphs_close(&self->graphs);
        if (self->options.collectives)
            collectives_close(self->options.collectives);
        staging_close(&self->staging);
        placement_close(&self->placement);
        for (size_t i = 0; i < self->plan->buffer_count; i++)
            if (self->buffer_addresses[i] && self->buffer_addresses[i] != self->window)
                driver->cuMemFree_v2(self->buffer_addresses[i]);
        if (entered)
            cuda_session_leave(&self->session);
    }
    cuda_session_end(&self->session);
    free(self->buffer_addresses);
    free(self->buffer_bytes);
    free(self);
}

static moec_status start(cuda_executor *self, moec_error *err)
{
    self->buffer_addresses = calloc(self->plan->buffer_count, sizeof *self->buffer_addresses);
    self->buffer_bytes = calloc(self->plan->buffer_count, sizeof *self->buffer_bytes);
    if (!self->buffer_addresses || !self->buffer_bytes)
        return moec_out_of_memory(err);

    moec_status status = cuda_session_find(self->options.device, &self->session, err);
    if (status != MOEC_OK) {
        moec_error_prefix(err, "%s needs an sm_%u GPU", self->plan->path,
                          self->plan->header.capability);
        return status;
    }
    snprintf(self->base.device_name, sizeof self->base.device_name, "%s", self->session.facts.name);
    MOEC_TRY(cuda_check_compatibility(self->plan, &self->session.facts, err));
    self->base.overhead = cuda_overhead(self->session.facts.shares_host_memory, &self->plan->split);
    self->base.host = cuda_host_room(self->session.facts.shares_host_memory);
    if (placement_can_map_file(self->plan))
        self->base.host.available_bytes = UINT64_MAX;
    MOEC_TRY(cuda_session_start(&self->session, err));
    MOEC_TRY(cuda_session_enter(&self->session, err));
    return leave(self, cuda_available_bytes(&self->session, &self->base.available_bytes, err));
}

moec_status cuda_executor_open(const plan_file *plan, const executor_options *options,
                               executor **out_executor, moec_error *err)
{
    static const executor_functions functions = {
        .load = cuda_load,
        .write = cuda_write,
        .run = cuda_run,
        .read = cuda_read,
        .mark = cuda_mark,
        .wait = cuda_wait,
        .close = cuda_close,
    };
    *out_executor = NULL;
    cuda_executor *self = calloc(1, sizeof *self);
    if (!self)
        return moec_out_of_memory(err);
    self->base.call = &functions;
    self->plan = plan;
    self->options = *options;
    moec_status status = start(self, err);
    if (status != MOEC_OK) {
        cuda_close(&self->base);
        return status;
    }
    *out_executor = &self->base;
    return MOEC_OK;
}
