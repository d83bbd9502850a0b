#include "tests/kernels/steps.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"

enum {
    MAX_ROWS = 1024,
    ROWS_FOR_A_MEAN = 16,
};

typedef struct {
    step_header header;
    step_row rows[MAX_ROWS];
} step_data;

/* Sequences' pages are interleaved and run backwards, differently for each kind. */
static int page_of(const test_rig *rig, int sequence, uint32_t kind, int position)
{
    int index = position / PAGE_TOKENS * REFERENCE_MAX_SEQUENCES + sequence;
    return rig->skipped_pages + RIG_PAGES - 1 - (index + 7 * (int)kind) % (RIG_PAGES - 1);
}

/* Entries that no row of the step may read are poison. */
static int write_page_table(const test_rig *rig, int sequence, uint32_t kind, int rows)
{
    int window = (int)rig->plan->model->cache_kinds[kind].window;
    int position = rig->positions[sequence];
    int first_page = window == 0 ? 0 : MOEC_MAX(0, position + 1 - window) / PAGE_TOKENS;
    int last_page = (position + rows - 1) / PAGE_TOKENS;
    int entries[RIG_SEQUENCE_PAGES];
    assert_in_range(last_page, 0, RIG_SEQUENCE_PAGES - 1);
    for (int i = 0; i < RIG_SEQUENCE_PAGES; i++)
        entries[i] = i < first_page || i > last_page
                         ? (int)RIG_POISON
                         : page_of(rig, sequence, kind, i * PAGE_TOKENS);
    int start = ((int)kind * REFERENCE_MAX_SEQUENCES + sequence) * RIG_SEQUENCE_PAGES;
    rig_write(rig, PLAN_BUFFER_PAGE_TABLES, start * sizeof(int), entries, sizeof entries);
    return start;
}

static void add_sequence(test_rig *rig, step_data *data, int sequence, int rows,
                         int cache_only_rows)
{
    const plan_model *model = rig->plan->model;
    step_sequence *entry = &data->header.sequences[data->header.sequence_count++];
    *entry = (step_sequence){data->header.row_count, rows, rig->positions[sequence]};
    for (uint32_t kind = 0; kind < model->cache_kind_count; kind++)
        entry->page_table[kind] = write_page_table(rig, sequence, kind, rows);
    for (int i = 0; i < rows; i++) {
        int position = rig->positions[sequence]++;
        int token =
            1 + (int)(mix_bits((uint64_t)sequence << 32 | position) % (model->vocabulary - 1));
        step_row *row = &data->rows[data->header.row_count++];
        *row = (step_row){token, position, sequence, i < cache_only_rows ? STEP_CACHE_ONLY : 0};
        for (uint32_t kind = 0; kind < model->cache_kind_count; kind++)
            row->cache_place[kind] =
                page_of(rig, sequence, kind, position) * PAGE_TOKENS + position % PAGE_TOKENS;
    }
}

static double relative_error(const float *logits, const double *expected, uint32_t count)
{
    double error = 0;
    double norm = 0;
    for (uint32_t i = 0; i < count; i++) {
        error += (logits[i] - expected[i]) * (logits[i] - expected[i]);
        norm += expected[i] * expected[i];
    }
    return sqrt(error / norm);
}

/* Checks the routing, and returns the error of the logits. */
static double judge_row(test_rig *rig, const step_row *row, int index, const float *logits)
{
    const plan_model *model = rig->plan->model;
    size_t routing_bytes = sizeof(int) * model->moe_layers * model->experts_per_token;
    int *experts = rig_read(rig, PLAN_BUFFER_ROUTING, index * routing_bytes, routing_bytes);
    const double *expected = reference_row(&rig->expected, row->slot, row->position, row->token);
    if (row->token == NAN_TOKEN) {
        assert_true(isnan(logits[0]));
        for (size_t i = 0; i < routing_bytes / sizeof(int); i++)
            assert_in_range(experts[i], 0, model->experts - 1);
    } else if (row->chain_row != STEP_CACHE_ONLY) {
        assert_memory_equal(experts, rig->expected.experts, routing_bytes);
    }
    free(experts);
    return row->token == NAN_TOKEN ? 0 : relative_error(logits, expected, model->vocabulary);
}

static void judge_head_rows(test_rig *rig, const step_data *data, double *out_errors)
{
    size_t vocabulary = rig->plan->model->vocabulary;
    int count = data->header.head_row_count;
    float *logits = rig_read(rig, PLAN_BUFFER_LOGITS, 0, count * vocabulary * sizeof(float));
    for (int i = 0; i < count; i++) {
        int row = data->header.head_rows[i].row;
        out_errors[row] = judge_row(rig, &data->rows[row], row, logits + i * vocabulary);
    }
    free(logits);
}

static void check_errors(const double *errors, int rows, error_limits limits)
{
    double mean = 0;
    for (int row = 0; row < rows; row++) {
        if (!(errors[row] <= limits.each_row))
            fail_msg("row %d of %d is off by %g; the limit is %g", row, rows, errors[row],
                     limits.each_row);
        mean += errors[row] / rows;
    }
    if (rows >= ROWS_FOR_A_MEAN && mean > limits.mean)
        fail_msg("%d rows are off by %g on average; the limit is %g", rows, mean, limits.mean);
}

static void choose_head_rows(step_data *data, int first, int count)
{
    data->header.head_row_count = count;
    for (int i = 0; i < count; i++) {
        const step_row *row = &data->rows[first + i];
        data->header.head_rows[i] = (step_head_row){first + i, row->slot, row->position, 1};
    }
}

static void score_prefill(test_rig *rig, step_data *data, double *out_errors)
{
    int most = (int)(rig->buffer_bytes[PLAN_BUFFER_RESULTS] / sizeof(step_result));
    for (int first = 0; first < data->header.row_count; first += most) {
        choose_head_rows(data, first, MOEC_MIN(most, data->header.row_count - first));
        rig_write(rig, PLAN_BUFFER_STEP, 0, &data->header, sizeof data->header);
        rig_run(rig, rig_find(rig, PLAN_PROGRAM_HEAD, data->header.head_row_count));
        judge_head_rows(rig, data, out_errors);
    }
}

static void check_untouched(const test_rig *rig, uint32_t buffer, uint64_t start, uint64_t end,
                            uint32_t word, const char *complaint)
{
    uint32_t *words = rig_read(rig, buffer, start, end - start);
    for (size_t i = 0; i < (end - start) / sizeof *words; i++)
        if (words[i] != word)
            fail_msg("%s", complaint);
    free(words);
}

static void check_pages_untouched(const test_rig *rig, int first, int count, const char *complaint)
{
    const plan_buffer *buffers = rig->plan->buffers;
    for (size_t i = PLAN_BUFFER_CACHE; i < rig->plan->buffer_count; i++)
        if (buffers[i].role == PLAN_BUFFER_CACHE)
            check_untouched(rig, i, first * buffers[i].bytes_each,
                            (first + count) * buffers[i].bytes_each, RIG_POISON, complaint);
}

static void check_padding(const test_rig *rig, int rows)
{
    const plan_buffer *buffers = rig->plan->buffers;
    check_untouched(rig, PLAN_BUFFER_COUNTERS, 0, rig->buffer_bytes[PLAN_BUFFER_COUNTERS], 0,
                    "a counter was not left at zero");
    check_untouched(rig, PLAN_BUFFER_ROUTING, rows * buffers[PLAN_BUFFER_ROUTING].bytes_each,
                    rig->buffer_bytes[PLAN_BUFFER_ROUTING], RIG_POISON, "a padded row was routed");
    check_pages_untouched(rig, RIG_BAIT_PAGE, 1, "a padded row wrote to the cache");
}

/* Moves the errors of the rows that are not cache-only to the front, and counts them. */
static int keep_wanted_rows(const step_data *data, double *errors)
{
    int kept = 0;
    for (int row = 0; row < data->header.row_count; row++)
        if (data->rows[row].chain_row != STEP_CACHE_ONLY)
            errors[kept++] = errors[row];
    return kept;
}

void check_step(test_rig *rig, test_step step)
{
    static step_data data;
    memset(&data, 0, sizeof data); /* Padded rows take NAN_TOKEN and RIG_BAIT_PAGE. */
    for (int sequence = 0; sequence < REFERENCE_MAX_SEQUENCES; sequence++)
        if (step.rows[sequence] > 0)
            add_sequence(rig, &data, sequence, step.rows[sequence], step.cache_only_rows[sequence]);
    if (step.nan_row != 0)
        data.rows[step.nan_row].token = NAN_TOKEN;
    int rows = data.header.row_count;
    const plan_program *body = rig_find(rig, step.kind, rows);
    if (step.kind == PLAN_PROGRAM_DECODE)
        choose_head_rows(&data, 0, rows);

    rig_poison(rig, PLAN_BUFFER_SCRATCH);
    rig_poison(rig, PLAN_BUFFER_ROUTING);
    rig_poison(rig, PLAN_BUFFER_LOGITS);
    rig_write(rig, PLAN_BUFFER_STEP, 0, &data, sizeof data.header + body->rows * sizeof(step_row));
    rig_run(rig, body);
    check_padding(rig, rows);
    /* Kernels that write and read through the same overflowing index would agree. */
    if (rig->skipped_pages > 0)
        check_pages_untouched(rig, 0, RIG_PAGES, "an index into the cache wrapped around");
    double errors[MAX_ROWS] = {0};
    if (step.kind == PLAN_PROGRAM_DECODE)
        judge_head_rows(rig, &data, errors);
    else
        score_prefill(rig, &data, errors);
    if (data.rows[0].chain_row == STEP_CACHE_ONLY)
        assert_false(errors[0] <= step.tolerance.each_row);
    check_errors(errors, keep_wanted_rows(&data, errors), step.tolerance);
}

void check_decode(test_rig *rig, int sequences, error_limits tolerance)
{
    test_step step = {PLAN_PROGRAM_DECODE, .tolerance = tolerance};
    for (int i = 0; i < sequences; i++)
        step.rows[i] = 1;
    check_step(rig, step);
}

void check_prefill(test_rig *rig, int rows, error_limits tolerance)
{
    check_step(rig, (test_step){PLAN_PROGRAM_PREFILL, {rows}, tolerance});
}
