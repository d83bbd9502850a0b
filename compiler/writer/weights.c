/* Cuts the weights into pieces, each of which one thread packs, hashes and writes as an extent. */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "compiler/pack/pack.h"
#include "compiler/writer/parts.h"
#include "runtime/base/numbers.h"
#include "runtime/base/parallel.h"

typedef struct {
    const stored_weight *weight; /* NULL for the zeros between two weights. */
    unit_range range;
    uint64_t offset;
    plan_extent extent;
} piece;

typedef struct {
    LIST(piece) pieces;
    uint64_t total_bytes;
    const output_file *file;
    uint64_t start;
    const write_monitor *monitor;
    atomic_uint_fast64_t done_bytes;
    void *buffers[PARALLEL_MAX_WORKERS];
} weight_writer;

static moec_status add_piece(weight_writer *writer, const stored_weight *weight, unit_range range,
                             uint64_t bytes, moec_error *err)
{
    piece *added = LIST_ADD(writer->pieces);
    if (!added)
        return moec_out_of_memory(err);
    *added = (piece){weight, range, writer->total_bytes, {.bytes = bytes}};
    writer->total_bytes += bytes;
    return MOEC_OK;
}

static moec_status add_zeros_until(weight_writer *writer, uint64_t offset, moec_error *err)
{
    if (offset < writer->total_bytes)
        return moec_fail(err, MOEC_INTERNAL, "stored weights overlap at byte %llu",
                         (unsigned long long)offset);
    while (writer->total_bytes < offset) {
        uint64_t bytes = MOEC_MIN(offset - writer->total_bytes, (uint64_t)PLAN_MAX_EXTENT_BYTES);
        MOEC_TRY(add_piece(writer, NULL, (unit_range){0}, bytes, err));
    }
    return MOEC_OK;
}

static moec_status add_weight(weight_writer *writer, const stored_weight *weight, moec_error *err)
{
    if (weight->units == 0 || weight->unit_bytes == 0 || weight->unit_bytes > PLAN_MAX_EXTENT_BYTES)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "%s is too wide: it packs into units of %llu bytes, and the limit is %d",
                         weight->vector ? weight->vector->name : weight->matrices[0]->name,
                         (unsigned long long)weight->unit_bytes, PLAN_MAX_EXTENT_BYTES);
    MOEC_TRY(add_zeros_until(writer, weight->offset, err));
    uint64_t piece_count = divide_up(weight->units, PLAN_MAX_EXTENT_BYTES / weight->unit_bytes);
    uint64_t units_each = divide_up(weight->units, piece_count);
    for (int expert = 0; expert < weight->experts; expert++) {
        for (uint64_t first = 0; first < weight->units; first += units_each) {
            unit_range range = {expert, first, MOEC_MIN(units_each, weight->units - first)};
            MOEC_TRY(add_piece(writer, weight, range, range.count * weight->unit_bytes, err));
        }
    }
    return MOEC_OK;
}

static moec_status pack_piece(const piece *part, void *out_data, moec_error *err)
{
    const stored_weight *weight = part->weight;
    if (weight && weight->layout == LAYOUT_STRIPS)
        return pack_strips(weight, part->range, out_data, err);
    if (weight && weight->layout == LAYOUT_CPU)
        return pack_for_cpu(weight, part->range, out_data, err);
    if (weight && weight->layout == LAYOUT_TABLE)
        return pack_table(weight, part->range, out_data, err);
    memset(out_data, 0, part->extent.bytes);
    if (weight)
        memcpy(out_data, weight->vector->values, (size_t)weight->vector->size * sizeof(float));
    return MOEC_OK;
}

static moec_status write_piece(void *context, size_t index, int worker, moec_error *err)
{
    weight_writer *writer = context;
    const write_monitor *monitor = writer->monitor;
    if (atomic_load(monitor->interrupted))
        return moec_fail(err, MOEC_INTERRUPTED, "interrupted");
    if (!writer->buffers[worker])
        writer->buffers[worker] = malloc(PLAN_MAX_EXTENT_BYTES);
    void *data = writer->buffers[worker];
    if (!data)
        return moec_out_of_memory(err);
    piece *part = &writer->pieces.items[index];
    uint64_t bytes = part->extent.bytes;
    MOEC_TRY(pack_piece(part, data, err));
    part->extent.checksum = XXH3_64bits(data, bytes);
    MOEC_TRY(output_write_at(writer->file, writer->start + part->offset, data, bytes, err));
    uint64_t done = atomic_fetch_add(&writer->done_bytes, bytes) + bytes;
    if (worker == 0 && monitor->progress)
        monitor->progress(monitor->context, done, writer->total_bytes);
    return MOEC_OK;
}

static moec_status cut_and_write(weight_writer *writer, const moec_module *module, moec_error *err)
{
    for (size_t i = 0; i < module->weights.count; i++)
        MOEC_TRY(add_weight(writer, module->weights.items[i], err));
    MOEC_TRY(add_zeros_until(writer, module->weight_bytes, err));
    return parallel_run(write_piece, writer, writer->pieces.count, parallel_processor_count(), err);
}

moec_status write_weights(const moec_module *module, const output_file *file, uint64_t start,
                          const write_monitor *monitor, moec_bytes *out_extents, moec_error *err)
{
    weight_writer writer = {.file = file, .start = start, .monitor = monitor};
    moec_status status = cut_and_write(&writer, module, err);
    for (size_t i = 0; i < writer.pieces.count; i++)
        bytes_append(out_extents, &writer.pieces.items[i].extent, sizeof(plan_extent));
    for (int i = 0; i < PARALLEL_MAX_WORKERS; i++)
        free(writer.buffers[i]);
    free(writer.pieces.items);
    return status == MOEC_OK ? bytes_check(out_extents, err) : status;
}
