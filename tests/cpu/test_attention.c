/* Attention on ragged batches and scattered pages, against the plain formula in doubles. */
#include "tests/cpu/fixture.h"

enum {
    SEQUENCES = 3,
    SEQUENCE_PAGES = 3,
    MAX_LENGTH = SEQUENCE_PAGES * PAGE_TOKENS,
    PAGES = SEQUENCES * SEQUENCE_PAGES,
    CACHE_KIND = 2,
};

/* Queries, keys and values are [SEQUENCES, MAX_LENGTH, heads, head_size]. */
typedef struct {
    cpu_attend_arguments arguments;
    int page_tables[PAGES];
    float *queries;
    float *keys;
    float *values;
    size_t query_width;
    size_t key_width;
} problem;

static double as_cached(float value)
{
    return bf16_to_float(float_to_bf16(value));
}

static void expect_head(const problem *given, const step_row *row, int head, const float *output)
{
    const cpu_attend_arguments *arguments = &given->arguments;
    size_t size = arguments->cache.head_size;
    size_t start = (size_t)row->slot * MAX_LENGTH;
    size_t kv_head = head / (arguments->heads / arguments->cache.kv_heads);
    const float *query =
        given->queries + (start + row->position) * given->query_width + head * size;
    double total = arguments->sinks ? exp((double)arguments->sinks[head]) : 0;
    double sums[128] = {0};
    for (int key = 0; key <= row->position; key++) {
        if (arguments->window > 0 && key <= row->position - arguments->window)
            continue;
        size_t offset = (start + key) * given->key_width + kv_head * size;
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += query[i] * as_cached(given->keys[offset + i]);
        double weight = exp(score * arguments->scale);
        total += weight;
        for (size_t i = 0; i < size; i++)
            sums[i] += weight * as_cached(given->values[offset + i]);
    }
    for (size_t i = 0; i < size; i++)
        expect_near(output[i], sums[i] / total, 5e-6);
}

static step_header *next_step(const problem *given, uint64_t *seed, int *lengths)
{
    step_header *step = zeros(1, sizeof *step + sizeof(step_row) * SEQUENCES * MAX_LENGTH);
    step_row *rows = (step_row *)(step + 1);
    for (int slot = 0; slot < SEQUENCES; slot++) {
        int count = random_below(seed, 3) == 0 ? 1 : random_below(seed, 90);
        count = MOEC_MIN(count, MAX_LENGTH - lengths[slot]);
        if (count == 0)
            continue;
        step_sequence *sequence = &step->sequences[step->sequence_count++];
        *sequence = (step_sequence){step->row_count, count, lengths[slot]};
        sequence->page_table[CACHE_KIND] = slot * SEQUENCE_PAGES;
        for (int i = 0; i < count; i++) {
            step_row *row = &rows[step->row_count++];
            *row = (step_row){.position = lengths[slot]++, .slot = slot};
            int page = given->page_tables[slot * SEQUENCE_PAGES + row->position / PAGE_TOKENS];
            row->cache_place[CACHE_KIND] = page * PAGE_TOKENS + row->position % PAGE_TOKENS;
        }
    }
    return step;
}

static float *rows_of(const step_header *step, const float *all, size_t width)
{
    float *gathered = zeros(step->row_count * width, sizeof(float));
    for (int i = 0; i < step->row_count; i++) {
        const step_row *row = &cpu_step_rows(step)[i];
        memcpy(gathered + i * width, all + (row->slot * MAX_LENGTH + row->position) * width,
               width * sizeof(float));
    }
    return gathered;
}

static void check_step(const cpu_machine *machine, const problem *given, const step_header *step)
{
    cpu_attend_arguments arguments = given->arguments;
    float *keys = rows_of(step, given->keys, given->key_width);
    float *values = rows_of(step, given->values, given->key_width);
    float *queries = rows_of(step, given->queries, given->query_width);
    arguments.step = step;
    arguments.page_tables = given->page_tables;
    arguments.queries = queries;
    arguments.output = zeros(step->row_count * given->query_width, sizeof(float));
    cpu_append(machine, &(cpu_append_arguments){step, keys, values, arguments.cache});
    cpu_attend(machine, &arguments);
    for (size_t i = 0; i < (size_t)step->row_count * arguments.heads; i++)
        expect_head(given, &cpu_step_rows(step)[i / arguments.heads], (int)(i % arguments.heads),
                    arguments.output + i * arguments.cache.head_size);
    free(arguments.output);
    free(queries);
    free(values);
    free(keys);
}

static void check_shape(const cpu_machine *machine, uint64_t seed, cpu_attend_arguments shape)
{
    problem given = {
        .arguments = shape,
        .query_width = (size_t)shape.heads * shape.cache.head_size,
        .key_width = (size_t)shape.cache.kv_heads * shape.cache.head_size,
    };
    for (int i = 0; i < PAGES; i++)
        given.page_tables[i] = (i * 4 + 2) % PAGES;
    given.queries = random_floats(&seed, given.query_width * SEQUENCES * MAX_LENGTH, 2);
    given.keys = random_floats(&seed, given.key_width * SEQUENCES * MAX_LENGTH, 2);
    given.values = random_floats(&seed, given.key_width * SEQUENCES * MAX_LENGTH, 1);
    /* Whatever earlier sequences left in a page must not matter, so pages start as NaN. */
    size_t cache_bytes = given.key_width * PAGES * 2 * PAGE_TOKENS * sizeof(uint16_t);
    given.arguments.cache.pages = memset(zeros(cache_bytes, 1), 0xff, cache_bytes);
    given.arguments.cache.kind = CACHE_KIND;
    given.arguments.scale = 1 / sqrtf((float)shape.cache.head_size);

    int lengths[SEQUENCES] = {0};
    for (int i = 0; i < 5; i++) {
        step_header *step = next_step(&given, &seed, lengths);
        check_step(machine, &given, step);
        free(step);
    }
    free(given.arguments.cache.pages);
    free(given.values);
    free(given.keys);
    free(given.queries);
}

static void attention_follows_the_formula_for_any_head_size_group_window_and_sink(void **state)
{
    (void)state;
    static const float sinks[40] = {3, -1, 0, 5, 1, 2};
    static const cpu_attend_arguments shapes[] = {
        {.heads = 6, .cache = {.kv_heads = 2, .head_size = 64}, .window = 70, .sinks = sinks},
        {.heads = 2, .cache = {.kv_heads = 2, .head_size = 48}},
        {.heads = 1, .cache = {.kv_heads = 1, .head_size = 128}, .window = 1},
        {.heads = 2, .cache = {.kv_heads = 1, .head_size = 16}, .sinks = sinks},
        {.heads = 40, .cache = {.kv_heads = 1, .head_size = 6}, .window = 5},
    };
    for (size_t set = 0; vector_supported(set); set++) {
        cpu_machine machine = open_machine(1 + (int)set, vector_supported(set));
        for (size_t i = 0; i < MOEC_COUNT(shapes); i++)
            check_shape(&machine, (set * 10 + i) << 32, shapes[i]);
        pool_close(machine.pool);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_follows_the_formula_for_any_head_size_group_window_and_sink),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
