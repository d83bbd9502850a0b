/* Causal attention over the paged cache.
 *
 * Computes  softmax(scale * q . k, and the head's sink) . v over the keys in a row's window.
 * Layout    cpu_cache. A query is one head of one row. A task takes a tile of one sequence's
 *           queries that share a KV head through its pages, with a running softmax. Sums are
 *           grouped by page, so they do not depend on the tile or on how a prompt is split.
 * Bound by  memory in decode: a page is read once per tile. In prefill, by multiply-adds. */
#include <math.h>

#include "runtime/cpu/kernels/kernels.h"

enum {
    TILE_QUERIES = 32,
};

/* `scales` is NULL in a BF16 cache. */
typedef struct {
    const cpu_cache *shape;
    const cpu_cache_scales *scales;
    bool has_latents;
} typed_cache;

static size_t element_bytes(typed_cache cache)
{
    return cache.scales ? 1 : sizeof(uint16_t);
}

static uint8_t *page_keys(typed_cache cache, size_t page, size_t kv_head)
{
    size_t vectors = cache.has_latents ? 1 : 2;
    size_t head_bytes = vectors * PAGE_TOKENS * cache.shape->head_size * element_bytes(cache);
    return cache.shape->pages + (page * cache.shape->kv_heads + kv_head) * head_bytes;
}

static uint8_t *page_values(typed_cache cache, size_t page, size_t kv_head)
{
    return page_keys(cache, page, kv_head) +
           (size_t)PAGE_TOKENS * cache.shape->head_size * element_bytes(cache);
}

/* Rounds to nearest, ties to even, and saturates. */
static uint8_t float_to_e4m3(float value)
{
    float magnitude = fminf(fabsf(value), 448);
    int exponent = ilogbf(fmaxf(magnitude, 0x1p-6F));
    int eighths = (int)rintf(ldexpf(magnitude, 3 - exponent));
    return (uint8_t)((signbit(value) ? 0x80 : 0) | ((exponent + 6) * 8 + eighths));
}

typedef struct {
    const cpu_append_arguments *arguments;
    typed_cache cache;
} append_job;

static void append_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const append_job *job = context;
    const cpu_append_arguments *arguments = job->arguments;
    const cpu_cache_scales *scales = job->cache.scales;
    size_t head_size = arguments->cache.head_size;
    size_t place = cpu_step_rows(arguments->step)[row].cache_place[arguments->cache.kind];
    size_t token = place % PAGE_TOKENS;
    for (int head = 0; head < arguments->cache.kv_heads; head++) {
        size_t first = (row * arguments->cache.kv_heads + head) * head_size;
        uint8_t *keys = page_keys(job->cache, place / PAGE_TOKENS, head);
        uint8_t *values = page_values(job->cache, place / PAGE_TOKENS, head);
        for (size_t i = 0; i < head_size; i++) {
            float key = arguments->keys[first + i];
            float value = arguments->values[first + i];
            if (scales) {
                keys[i * PAGE_TOKENS + token] = float_to_e4m3(key / scales->keys);
                values[token * head_size + i] = float_to_e4m3(value / scales->values);
            } else {
                ((uint16_t *)keys)[i * PAGE_TOKENS + token] = float_to_bf16(key);
                ((uint16_t *)values)[token * head_size + i] = float_to_bf16(value);
            }
        }
    }
}

static void append(const cpu_machine *machine, const cpu_append_arguments *arguments,
                   const cpu_cache_scales *scales)
{
    append_job job = {arguments, {&arguments->cache, scales}};
    cpu_each_row(machine, append_row, &job, arguments->step->row_count,
                 (size_t)arguments->cache.kv_heads * arguments->cache.head_size * 2);
}

void cpu_append(const cpu_machine *machine, const cpu_append_arguments *arguments)
{
    append(machine, arguments, NULL);
}

void cpu_append_fp8(const cpu_machine *machine, const cpu_append_fp8_arguments *arguments)
{
    append(machine, &arguments->plain, &arguments->scales);
}

typedef struct {
    const vector_functions *vector;
    const cpu_attend_arguments *arguments;
    typed_cache cache;
    float key_scales[PANEL_ROWS];   /* As an FP8 panel has them, */
    float value_scales[PANEL_ROWS]; /* with one for each row. */
    int group;                      /* Heads that share a KV head. */
    int value_size;
    int tile_queries;
    int first_tile[STEP_MAX_SEQUENCES + 1]; /* There is an entry for each sequence. */
} attention_job;

typedef struct {
    int first_key;
    int last_key;
    float highest; /* The score that `total` and `output` are relative to. */
    float total;
    float *output;
} query_state;

typedef struct {
    int count;
    int kv_head;
    const float *queries[TILE_QUERIES];
    query_state states[TILE_QUERIES];
    /* They hold one page's scores, and then its weights. */
    float weights[TILE_QUERIES][PAGE_TOKENS];
} query_tile;

/* The tokens of one page that any query of the tile sees. */
typedef struct {
    int page;
    int first_position;
    int first;
    int end;
} page_span;

static int first_visible_key(const cpu_attend_arguments *arguments, int position)
{
    if (arguments->window == 0)
        return MOEC_MIN(position, arguments->cache.skips_first);
    return arguments->chunked ? position - position % arguments->window
                              : MOEC_MAX(0, position - arguments->window + 1);
}

static void start_tile(const attention_job *job, const step_sequence *sequence, int first_query,
                       query_tile *tile)
{
    const cpu_attend_arguments *arguments = job->arguments;
    size_t head_size = arguments->cache.head_size;
    tile->count = MOEC_MIN(job->tile_queries, sequence->row_count * job->group - first_query);
    for (int i = 0; i < tile->count; i++) {
        int row = (first_query + i) / job->group;
        int head = tile->kv_head * job->group + (first_query + i) % job->group;
        int position = sequence->first_position + row;
        size_t query = (size_t)(sequence->first_row + row) * arguments->heads + head;
        tile->queries[i] = arguments->queries + query * head_size;
        /* A sink is a key with a fixed score and no value. */
        tile->states[i] = (query_state){
            .first_key = first_visible_key(arguments, position),
            .last_key = position,
            .highest = arguments->sinks ? arguments->sinks[head] : -INFINITY,
            .total = arguments->sinks ? 1 : 0,
            .output = arguments->output + query * job->value_size,
        };
        memset(tile->states[i].output, 0, job->value_size * sizeof(float));
    }
}

/* `start` and `pitch`, which leads from one column to the next, count elements. */
static panel_view view_page(typed_cache cache, const uint8_t *elements, ptrdiff_t start,
                            size_t pitch, int columns, const float *scales)
{
    return (panel_view){
        .format = cache.scales ? PANEL_FP8 : PANEL_BF16,
        .columns = columns,
        .weights = elements + start * (ptrdiff_t)element_bytes(cache),
        .column_bytes = pitch * element_bytes(cache),
        .scales = (const uint8_t *)scales,
        .group = columns,
    };
}

static void score_keys(const attention_job *job, page_span span, query_tile *tile)
{
    const cpu_cache *cache = &job->arguments->cache;
    float scale = job->arguments->scale;
    for (int first = span.first - span.first % PANEL_ROWS; first < span.end; first += PANEL_ROWS) {
        panel_view keys = view_page(job->cache, page_keys(job->cache, span.page, tile->kv_head),
                                    first, PAGE_TOKENS, cache->head_size, job->key_scales);
        panel_sums sums[TILE_QUERIES];
        job->vector->multiply(&keys, tile->queries, tile->count, sums);
        for (int i = 0; i < tile->count; i++) {
            for (int key = 0; key < PANEL_ROWS; key++)
                tile->weights[i][first + key] = sums[i].rows[key] * scale;
        }
    }
}

static void turn_scores_into_weights(const attention_job *job, page_span span, query_state *state,
                                     float *weights)
{
    int first = MOEC_MAX(0, state->first_key - span.first_position);
    int end = MOEC_MIN(PAGE_TOKENS, state->last_key + 1 - span.first_position);
    if (first >= end) {
        memset(weights, 0, PAGE_TOKENS * sizeof *weights);
        return;
    }
    for (int key = 0; key < first; key++)
        weights[key] = -INFINITY;
    for (int key = end; key < PAGE_TOKENS; key++)
        weights[key] = -INFINITY;
    float highest = job->vector->highest(weights, PAGE_TOKENS);
    if (highest > state->highest) {
        float shrink = expf(state->highest - highest);
        for (int i = 0; i < job->value_size; i++)
            state->output[i] *= shrink;
        state->total *= shrink;
        state->highest = highest;
    }
    state->total += job->vector->exponentials(weights, PAGE_TOKENS, state->highest, 1, weights);
}

static void add_values(const attention_job *job, page_span span, query_tile *tile)
{
    const cpu_cache *cache = &job->arguments->cache;
    const uint8_t *page = page_values(job->cache, span.page, tile->kv_head);
    const float *weights[TILE_QUERIES];
    for (int i = 0; i < tile->count; i++)
        weights[i] = tile->weights[i] + span.first;
    for (int done = 0; done < cache->head_size; done += PANEL_ROWS) {
        /* A last, short panel starts early, so that it ends with the head. What lies before a head
         * is part of the same page. */
        int start = MOEC_MIN(done, cache->head_size - PANEL_ROWS);
        panel_view values = view_page(job->cache, page, span.first * cache->head_size + start,
                                      cache->head_size, span.end - span.first, job->value_scales);
        panel_sums sums[TILE_QUERIES];
        job->vector->multiply(&values, weights, tile->count, sums);
        for (int i = 0; i < tile->count; i++) {
            for (int row = done - start; row < PANEL_ROWS; row++)
                tile->states[i].output[start + row] += sums[i].rows[row];
        }
    }
}

/* Latents are stored as keys, so each panel of their columns is transposed first. */
static void add_latents(const attention_job *job, page_span span, query_tile *tile)
{
    const uint16_t *page = (const uint16_t *)page_keys(job->cache, span.page, 0);
    const float *weights[TILE_QUERIES];
    for (int i = 0; i < tile->count; i++)
        weights[i] = tile->weights[i] + span.first;
    for (int start = 0; start < job->value_size; start += PANEL_ROWS) {
        int rows = MOEC_MIN(PANEL_ROWS, job->value_size - start);
        uint16_t panel[PAGE_TOKENS][PANEL_ROWS] = {0};
        for (int row = 0; row < rows; row++)
            for (int token = span.first; token < span.end; token++)
                panel[token][row] = page[(start + row) * PAGE_TOKENS + token];
        panel_view values = view_page(job->cache, (const uint8_t *)panel[span.first], 0, PANEL_ROWS,
                                      span.end - span.first, NULL);
        panel_sums sums[TILE_QUERIES];
        job->vector->multiply(&values, weights, tile->count, sums);
        for (int i = 0; i < tile->count; i++)
            for (int row = 0; row < rows; row++)
                tile->states[i].output[start + row] += sums[i].rows[row];
    }
}

static void attend_span(const attention_job *job, page_span span, query_tile *tile)
{
    score_keys(job, span, tile);
    for (int i = 0; i < tile->count; i++)
        turn_scores_into_weights(job, span, &tile->states[i], tile->weights[i]);
    (job->cache.has_latents ? add_latents : add_values)(job, span, tile);
}

static void finish_tile(const attention_job *job, const query_tile *tile)
{
    for (int i = 0; i < tile->count; i++) {
        float share = 1 / tile->states[i].total;
        for (int element = 0; element < job->value_size; element++)
            tile->states[i].output[element] *= share;
    }
}

static void attend_tile(const attention_job *job, const int *page_table, query_tile *tile)
{
    int first_key = tile->states[0].first_key;
    int last_key = tile->states[tile->count - 1].last_key;
    for (int entry = first_key / PAGE_TOKENS; entry <= last_key / PAGE_TOKENS; entry++) {
        page_span span = {.page = page_table[entry], .first_position = entry * PAGE_TOKENS};
        span.first = MOEC_MAX(0, first_key - span.first_position);
        span.end = MOEC_MIN(PAGE_TOKENS, last_key + 1 - span.first_position);
        attend_span(job, span, tile);
    }
    finish_tile(job, tile);
}

static void run_task(const void *context, size_t index)
{
    const attention_job *job = context;
    const cpu_attend_arguments *arguments = job->arguments;
    const cpu_cache *cache = &arguments->cache;
    /* Late rows see the most keys, so they go first. */
    int tile_count = job->first_tile[arguments->step->sequence_count];
    int tile_index = tile_count - 1 - (int)(index / cache->kv_heads);
    int owner = 0;
    while (job->first_tile[owner + 1] <= tile_index)
        owner++;
    const step_sequence *sequence = &arguments->step->sequences[owner];

    query_tile tile;
    tile.kv_head = (int)(index % cache->kv_heads);
    start_tile(job, sequence, (tile_index - job->first_tile[owner]) * job->tile_queries, &tile);
    if (tile.count > 0)
        attend_tile(job, arguments->page_tables + sequence->page_table[cache->kind], &tile);
}

static void attend(const cpu_machine *machine, const cpu_attend_arguments *arguments,
                   typed_cache cache, int value_size)
{
    const step_header *step = arguments->step;
    const cpu_cache_scales *scales = cache.scales;
    attention_job job = {
        .vector = machine->vector,
        .arguments = arguments,
        .cache = cache,
        .value_size = value_size,
        .group = arguments->heads / arguments->cache.kv_heads,
    };
    for (int row = 0; scales && row < PANEL_ROWS; row++) {
        job.key_scales[row] = scales->keys;
        job.value_scales[row] = scales->values;
    }
    size_t queries_per_thread =
        divide_up((size_t)step->row_count * arguments->heads, pool_threads(machine->pool));
    job.tile_queries = (int)MOEC_MIN(TILE_QUERIES, MOEC_MAX(1, queries_per_thread));
    for (int i = 0; i < step->sequence_count; i++) {
        size_t queries = (size_t)step->sequences[i].row_count * job.group;
        job.first_tile[i + 1] = job.first_tile[i] + (int)divide_up(queries, job.tile_queries);
    }
    size_t tiles = job.first_tile[step->sequence_count];
    pool_run(machine->pool, run_task, &job, tiles * arguments->cache.kv_heads);
}

void cpu_attend(const cpu_machine *machine, const cpu_attend_arguments *arguments)
{
    attend(machine, arguments, (typed_cache){&arguments->cache}, arguments->cache.head_size);
}

void cpu_attend_fp8(const cpu_machine *machine, const cpu_attend_fp8_arguments *arguments)
{
    const cpu_cache *cache = &arguments->plain.cache;
    attend(machine, &arguments->plain, (typed_cache){cache, &arguments->scales}, cache->head_size);
}

void cpu_attend_latent(const cpu_machine *machine, const cpu_attend_latent_arguments *arguments)
{
    typed_cache cache = {&arguments->plain.cache, .has_latents = true};
    attend(machine, &arguments->plain, cache, arguments->value_size);
}
