/* An indexer's choice of blocks.
 *
 * Computes  IR_CHOOSE_KEYS of passes/ir/opcodes.h.
 * Layout    cpu_entries. A task takes a row through its entries, a panel of them at a time, and for
 *           each list keeps the best so far in a heap with the lowest on top.
 * Bound by  multiply-adds. */
#include <math.h>

#include "runtime/cpu/kernels/kernels.h"

typedef struct {
    float *scores;
    float *blocks;
    int size;
    int capacity;
} best_blocks;

static void offer(best_blocks *best, float score, int block)
{
    int at = 0;
    if (best->size < best->capacity) {
        for (at = best->size++; at > 0 && score < best->scores[(at - 1) / 2]; at = (at - 1) / 2) {
            best->scores[at] = best->scores[(at - 1) / 2];
            best->blocks[at] = best->blocks[(at - 1) / 2];
        }
    } else if (score > best->scores[0]) {
        for (int child = 1; child < best->size; at = child, child = 2 * at + 1) {
            child += child + 1 < best->size && best->scores[child + 1] < best->scores[child];
            if (best->scores[child] >= score)
                break;
            best->scores[at] = best->scores[child];
            best->blocks[at] = best->blocks[child];
        }
    } else {
        return;
    }
    best->scores[at] = score;
    best->blocks[at] = (float)block;
}

/* The heads of one row that make one list. */
typedef struct {
    const cpu_machine *machine;
    const cpu_choose_keys_arguments *arguments;
    const int *pages;
    size_t first_head; /* Among those of all rows. */
    int heads;
} list_maker;

static void add_heads(const list_maker *maker, const panel_view *keys, size_t first, int count,
                      panel_sums *scores)
{
    const cpu_choose_keys_arguments *arguments = maker->arguments;
    const float *queries[CPU_BLOCK_INPUTS];
    for (int i = 0; i < count; i++)
        queries[i] = arguments->turned + (first + i) * arguments->entries.width;
    panel_sums sums[CPU_BLOCK_INPUTS];
    maker->machine->vector->multiply(keys, queries, count, sums);
    for (int i = 0; i < count; i++) {
        float weight = arguments->weights ? arguments->weights[first + i] : 1;
        for (int key = 0; key < PANEL_ROWS; key++)
            scores->rows[key] +=
                arguments->by_head ? sums[i].rows[key] : weight * fmaxf(sums[i].rows[key], 0);
    }
}

/* Scores PANEL_ROWS entries from `first` on. The last that exists stands in for any after it. */
static panel_sums score_panel(const list_maker *maker, int first, int end)
{
    const cpu_entries *entries = &maker->arguments->entries;
    int size = MOEC_MIN(entries->width, CPU_MAX_LATENT_SIZE);
    uint16_t panel[CPU_MAX_LATENT_SIZE][PANEL_ROWS];
    for (int key = 0; key < PANEL_ROWS; key++) {
        size_t start = cpu_entry_start(entries, maker->pages, MOEC_MIN(first + key, end - 1));
        for (int i = 0; i < size; i++)
            panel[i][key] = ((const uint16_t *)entries->pages)[start + i];
    }
    panel_view keys = cpu_bf16_panel(panel[0], size, PANEL_ROWS);
    panel_sums scores = {0};
    for (int done = 0; done < maker->heads; done += CPU_BLOCK_INPUTS)
        add_heads(maker, &keys, maker->first_head + done,
                  MOEC_MIN(CPU_BLOCK_INPUTS, maker->heads - done), &scores);
    return scores;
}

static void make_list(const list_maker *maker, int position, size_t list)
{
    const cpu_choose_keys_arguments *arguments = maker->arguments;
    best_blocks best = {arguments->scores + list * arguments->count,
                        arguments->chosen + list * arguments->count, .capacity = arguments->count};
    int block_entries = arguments->by_head ? arguments->blocks.size : 1;
    int end = cpu_candidate_blocks(arguments->blocks, position) * block_entries;
    float highest = -INFINITY;
    for (int first = MOEC_MIN(position, arguments->entries.skips_first); first < end;
         first += PANEL_ROWS) {
        panel_sums scores = score_panel(maker, first, end);
        for (int entry = first; entry < MOEC_MIN(first + PANEL_ROWS, end); entry++) {
            highest = fmaxf(highest, scores.rows[entry - first]);
            if ((entry + 1) % block_entries != 0)
                continue;
            offer(&best, highest, entry / block_entries);
            highest = -INFINITY;
        }
    }
    for (int i = best.size; i < best.capacity; i++)
        best.blocks[i] = -1;
}

static void choose_for_row(const cpu_machine *machine, const void *context, size_t row)
{
    const cpu_choose_keys_arguments *arguments = context;
    size_t size = arguments->entries.width;
    size_t heads = arguments->heads;
    cpu_rotated_end part = {arguments->angles, arguments->turn.rotated, arguments->turn.adjacent};
    for (size_t head = row * heads; head < (row + 1) * heads; head++) {
        float *query = memcpy(arguments->turned + head * size, arguments->queries + head * size,
                              size * sizeof(float));
        cpu_turn_end(&part, row, query + arguments->turn.first, query + arguments->turn.first);
    }
    size_t lists = arguments->by_head ? heads : 1;
    list_maker maker = {
        machine, arguments,
        cpu_pages_of_row(arguments->step, arguments->page_tables, arguments->entries.kind, row),
        .heads = (int)(heads / lists)};
    for (size_t list = 0; list < lists; list++) {
        maker.first_head = row * heads + list;
        make_list(&maker, cpu_step_rows(arguments->step)[row].position, row * lists + list);
    }
}

void cpu_choose_keys(const cpu_machine *machine, const cpu_choose_keys_arguments *arguments)
{
    cpu_each_row(machine, choose_for_row, arguments, arguments->step->row_count,
                 (size_t)arguments->count * arguments->heads * arguments->entries.width);
}
