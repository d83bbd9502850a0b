/* Attention to some of a sequence's keys, which differ from row to row.
 *
 * Computes  IR_ATTEND_CHOSEN, IR_ATTEND_CHOSEN_LATENTS and IR_ATTEND_ENTRIES.
 * Layout    A task takes a tile of one row's heads that share their keys. It copies the keys into a
 *           panel, and their values into a matrix, and goes on with a running softmax.
 * Bound by  that copying with few heads, and otherwise by multiply-adds. */
#include <math.h>

#include "runtime/cpu/kernels/kernels.h"

enum {
    TILE_HEADS = CPU_BLOCK_INPUTS
};

/* Where a key and its value lie. Each has its elements so far apart. */
typedef struct {
    const uint16_t *key;
    const uint16_t *value;
    size_t key_pitch;
    size_t value_pitch;
} key_place;

typedef struct {
    const vector_functions *vector;
    const cpu_attend_listed_arguments *arguments;
    size_t row;
    size_t kv_head;
    int head_count;
    const float *queries[TILE_HEADS];
    float *outputs[TILE_HEADS];
    float highest[TILE_HEADS]; /* The score that a total and an output are relative to. */
    float totals[TILE_HEADS];
    int gathered;
    uint16_t keys[CPU_MAX_LATENT_SIZE][PANEL_ROWS];
    uint16_t values[PANEL_ROWS][CPU_MAX_LATENT_SIZE];
} head_tile;

static void turn_into_weights(head_tile *tile, int head, panel_sums *scores)
{
    const cpu_attend_listed_arguments *arguments = tile->arguments;
    for (int key = 0; key < PANEL_ROWS; key++)
        scores->rows[key] = key < tile->gathered ? scores->rows[key] * arguments->scale : -INFINITY;
    float highest = fmaxf(tile->vector->highest(scores->rows, PANEL_ROWS), tile->highest[head]);
    float shrink = expf(tile->highest[head] - highest);
    for (int i = 0; i < arguments->value_size; i++)
        tile->outputs[head][i] *= shrink;
    tile->highest[head] = highest;
    tile->totals[head] =
        tile->totals[head] * shrink +
        tile->vector->exponentials(scores->rows, PANEL_ROWS, highest, 1, scores->rows);
}

static void add_values(head_tile *tile, const float *const *weights)
{
    int size = tile->arguments->value_size;
    for (int start = 0; start < size; start += PANEL_ROWS) {
        panel_view values =
            cpu_bf16_panel(tile->values[0] + start, tile->gathered, MOEC_COUNT(tile->values[0]));
        panel_sums sums[TILE_HEADS];
        tile->vector->multiply(&values, weights, tile->head_count, sums);
        for (int head = 0; head < tile->head_count; head++)
            for (int i = 0; i < MOEC_MIN(PANEL_ROWS, size - start); i++)
                tile->outputs[head][start + i] += sums[head].rows[i];
    }
}

static void attend_to_gathered(head_tile *tile)
{
    panel_view keys = cpu_bf16_panel(tile->keys[0], tile->arguments->tokens.head_size, PANEL_ROWS);
    panel_sums scores[TILE_HEADS];
    const float *weights[TILE_HEADS];
    tile->vector->multiply(&keys, tile->queries, tile->head_count, scores);
    for (int head = 0; head < tile->head_count; head++) {
        turn_into_weights(tile, head, &scores[head]);
        weights[head] = scores[head].rows;
    }
    add_values(tile, weights);
    tile->gathered = 0;
}

static void gather(head_tile *tile, key_place place)
{
    for (size_t i = 0; i < (size_t)tile->arguments->tokens.head_size; i++)
        tile->keys[i][tile->gathered] = place.key[i * place.key_pitch];
    for (size_t i = 0; i < (size_t)tile->arguments->value_size; i++)
        tile->values[tile->gathered][i] = place.value[i * place.value_pitch];
    if (++tile->gathered == PANEL_ROWS)
        attend_to_gathered(tile);
}

static void gather_tokens(head_tile *tile, int first, int end)
{
    const cpu_attend_listed_arguments *arguments = tile->arguments;
    const cpu_cache *cache = &arguments->tokens;
    const int *pages =
        cpu_pages_of_row(arguments->step, arguments->page_tables, cache->kind, tile->row);
    size_t size = cache->head_size;
    size_t vectors = arguments->layout == CPU_KEYS_AND_VALUES ? 2 : 1;
    for (int position = first; position < end; position++) {
        size_t head = (size_t)pages[position / PAGE_TOKENS] * cache->kv_heads + tile->kv_head;
        const uint16_t *page = (const uint16_t *)cache->pages + head * vectors * PAGE_TOKENS * size;
        size_t token = position % PAGE_TOKENS;
        key_place place = {page + token, page + token, PAGE_TOKENS, PAGE_TOKENS};
        if (arguments->layout == CPU_KEYS_AND_VALUES)
            place = (key_place){page + token, page + (PAGE_TOKENS + token) * size, PAGE_TOKENS, 1};
        else if (arguments->layout == CPU_ENTRIES)
            place = (key_place){page + token * size, page + token * size, 1, 1};
        gather(tile, place);
    }
}

static void gather_block(head_tile *tile, int block)
{
    const cpu_attend_listed_arguments *arguments = tile->arguments;
    const cpu_entries *pooled = &arguments->pooled;
    if (arguments->layout != CPU_ENTRIES) {
        gather_tokens(tile, block * arguments->blocks.size, (block + 1) * arguments->blocks.size);
        return;
    }
    const int *pages =
        cpu_pages_of_row(arguments->step, arguments->page_tables, pooled->kind, tile->row);
    const uint16_t *entry = (const uint16_t *)pooled->pages + cpu_entry_start(pooled, pages, block);
    gather(tile, (key_place){entry, entry, 1, 1});
}

static void gather_all(head_tile *tile)
{
    const cpu_attend_listed_arguments *arguments = tile->arguments;
    int end = cpu_step_rows(arguments->step)[tile->row].position + 1;
    int blocks = arguments->blocks.size > 0 ? cpu_candidate_blocks(arguments->blocks, end - 1) : 0;
    size_t list =
        arguments->by_head ? tile->row * arguments->tokens.kv_heads + tile->kv_head : tile->row;
    for (int i = 0; i < (arguments->chosen ? arguments->count : blocks); i++) {
        int block = arguments->chosen ? (int)arguments->chosen[list * arguments->count + i] : i;
        if (block >= 0)
            gather_block(tile, block);
    }
    gather_tokens(tile,
                  arguments->layout == CPU_ENTRIES ? MOEC_MAX(end - arguments->window, 0)
                                                   : blocks * arguments->blocks.size,
                  end);
    if (tile->gathered > 0)
        attend_to_gathered(tile);
}

static void start_head(head_tile *tile, size_t head)
{
    const cpu_attend_listed_arguments *arguments = tile->arguments;
    size_t query = tile->row * arguments->heads + head;
    int index = tile->head_count++;
    tile->queries[index] = arguments->queries + query * arguments->tokens.head_size;
    tile->outputs[index] = arguments->output + query * arguments->value_size;
    /* A sink is a key with a fixed score and no value. */
    tile->highest[index] = arguments->sinks ? arguments->sinks[head] : -INFINITY;
    tile->totals[index] = arguments->sinks ? 1 : 0;
    memset(tile->outputs[index], 0, arguments->value_size * sizeof(float));
}

static size_t group_of(const cpu_attend_listed_arguments *arguments)
{
    return arguments->heads / arguments->tokens.kv_heads;
}

static void attend_tile(const cpu_machine *machine, const void *context, size_t task)
{
    const cpu_attend_listed_arguments *arguments = context;
    size_t group = group_of(arguments);
    size_t tiles = divide_up(group, TILE_HEADS);
    head_tile tile = {machine->vector, arguments, task / tiles / arguments->tokens.kv_heads,
                      task / tiles % arguments->tokens.kv_heads};
    for (size_t head = task % tiles * TILE_HEADS; head < group && tile.head_count < TILE_HEADS;
         head++)
        start_head(&tile, tile.kv_head * group + head);
    gather_all(&tile);
    for (int head = 0; head < tile.head_count; head++)
        for (int i = 0; i < arguments->value_size; i++)
            tile.outputs[head][i] /= tile.totals[head];
}

void cpu_attend_listed(const cpu_machine *machine, const cpu_attend_listed_arguments *arguments)
{
    size_t tiles = divide_up(group_of(arguments), TILE_HEADS) * arguments->tokens.kv_heads;
    if (arguments->tokens.head_size <= CPU_MAX_LATENT_SIZE)
        cpu_each_row(machine, attend_tile, arguments, arguments->step->row_count * tiles,
                     sizeof(head_tile));
}
