/* The token indexer: its keys, and the choice among them.
 *
 * Computes  IR_APPEND_INDEX and IR_CHOOSE_KEYS of passes/ir/opcodes.h.
 * Layout    cpu_cache, without values. A task takes a row through its pages, and keeps the best so
 *           far in a heap with the lowest on top.
 * Bound by  multiply-adds. */
#include <math.h>

#include "runtime/cpu/kernels/kernels.h"

enum {
    MAX_KEY_SIZE = 1024
};

static void append_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_append_index_arguments *arguments = context;
    const cpu_append_latent_arguments *key = &arguments->key;
    size_t size = MOEC_MIN(key->cache.head_size, MAX_KEY_SIZE);
    const float *x = key->x + row * size;
    float mean = 0;
    float variance = 0;
    for (size_t i = 0; i < size; i++)
        mean += x[i] / (float)size;
    for (size_t i = 0; i < size; i++)
        variance += (x[i] - mean) * (x[i] - mean) / (float)size;
    float normed[MAX_KEY_SIZE] = {0};
    float turned[MAX_KEY_SIZE];
    for (size_t i = 0; i < size; i++)
        turned[i] = normed[i] =
            key->weight[i] * (x[i] - mean) / sqrtf(variance + key->epsilon) + arguments->bias[i];
    cpu_turn_end(&key->end, row, normed, turned);
    cpu_store_latent(key, row, turned);
}

void cpu_append_index(const cpu_machine *machine, const cpu_append_index_arguments *arguments)
{
    cpu_each_row(machine, append_row, arguments, arguments->key.step->row_count,
                 arguments->key.cache.head_size);
}

typedef struct {
    float *scores;
    float *positions;
    int size;
    int capacity;
} best_keys;

static void offer(best_keys *best, float score, int position)
{
    int at = 0;
    if (best->size < best->capacity) {
        for (at = best->size++; at > 0 && score < best->scores[(at - 1) / 2]; at = (at - 1) / 2) {
            best->scores[at] = best->scores[(at - 1) / 2];
            best->positions[at] = best->positions[(at - 1) / 2];
        }
    } else if (score > best->scores[0]) {
        for (int child = 1; child < best->size; at = child, child = 2 * at + 1) {
            child += child + 1 < best->size && best->scores[child + 1] < best->scores[child];
            if (best->scores[child] >= score)
                break;
            best->scores[at] = best->scores[child];
            best->positions[at] = best->positions[child];
        }
    } else {
        return;
    }
    best->scores[at] = score;
    best->positions[at] = (float)position;
}

/* Scores PANEL_ROWS keys that start at `keys` in a page. */
static panel_sums score_panel(const cpu_machine *machine,
                              const cpu_choose_keys_arguments *arguments, size_t row,
                              const uint16_t *keys)
{
    int size = arguments->cache.head_size;
    panel_view view = {.format = PANEL_BF16,
                       .columns = size,
                       .weights = (const uint8_t *)keys,
                       .column_bytes = PAGE_TOKENS * sizeof *keys,
                       .group = size};
    panel_sums scores = {0};
    for (int done = 0; done < arguments->heads; done += CPU_BLOCK_INPUTS) {
        size_t first = row * arguments->heads + done;
        int count = MOEC_MIN(CPU_BLOCK_INPUTS, arguments->heads - done);
        const float *queries[CPU_BLOCK_INPUTS];
        for (int i = 0; i < count; i++)
            queries[i] = arguments->turned + (first + i) * size;
        panel_sums sums[CPU_BLOCK_INPUTS];
        machine->vector->multiply(&view, queries, count, sums);
        for (int i = 0; i < count; i++)
            for (int key = 0; key < PANEL_ROWS; key++)
                scores.rows[key] += arguments->weights[first + i] * fmaxf(sums[i].rows[key], 0);
    }
    return scores;
}

static void choose_for_row(const cpu_machine *machine, const void *context, size_t row)
{
    const cpu_choose_keys_arguments *arguments = context;
    const cpu_cache *cache = &arguments->cache;
    size_t size = cache->head_size;
    for (size_t head = row * arguments->heads; head < (row + 1) * arguments->heads; head++) {
        memcpy(arguments->turned + head * size, arguments->queries + head * size,
               size * sizeof(float));
        cpu_turn_end(&arguments->start, row, arguments->queries + head * size,
                     arguments->turned + head * size);
    }
    int position = cpu_step_rows(arguments->step)[row].position;
    const int *pages = cpu_pages_of_row(arguments->step, arguments->page_tables, cache->kind, row);
    best_keys best = {arguments->scores + row * arguments->count,
                      arguments->chosen + row * arguments->count, .capacity = arguments->count};
    for (int first = 0; first <= position; first += PANEL_ROWS) {
        const uint16_t *page =
            (const uint16_t *)cache->pages + pages[first / PAGE_TOKENS] * size * PAGE_TOKENS;
        panel_sums scores = score_panel(machine, arguments, row, page + first % PAGE_TOKENS);
        int end = MOEC_MIN(first + PANEL_ROWS, position + 1);
        for (int key = MOEC_MAX(first, MOEC_MIN(position, cache->skips_first)); key < end; key++)
            offer(&best, scores.rows[key - first], key);
    }
    for (int i = best.size; i < best.capacity; i++)
        best.positions[i] = -1;
}

void cpu_choose_keys(const cpu_machine *machine, const cpu_choose_keys_arguments *arguments)
{
    cpu_each_row(machine, choose_for_row, arguments, arguments->step->row_count,
                 (size_t)arguments->count * arguments->heads * arguments->cache.head_size);
}
