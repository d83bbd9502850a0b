/* Pages are handed out differently for each program, so that a kernel which writes no keys cannot
 * pass with those that an earlier check left. */
#include "runtime/engine/self_test/checker.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/plan/step_builder.h"

enum {
    /* A small decode bucket takes more steps, to have enough rows to judge by. */
    SMALL_BUCKET = 8,
    STEPS_IN_SMALL_BUCKET = 8,
    STEPS_IN_LARGE_BUCKET = 2,
    /* About this many rows of a larger bucket go through the head. */
    SCORED_PREFILL_ROWS = 256,
};

static uint32_t most_copies(const plan_file *plan, uint32_t rows, uint32_t limit)
{
    return MOEC_MAX(1, MOEC_MIN(rows / plan->answers.sizes.tokens, limit));
}

engine_sizes checker_sizes(const plan_file *plan, const engine_sizes *buckets, uint32_t copies)
{
    engine_sizes sizes = *buckets;
    copies = most_copies(plan, sizes.prefill_rows, copies);
    if (plan_has_states(plan)) /* The places of states are sized by the head's rows. */
        copies = MOEC_MIN(copies, sizes.decode_rows);
    sizes.context = plan->answers.sizes.tokens;
    sizes.sequences = MOEC_MAX(copies, sizes.decode_rows);
    sizes.head_rows = sizes.decode_rows;
    uint32_t entries = sizing_table_entries(&sizes);
    for (uint32_t kind = 0; kind < STEP_MAX_CACHE_KINDS; kind++)
        sizes.pages[kind] = MOEC_MAX(copies * entries, entries + sizes.decode_rows);
    sizes.state_copies = STATE_COPIES_IN_STEP;
    return sizes;
}

static size_t experts_per_row(const plan_file *plan)
{
    return (size_t)plan->model->moe_layers * plan->model->experts_per_token;
}

/* Sets every slot to greedy sampling, with every filter off. */
static moec_status write_slots(const checker *self, moec_error *err)
{
    static const step_slot greedy = {.top_p = 1, .repetition_penalty = 1};
    for (uint32_t slot = 0; slot < self->sizes.sequences; slot++)
        MOEC_TRY(self->device->call->write(self->device, PLAN_BUFFER_SLOTS, slot * sizeof greedy,
                                           &greedy, sizeof greedy, err));
    return MOEC_OK;
}

moec_status checker_open(checker *self, const plan_file *plan, executor *device,
                         const engine_sizes *sizes, moec_error *err)
{
    size_t rows = sizing_step_rows(sizes);
    size_t entries = sizing_table_entries(sizes);
    *self = (checker){
        .plan = plan,
        .device = device,
        .sizes = *sizes,
        .step = calloc(1, sizeof(step_header) + rows * sizeof(step_row)),
        .page_tables = calloc(sizes->sequences * entries, sizeof(int32_t)),
        .routing = calloc(rows * experts_per_row(plan) + 1, sizeof(int32_t)),
        .logits = calloc(sizes->head_rows, plan->answers.sizes.logits * sizeof(float)),
        .last_row = calloc(plan->model->vocabulary, sizeof(float)),
        .prefix = calloc(entries, sizeof(int32_t)),
    };
    if (!self->step || !self->page_tables || !self->routing || !self->logits || !self->last_row ||
        !self->prefix)
        return moec_out_of_memory(err);
    return write_slots(self, err);
}

void checker_close(checker *self)
{
    free(self->step);
    free(self->page_tables);
    free(self->routing);
    free(self->logits);
    free(self->last_row);
    free(self->prefix);
}

static moec_status write_page_tables(const checker *self, moec_error *err)
{
    size_t entries = (size_t)self->sizes.sequences * sizing_table_entries(&self->sizes);
    if (self->plan->model->cache_kind_count == 0)
        return MOEC_OK;
    return self->device->call->write(self->device, PLAN_BUFFER_PAGE_TABLES, 0, self->page_tables,
                                     entries * sizeof(int32_t), err);
}

static void start_step(const checker *self)
{
    self->step->row_count = 0;
    self->step->sequence_count = 0;
    self->step->head_row_count = 0;
}

/* The place of the recurrent state after the sequence's first `pages` pages. */
static int copy_after(const checker *self, uint32_t pages)
{
    return (int)(self->sizes.sequences + pages - 1);
}

static state_places *add_span(checker *self, uint32_t table, uint32_t position, uint32_t rows)
{
    state_places *places = &self->places[self->step->sequence_count];
    *places = (state_places){.start = (int)table, .own = (int)table};
    step_span span = {(int)position, (int)rows, (int)(table * sizing_table_entries(&self->sizes))};
    step_add_span(self->step, span, self->plan->answers.tokens, self->page_tables);
    return places;
}

/* Has the step's first sequence leave copies for the decode checks to start from. */
static void ask_for_copies(checker *self)
{
    const step_sequence *first = self->step->sequences;
    for (int pages = 1; pages <= STATE_COPIES_IN_STEP; pages++) {
        int position = pages * PAGE_TOKENS;
        if (position > first->first_position &&
            position <= first->first_position + first->row_count)
            self->places[0].copies[pages - 1] = (state_copy){position, copy_after(self, pages)};
    }
}

static moec_status run_body(const checker *self, int body, int head, moec_error *err)
{
    executor *device = self->device;
    size_t rows = self->step->row_count;
    MOEC_TRY(device->call->write(device, PLAN_BUFFER_STEP, 0, self->step,
                                 sizeof(step_header) + rows * sizeof(step_row), err));
    if (plan_has_states(self->plan))
        MOEC_TRY(device->call->write(device, PLAN_STATE_PLACES_INDEX, 0, self->places,
                                     self->step->sequence_count * sizeof(state_places), err));
    program_list programs = {head == EXECUTOR_NO_PROGRAM ? 1 : 2, {body, head}};
    MOEC_TRY(device->call->run(device, &programs, err));
    return device->call->read(device, PLAN_BUFFER_ROUTING, 0,
                              rows * experts_per_row(self->plan) * sizeof(int32_t), self->routing,
                              err);
}

static moec_status read_head(checker *self, moec_error *err)
{
    executor *device = self->device;
    size_t rows = self->step->head_row_count;
    size_t known = self->plan->answers.sizes.logits;
    size_t row_bytes = self->plan->model->vocabulary * sizeof(float);
    for (size_t row = 0; row < rows; row++)
        MOEC_TRY(device->call->read(device, PLAN_BUFFER_LOGITS, row * row_bytes,
                                    known * sizeof(float), self->logits + row * known, err));
    MOEC_TRY(device->call->read(device, PLAN_BUFFER_LOGITS, (rows - 1) * row_bytes, row_bytes,
                                self->last_row, err));
    MOEC_TRY(device->call->read(device, PLAN_BUFFER_RESULTS, 0, rows * sizeof(step_result),
                                self->results, err));
    uint64_t mark = 0;
    MOEC_TRY(device->call->mark(device, &mark, err));
    return device->call->wait(device, mark, err);
}

static moec_status judge_head(checker *self, deviations *total, moec_error *err)
{
    MOEC_TRY(read_head(self, err));
    size_t rows = self->step->head_row_count;
    for (size_t index = 0; index < rows; index++) {
        const step_head_row *row = &self->step->head_rows[index];
        deviations_add_row(total, self->plan, (uint32_t)row->position,
                           self->routing + row->row * experts_per_row(self->plan),
                           self->logits + index * self->plan->answers.sizes.logits);
    }
    deviations_add_draw(total, self->plan, self->last_row, self->results[rows - 1].token);
    return MOEC_OK;
}

/* Runs the sketched head, if there is one, on the rows that `head` has just taken. */
static moec_status judge_sketch(checker *self, int head, deviations *total, moec_error *err)
{
    int sketched = programs_find_sketched_head(self->plan, &self->sizes, head);
    if (sketched < 0)
        return MOEC_OK;
    int tokens[STEP_MAX_HEAD_ROWS] = {0};
    for (int row = 0; row < self->step->head_row_count; row++)
        tokens[row] = self->results[row].token;
    MOEC_TRY(self->device->call->run(self->device, ONE_PROGRAM(sketched), err));
    MOEC_TRY(read_head(self, err));
    for (int row = 0; row < self->step->head_row_count; row++)
        total->has_wrong_sketch |= self->results[row].token != tokens[row];
    return MOEC_OK;
}

/* Scores rows from the last one backwards, since the end of a bucket is where tiles are cut
 * short. */
static moec_status score_rows(checker *self, deviations *total, moec_error *err)
{
    executor *device = self->device;
    step_header *step = self->step;
    int stride = (int)divide_up(step->row_count, SCORED_PREFILL_ROWS) | 1;
    for (int row = step->row_count - 1; row >= 0;) {
        step->head_row_count = 0;
        for (; row >= 0 && (uint32_t)step->head_row_count < self->sizes.head_rows; row -= stride)
            step_add_head_row(step, row);
        int head = programs_find(self->plan, PLAN_PROGRAM_HEAD, step->head_row_count);
        MOEC_TRY(device->call->write(device, PLAN_BUFFER_STEP, 0, step, sizeof *step, err));
        MOEC_TRY(device->call->run(device, ONE_PROGRAM(head), err));
        MOEC_TRY(judge_head(self, total, err));
    }
    return MOEC_OK;
}

/* Runs as many copies of the sequence as the bucket holds, or one copy in chunks. */
static moec_status check_prefill(checker *self, int program, deviations *total, moec_error *err)
{
    uint32_t rows = self->plan->programs[program].rows;
    uint32_t tokens = self->plan->answers.sizes.tokens;
    uint32_t entries = sizing_table_entries(&self->sizes);
    uint32_t room = MOEC_MIN(self->sizes.sequences, self->sizes.pages[0] / entries);
    uint32_t copies = most_copies(self->plan, rows, room);
    for (uint32_t entry = 0; entry < copies * entries; entry++)
        self->page_tables[entry] = (int32_t)(entry - entry % entries + (entry + program) % entries);
    MOEC_TRY(write_page_tables(self, err));
    for (uint32_t position = 0; position < tokens; position += rows) {
        start_step(self);
        for (uint32_t copy = 0; copy < copies; copy++)
            add_span(self, copy, position, MOEC_MIN(rows, tokens - position));
        ask_for_copies(self);
        MOEC_TRY(run_body(self, program, EXECUTOR_NO_PROGRAM, err));
        MOEC_TRY(score_rows(self, total, err));
    }
    memcpy(self->prefix, self->page_tables, entries * sizeof *self->prefix);
    self->knows_prefix = true;
    return MOEC_OK;
}

/* Sequence i starts at the beginning of page (i + shift) % starts, in a page of its own, and shares
 * the pages before that. */
typedef struct {
    uint32_t starts;
    uint32_t shift;
    uint32_t steps;
} decode_round;

static moec_status run_round(checker *self, int program, decode_round round, deviations *total,
                             moec_error *err)
{
    uint32_t rows = self->plan->programs[program].rows;
    uint32_t entries = sizing_table_entries(&self->sizes);
    for (uint32_t row = 0; row < rows; row++) {
        int32_t *table = self->page_tables + (size_t)row * entries;
        memcpy(table, self->prefix, entries * sizeof *table);
        table[(row + round.shift) % round.starts] = (int32_t)(entries + row);
    }
    MOEC_TRY(write_page_tables(self, err));
    int head = programs_find(self->plan, PLAN_PROGRAM_HEAD, rows);
    for (uint32_t step = 0; step < round.steps; step++) {
        start_step(self);
        for (uint32_t row = 0; row < rows; row++) {
            uint32_t pages = (row + round.shift) % round.starts;
            state_places *places = add_span(self, row, pages * PAGE_TOKENS + step, 1);
            if (step == 0 && pages > 0)
                places->start = copy_after(self, pages);
            step_add_head_row(self->step, (int)row);
        }
        MOEC_TRY(run_body(self, program, head, err));
        MOEC_TRY(judge_head(self, total, err));
        MOEC_TRY(judge_sketch(self, head, total, err));
    }
    return MOEC_OK;
}

static moec_status check_decode(checker *self, int program, deviations *total, moec_error *err)
{
    uint32_t rows = self->plan->programs[program].rows;
    uint32_t tokens = self->plan->answers.sizes.tokens;
    uint32_t steps = rows <= SMALL_BUCKET ? STEPS_IN_SMALL_BUCKET : STEPS_IN_LARGE_BUCKET;
    steps = MOEC_MIN(steps, tokens);
    uint32_t starts = self->knows_prefix ? (tokens - steps) / PAGE_TOKENS + 1 : 1;
    if (plan_has_states(self->plan))
        starts = MOEC_MIN(starts, STATE_COPIES_IN_STEP + 1);
    for (uint32_t covered = 0; covered < starts; covered += rows) {
        decode_round round = {starts, covered + (uint32_t)program, steps};
        MOEC_TRY(run_round(self, program, round, total, err));
    }
    return MOEC_OK;
}

moec_status checker_run(checker *self, int program, deviations *out_deviations, moec_error *err)
{
    if (self->plan->programs[program].kind == PLAN_PROGRAM_PREFILL)
        MOEC_TRY(check_prefill(self, program, out_deviations, err));
    else
        MOEC_TRY(check_decode(self, program, out_deviations, err));
    return bytes_check(&out_deviations->errors, err);
}
