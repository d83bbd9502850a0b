#include "runtime/engine/queued_step.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"

static size_t experts_per_row(const plan_model *model)
{
    return (size_t)model->moe_layers * model->experts_per_token;
}

moec_status queued_step_open(queued_step *self, const step_staging *shared, moec_error *err)
{
    self->tasks = calloc(sizing_step_rows(&shared->sizes), sizeof *self->tasks);
    return self->tasks ? MOEC_OK : moec_out_of_memory(err);
}

void queued_step_close(queued_step *self)
{
    free(self->tasks);
    free(self->logits);
    free(self->routing);
    free(self->clocks);
}

static void add_task(queued_step *self, uint32_t part_index, int first_row, uint32_t position,
                     head_purpose purpose)
{
    const step_part *part = &self->choice.parts[part_index];
    const sequence *owner = part->owner;
    int target = position + 1 < owner->prompt_count ? owner->tokens.ids[position + 1] : 0;
    self->tasks[self->task_count++] = (head_task){
        .row = {.row = first_row + (int)(position - part->first_position),
                .slot = owner->slot,
                .position = (int)position,
                .target = purpose <= HEAD_VERIFIES ? STEP_NO_TARGET : target},
        .part = part_index,
        .purpose = purpose,
    };
    self->reads_logits |= owner->request.want_logits;
    self->reads_routing |= owner->request.want_experts;
}

/* A step that is measured computes every row, so that all its layers count alike. */
static uint32_t count_cache_only_rows(const queued_step *self, const step_part *part, int first_row,
                                      uint32_t first_task)
{
    if (!self->choice.uses_prefill_body || self->is_sampled)
        return 0;
    return first_task == self->task_count ? part->row_count
                                          : (uint32_t)(self->tasks[first_task].row.row - first_row);
}

static void add_tasks(queued_step *self, uint32_t part_index, int first_row)
{
    step_part *part = &self->choice.parts[part_index];
    sequence *owner = part->owner;
    uint32_t end = part->first_position + part->row_count;
    uint32_t tasks_before = self->task_count;
    while (owner->scored < MOEC_MIN(end, owner->score_end))
        add_task(self, part_index, first_row, owner->scored++, HEAD_SCORES);
    if (!owner->request.score_only && end == owner->tokens.count + owner->unread) {
        add_task(self, part_index, first_row, end - 1, HEAD_SAMPLES);
        owner->unread++;
    }
    for (uint32_t draft = 0; draft < part->draft_count; draft++)
        add_task(self, part_index, first_row, end + draft, HEAD_VERIFIES);
    if (!self->choice.uses_prefill_body && self->task_count == tasks_before)
        add_task(self, part_index, first_row, end - 1, HEAD_FILLS);
    part->cache_only_rows = count_cache_only_rows(self, part, first_row, tasks_before);
}

static moec_status allocate_landings(queued_step *self, const step_staging *shared, moec_error *err)
{
    const plan_model *model = shared->plan->model;
    if (self->reads_logits && !self->logits)
        self->logits = calloc(shared->sizes.head_rows, model->vocabulary * sizeof(float));
    if (self->reads_routing && !self->routing)
        self->routing =
            calloc(sizing_step_rows(&shared->sizes), experts_per_row(model) * sizeof(int32_t));
    if (self->reads_clocks && !self->clocks)
        self->clocks = calloc(shared->clock_count, sizeof(uint64_t));
    bool lacks = (self->reads_logits && !self->logits) || (self->reads_routing && !self->routing) ||
                 (self->reads_clocks && !self->clocks);
    return lacks ? moec_out_of_memory(err) : MOEC_OK;
}

sequence *queued_step_mask_owner(const queued_step *self, uint32_t index)
{
    const head_task *task = &self->tasks[self->slice_start + index];
    sequence *owner = self->choice.parts[task->part].owner;
    return owner && owner->request.mask && task->purpose == HEAD_SAMPLES ? owner : NULL;
}

static bool slice_suits_sketch(const queued_step *self)
{
    for (uint32_t index = 0; index < self->slice_count; index++) {
        const head_task *task = &self->tasks[self->slice_start + index];
        const sequence *owner = self->choice.parts[task->part].owner;
        if (task->purpose == HEAD_SCORES || !owner || !sequence_suits_sketch(owner))
            return false;
    }
    return true;
}

static int choose_head(const queued_step *self, const step_staging *shared, uint32_t rows)
{
    if (rows == 0)
        return EXECUTOR_NO_PROGRAM;
    int head = programs_find(shared->plan, PLAN_PROGRAM_HEAD, rows);
    int sketched = programs_find_sketched_head(shared->plan, &shared->sizes, head);
    return sketched >= 0 && slice_suits_sketch(self) ? sketched : head;
}

static void choose_slice(queued_step *self, step_staging *shared, uint32_t start)
{
    self->slice_start = start;
    self->slice_count = MOEC_MIN(self->task_count - start, shared->sizes.head_rows);
    shared->step->head_row_count = (int)self->slice_count;
    self->awaits_masks = false;
    for (uint32_t index = 0; index < self->slice_count; index++) {
        shared->step->head_rows[index] = self->tasks[start + index].row;
        self->awaits_masks |= queued_step_mask_owner(self, index) != NULL;
    }
    shared->step->has_masks = self->awaits_masks;
    uint32_t rows = self->choice.uses_prefill_body ? self->slice_count
                                                   : shared->plan->programs[self->body].rows;
    self->head = choose_head(self, shared, rows);
}

static moec_status read_slice(queued_step *self, const step_staging *shared, moec_error *err)
{
    executor *device = shared->device;
    size_t rows = self->slice_count;
    if (rows > 0)
        MOEC_TRY(device->call->read(device, PLAN_BUFFER_RESULTS, 0, rows * sizeof(step_result),
                                    self->results, err));
    if (rows > 0 && self->reads_logits)
        MOEC_TRY(device->call->read(device, PLAN_BUFFER_LOGITS, 0,
                                    rows * shared->plan->model->vocabulary * sizeof(float),
                                    self->logits, err));
    return device->call->mark(device, &self->mark, err);
}

static moec_status read_step(queued_step *self, const step_staging *shared, moec_error *err)
{
    executor *device = shared->device;
    uint32_t rows = self->choice.row_count;
    if (self->reads_routing)
        MOEC_TRY(device->call->read(device, PLAN_BUFFER_ROUTING, 0,
                                    rows * experts_per_row(shared->plan->model) * sizeof(int32_t),
                                    self->routing, err));
    if (self->reads_clocks)
        MOEC_TRY(device->call->read(device, PLAN_BUFFER_CLOCKS, 0,
                                    shared->clock_count * sizeof(uint64_t), self->clocks, err));
    if (self->is_sampled && self->head != EXECUTOR_NO_PROGRAM &&
        shared->plan->programs[self->head].kind == PLAN_PROGRAM_SKETCHED_HEAD)
        MOEC_TRY(device->call->read(device, (uint32_t)shared->plan->buffer_count - 1, 0,
                                    sizeof self->refined_parts, &self->refined_parts, err));
    return read_slice(self, shared, err);
}

static moec_status run_programs(queued_step *self, const step_staging *shared, uint32_t first,
                                moec_error *err)
{
    program_list rest = {self->programs.count - first};
    memcpy(rest.items, self->programs.items + first, rest.count * sizeof *rest.items);
    return rest.count > 0 ? shared->device->call->run(shared->device, &rest, err) : MOEC_OK;
}

/* Runs the slice's head, together with the step's programs from `first` on. */
static moec_status run_head(queued_step *self, const step_staging *shared, uint32_t first,
                            moec_error *err)
{
    if (self->head != EXECUTOR_NO_PROGRAM)
        programs_add_head(shared->plan, self->head, self->choice.draft_count > 0, &self->programs);
    MOEC_TRY(run_programs(self, shared, first, err));
    return self->slice_start == 0 ? read_step(self, shared, err) : read_slice(self, shared, err);
}

static bool must_be_placed(const step_choice *choice)
{
    bool is_unsure = false;
    for (uint32_t index = 0; index < choice->part_count; index++)
        is_unsure |= choice->parts[index].owner->unsure > 0;
    return is_unsure || choice->draft_count > 0;
}

static void add_placing(queued_step *self, const step_staging *shared)
{
    const step_choice *choice = &self->choice;
    uint32_t drafting = 0;
    while (drafting < choice->part_count && choice->parts[drafting].draft_count > 0)
        drafting++;
    bool runs_model = shared->sizes.drafts.source == DRAFT_MODEL;
    programs_add_placing(shared->plan, runs_model ? choice->parts[0].draft_count : 0, drafting,
                         &self->programs);
}

static bool masks_need_drafts(const queued_step *self)
{
    for (uint32_t index = 0; index < self->choice.part_count; index++)
        if (self->choice.parts[index].draft_count > 0 &&
            self->choice.parts[index].owner->request.mask)
            return true;
    return false;
}

/* The rows are read as soon as they are placed, so that the masks can be made while the body runs.
 */
static moec_status run_placing(queued_step *self, const step_staging *shared, moec_error *err)
{
    executor *device = shared->device;
    MOEC_TRY(run_programs(self, shared, 0, err));
    MOEC_TRY(device->call->read(device, PLAN_BUFFER_STEP, sizeof(step_header),
                                self->choice.row_count * sizeof(step_row), self->placed_rows, err));
    return device->call->mark(device, &self->mark, err);
}

static moec_status run_step(queued_step *self, step_staging *shared, const page_pool *pools,
                            moec_error *err)
{
    bool is_placed = must_be_placed(&self->choice);
    MOEC_TRY(is_placed ? step_staging_write_chains(shared, &self->choice, err)
                       : step_staging_write_rows(shared, pools, &self->choice, err));
    self->programs.count = 0;
    if (is_placed)
        add_placing(self, shared);
    self->awaits_rows = masks_need_drafts(self);
    if (self->awaits_rows)
        MOEC_TRY(run_placing(self, shared, err));
    uint32_t first = self->awaits_rows ? self->programs.count : 0;
    programs_add_body(shared->plan, &shared->sizes, self->body, &self->programs);
    if (self->choice.part_count == 0 || self->awaits_masks)
        return run_programs(self, shared, first, err);
    return run_head(self, shared, first, err);
}

moec_status queued_step_queue(queued_step *self, step_staging *shared, prefix_cache *cache,
                              moec_error *err)
{
    const step_choice *choice = &self->choice;
    self->queued_at = monotonic_seconds();
    self->task_count = 0;
    self->reads_logits = false;
    self->reads_routing = self->is_sampled;
    MOEC_TRY(step_staging_write_sequences(shared, cache, choice, err));
    for (uint32_t index = 0, first_row = 0; index < choice->part_count; index++) {
        add_tasks(self, index, (int)first_row);
        first_row += choice->parts[index].row_count + choice->parts[index].draft_count;
    }
    self->reads_routing &= experts_per_row(shared->plan->model) > 0;
    self->reads_clocks &= shared->clock_count > 0;
    MOEC_TRY(allocate_landings(self, shared, err));
    plan_program_kind kind = choice->uses_prefill_body ? PLAN_PROGRAM_PREFILL : PLAN_PROGRAM_DECODE;
    self->body = programs_find(shared->plan, kind, choice->body_rows);
    choose_slice(self, shared, 0);
    return run_step(self, shared, cache->pools, err);
}

bool queued_step_has_more_slices(const queued_step *self)
{
    return self->slice_start + self->slice_count < self->task_count;
}

moec_status queued_step_queue_next_slice(queued_step *self, step_staging *shared, moec_error *err)
{
    executor *device = shared->device;
    choose_slice(self, shared, self->slice_start + self->slice_count);
    size_t bytes = offsetof(step_header, head_rows) + self->slice_count * sizeof(step_head_row);
    MOEC_TRY(device->call->write(device, PLAN_BUFFER_STEP, 0, shared->step, bytes, err));
    self->programs.count = 0;
    return self->awaits_masks ? MOEC_OK : run_head(self, shared, 0, err);
}

moec_status queued_step_wait_for_drafts(queued_step *self, const step_staging *shared,
                                        moec_error *err)
{
    return self->awaits_rows ? shared->device->call->wait(shared->device, self->mark, err)
                             : MOEC_OK;
}

uint32_t queued_step_drafts(const queued_step *self, uint32_t index, int32_t *out_drafts)
{
    const head_task *task = &self->tasks[self->slice_start + index];
    uint32_t count = self->choice.parts[task->part].draft_count;
    for (uint32_t draft = 0; draft < count; draft++)
        out_drafts[draft] = self->placed_rows[task->row.row + 1 + draft].token;
    return count;
}

uint32_t queued_step_accepted(const queued_step *self, uint32_t index)
{
    uint32_t count = self->choice.parts[self->tasks[self->slice_start + index].part].draft_count;
    uint32_t accepted = 0;
    while (accepted < count && self->results[index + 1 + accepted].token != CHAIN_REJECTED)
        accepted++;
    return accepted;
}

moec_status queued_step_queue_masked_head(queued_step *self, step_staging *shared, moec_error *err)
{
    executor *device = shared->device;
    self->awaits_masks = false;
    MOEC_TRY(device->call->write(device, PLAN_BUFFER_MASKS, 0, shared->masks.buffer,
                                 masks_bytes(&shared->masks), err));
    return run_head(self, shared, self->programs.count, err);
}

position_outcome queued_step_outcome(const queued_step *self, const step_staging *shared,
                                     uint32_t index)
{
    const plan_model *model = shared->plan->model;
    const head_task *task = &self->tasks[self->slice_start + index];
    const step_head_row *row = &task->row;
    /* When a chain was queued, its position may not have been known. */
    size_t last_position = self->choice.parts[task->part].owner->tokens.count - 1;
    return (position_outcome){
        .position =
            (uint32_t)(task->purpose == HEAD_SCORES ? (size_t)row->position : last_position),
        .result = &self->results[index],
        .logits = self->reads_logits ? self->logits + (size_t)index * model->vocabulary : NULL,
        .experts = self->reads_routing ? self->routing + row->row * experts_per_row(model) : NULL,
    };
}

void queued_step_forget(queued_step *self, const sequence *ended)
{
    for (uint32_t index = 0; index < self->choice.part_count; index++) {
        if (self->choice.parts[index].owner == ended)
            self->choice.parts[index].owner = NULL;
    }
}
