/* Ranks as executors: one for each replica, and one for them all. Each call goes to the ranks that
 * it concerns, and what they read comes back as if one device had it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/ranks/rank_links.h"

/* A read that a rank has yet to answer. An entry without a size stands for a mark. */
typedef struct {
    size_t size;
    char *destination;
    bool is_routing;
} open_read;

typedef struct {
    executor base;
    struct rank_group *group;
    bool has_all_replicas;
    uint64_t marks_made;
    uint64_t marks_passed;
} group_view;

typedef struct rank_group {
    group_view whole;
    const plan_file *plan;
    rank_links *links;
    moec_bytes answer;
    group_view views[PLAN_MAX_RANKS];
    executor *replicas[PLAN_MAX_RANKS];
    moec_bytes open_reads[PLAN_MAX_RANKS];
    collective_ids ids[PLAN_MAX_RANKS]; /* These are the ids that each rank made. */
} rank_group;

static const plan_split *split_of(const group_view *view)
{
    return &view->group->plan->split;
}

static bool includes(const group_view *view, uint32_t rank)
{
    return view->has_all_replicas ||
           split_place(split_of(view), rank, PLAN_AXIS_REPLICA) == view->base.read_replica;
}

static moec_status wrong_answer(uint32_t rank, moec_error *err)
{
    return moec_fail(err, MOEC_INTERNAL, "rank %u gave an answer of the wrong size", rank);
}

static moec_status group_load(executor *base, const executor_layout *layout, moec_error *err)
{
    rank_group *self = ((group_view *)base)->group;
    const plan_split *split = &self->plan->split;
    for (uint32_t rank = 0; rank < split_ranks(split); rank++) {
        rank_orders orders = {*layout->sizes};
        for (plan_axis axis = 0; axis < PLAN_AXES; axis++) {
            uint32_t first = rank - split_place(split, rank, axis) * split_stride(split, axis);
            orders.ids.of[axis] = self->ids[first].of[axis];
        }
        rank_links_queue(self->links, rank, (message){MESSAGE_LOAD, .payload_bytes = sizeof orders},
                         &orders);
    }
    MOEC_TRY(rank_links_flush(self->links, err));
    for (uint32_t rank = 0; rank < split_ranks(split); rank++)
        MOEC_TRY(rank_links_await(self->links, rank, layout, &self->answer, err));
    return MOEC_OK;
}

static moec_status group_write(executor *base, uint32_t buffer, uint64_t offset, const void *data,
                               size_t size, moec_error *err)
{
    (void)err;
    const group_view *view = (group_view *)base;
    bool is_for_head = buffer == PLAN_BUFFER_SLOTS || buffer == PLAN_BUFFER_TOKEN_STATES ||
                       buffer == PLAN_BUFFER_MASKS;
    message head = {MESSAGE_WRITE, (int32_t)buffer, (int64_t)offset, .payload_bytes = size};
    for (uint32_t rank = 0; rank < split_ranks(split_of(view)); rank++) {
        if (includes(view, rank) && (!is_for_head || split_is_last_stage(split_of(view), rank)))
            rank_links_queue(view->group->links, rank, head, data);
    }
    return MOEC_OK;
}

/* `payload` is NULL for a message that has none. */
static moec_status send_to_all(const group_view *view, message head, const void *payload,
                               moec_error *err)
{
    for (uint32_t rank = 0; rank < split_ranks(split_of(view)); rank++) {
        if (includes(view, rank))
            rank_links_queue(view->group->links, rank, head, payload);
    }
    return rank_links_flush(view->group->links, err);
}

static moec_status group_run(executor *base, const program_list *programs, moec_error *err)
{
    message head = {MESSAGE_RUN, .payload_bytes = sizeof *programs};
    return send_to_all((group_view *)base, head, programs, err);
}

static moec_status ask(rank_group *self, uint32_t rank, message head, open_read read,
                       moec_error *err)
{
    rank_links_queue(self->links, rank, head, NULL);
    bytes_append(&self->open_reads[rank], &read, sizeof read);
    return bytes_check(&self->open_reads[rank], err);
}

/* Tensor-parallel ranks all have the same results, so only the first is read. Every stage has a
 * part of the routing, the clocks come from the first stage, and the rest comes from the stage that
 * has the head. */
static moec_status group_read(executor *base, uint32_t buffer, uint64_t offset, size_t size,
                              void *out_data, moec_error *err)
{
    const group_view *view = (group_view *)base;
    const plan_split *split = split_of(view);
    uint32_t stages = split_size(split, PLAN_AXIS_STAGE);
    message head = {MESSAGE_READ, (int32_t)buffer, (int64_t)offset, size};
    open_read read = {size, out_data, buffer == PLAN_BUFFER_ROUTING};
    for (uint32_t stage = 0; stage < stages && size > 0; stage++) {
        uint32_t rank = stage * split_stride(split, PLAN_AXIS_STAGE) +
                        base->read_replica * split_stride(split, PLAN_AXIS_REPLICA);
        if (read.is_routing || stage == (buffer == PLAN_BUFFER_CLOCKS ? 0 : stages - 1))
            MOEC_TRY(ask(view->group, rank, head, read, err));
    }
    return MOEC_OK;
}

static moec_status group_mark(executor *base, uint64_t *out_mark, moec_error *err)
{
    group_view *view = (group_view *)base;
    for (uint32_t rank = 0; rank < split_ranks(split_of(view)); rank++) {
        if (includes(view, rank))
            MOEC_TRY(ask(view->group, rank, (message){MESSAGE_MARK}, (open_read){0}, err));
    }
    *out_mark = view->marks_made++;
    return MOEC_OK;
}

/* The routing is read in whole rows. */
static void copy_own_layers(const plan_file *part, const char *rows, open_read read)
{
    size_t layer_bytes = part->model->experts_per_token * sizeof(int32_t);
    size_t row_bytes = part->model->moe_layers * layer_bytes;
    size_t first = part->share.first_moe_layer * layer_bytes;
    for (size_t row = 0; row_bytes > 0 && row + row_bytes <= read.size; row += row_bytes)
        memcpy(read.destination + row + first, rows + row + first,
               part->share.moe_layers * layer_bytes);
}

static moec_status take_answer(rank_group *self, uint32_t rank, moec_error *err)
{
    MOEC_TRY(rank_links_await(self->links, rank, NULL, &self->answer, err));
    moec_bytes *list = &self->open_reads[rank];
    const open_read *read = (const open_read *)list->data;
    for (size_t at = 0; read->size > 0; at += read++->size) {
        if (at + read->size > self->answer.size)
            return wrong_answer(rank, err);
        if (read->is_routing)
            copy_own_layers(plan_part_of(self->plan, rank), self->answer.data + at, *read);
        else
            memcpy(read->destination, self->answer.data + at, read->size);
    }
    size_t left_bytes = list->size - (size_t)((const char *)(read + 1) - list->data);
    memmove(list->data, read + 1, left_bytes);
    bytes_truncate(list, left_bytes);
    return MOEC_OK;
}

static moec_status group_wait(executor *base, uint64_t mark, moec_error *err)
{
    group_view *view = (group_view *)base;
    for (; view->marks_passed <= mark && view->marks_passed < view->marks_made;
         view->marks_passed++) {
        MOEC_TRY(send_to_all(view, (message){MESSAGE_WAIT}, NULL, err));
        for (uint32_t rank = 0; rank < split_ranks(split_of(view)); rank++) {
            if (includes(view, rank))
                MOEC_TRY(take_answer(view->group, rank, err));
        }
    }
    return MOEC_OK;
}

static void group_watch(executor *base, executor_alarm *alarm, void *context)
{
    rank_links_watch(((group_view *)base)->group->links, alarm, context);
}

static void group_close(executor *base)
{
    rank_group *self = ((group_view *)base)->group;
    rank_links_close(self->links);
    for (size_t rank = 0; rank < MOEC_COUNT(self->open_reads); rank++)
        bytes_free(&self->open_reads[rank]);
    bytes_free(&self->answer);
    free(self);
}

/* All ranks get the same sizes, so the one with least memory decides. */
static moec_status take_facts(rank_group *self, uint32_t rank, rank_host *out_host, moec_error *err)
{
    executor *whole = &self->whole.base;
    rank_facts facts;
    MOEC_TRY(rank_links_await(self->links, rank, NULL, &self->answer, err));
    if (self->answer.size != sizeof facts)
        return wrong_answer(rank, err);
    memcpy(&facts, self->answer.data, sizeof facts);
    self->ids[rank] = facts.ids;
    if (rank == 0) {
        snprintf(whole->device_name, sizeof whole->device_name, "%.100s (%u ranks)",
                 facts.device_name, split_ranks(&self->plan->split));
        whole->overhead = facts.overhead;
    }
    whole->available_bytes = MOEC_MIN(whole->available_bytes, facts.available_bytes);
    *out_host = (rank_host){facts.host, facts.machine};
    return MOEC_OK;
}

static moec_status take_all_facts(rank_group *self, moec_error *err)
{
    rank_host hosts[MOEC_COUNT(self->ids)];
    uint32_t ranks = split_ranks(&self->plan->split);
    for (uint32_t rank = 0; rank < ranks; rank++)
        MOEC_TRY(take_facts(self, rank, &hosts[rank], err));
    self->whole.base.host = hosting_room_for_each(hosts, ranks);
    return MOEC_OK;
}

static void make_views(rank_group *self)
{
    static const executor_functions functions = {
        .load = group_load,
        .write = group_write,
        .run = group_run,
        .read = group_read,
        .mark = group_mark,
        .wait = group_wait,
        .close = group_close,
        .watch = group_watch,
    };
    executor whole = {&functions, .available_bytes = UINT64_MAX, .replicas = self->replicas};
    self->whole = (group_view){whole, self, .has_all_replicas = true};
    for (uint32_t index = 0; index < split_size(&self->plan->split, PLAN_AXIS_REPLICA); index++) {
        self->views[index] = (group_view){{&functions, .read_replica = index}, self};
        self->replicas[index] = &self->views[index].base;
    }
}

moec_status ranks_open(const plan_file *plan, const rank_options *options, bool no_overlap,
                       const int *sockets, executor **out_executor, moec_error *err)
{
    *out_executor = NULL;
    rank_group *self = calloc(1, sizeof *self);
    if (!self)
        return moec_out_of_memory(err);
    self->plan = plan;
    make_views(self);
    rank_greeting greeting = {MOEC_VERSION, plan->header.header_checksum,
                              .runs_checks = plan->is_cut, .no_overlap = no_overlap};
    moec_status status = rank_links_open(plan, options, greeting, sockets, &self->links, err);
    if (status == MOEC_OK)
        status = take_all_facts(self, err);
    if (status == MOEC_OK)
        *out_executor = &self->whole.base;
    else
        group_close(&self->whole.base);
    return status;
}
