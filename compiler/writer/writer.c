#include "compiler/writer/writer.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "compiler/writer/parts.h"
#include "runtime/base/numbers.h"

typedef struct {
    const write_monitor *monitor;
    uint64_t earlier_bytes; /* Of the weights in the parts that are written. */
    uint64_t total_bytes;
} plan_progress;

static void report_progress(void *context, uint64_t done_bytes, uint64_t part_bytes)
{
    (void)part_bytes;
    const plan_progress *progress = context;
    if (progress->monitor->progress)
        progress->monitor->progress(progress->monitor->context,
                                    progress->earlier_bytes + done_bytes, progress->total_bytes);
}

static plan_header header_of(const plan_contents *contents, const moec_bytes *metadata,
                             uint32_t section_count)
{
    const moec_target *target = contents->module->options.target;
    plan_header header = {.version = PLAN_VERSION,
                          .section_count = section_count,
                          .weight_bytes = contents->module->weight_bytes,
                          .metadata_bytes = metadata->size,
                          .metadata_checksum = XXH3_64bits(metadata->data, metadata->size),
                          .capability = target->capability,
                          .oldest_driver = contents->oldest_driver};
    memcpy(header.magic, PLAN_MAGIC, sizeof header.magic);
    snprintf(header.target, sizeof header.target, "%s", target->name);
    return header;
}

/* All but its header. */
static moec_status write_part(const plan_contents *contents, output_file *file, uint64_t start,
                              const write_monitor *monitor, plan_header *out_header,
                              moec_error *err)
{
    const moec_module *module = contents->module;
    uint64_t metadata_offset = start + PLAN_HEADER_BYTES + module->weight_bytes;
    moec_bytes extents = {0};
    moec_bytes metadata = {0};
    uint32_t section_count = 0;
    moec_status status =
        write_weights(module, file, start + PLAN_HEADER_BYTES, monitor, &extents, err);
    if (status == MOEC_OK)
        status = build_metadata(contents, &extents, &metadata, &section_count, err);
    if (status == MOEC_OK && module->next) { /* So that the next part starts on a page. */
        uint64_t end = metadata_offset + metadata.size;
        bytes_extend(&metadata, round_up(end, PLAN_HEADER_BYTES) - end);
        status = bytes_check(&metadata, err);
    }
    if (status == MOEC_OK)
        status = output_write_at(file, metadata_offset, metadata.data, metadata.size, err);
    if (status == MOEC_OK)
        *out_header = header_of(contents, &metadata, section_count);
    bytes_free(&extents);
    bytes_free(&metadata);
    return status;
}

/* From the last to the first, since each holds the checksum of the next. */
static moec_status write_headers(plan_header *headers, size_t count, const output_file *file,
                                 uint64_t file_bytes, moec_error *err)
{
    uint64_t end = file_bytes;
    for (size_t index = count; index-- > 0;) {
        plan_header *header = &headers[index];
        header->later_bytes = file_bytes - end;
        header->next_checksum = index + 1 < count ? header[1].header_checksum : 0;
        header->header_checksum = XXH3_64bits(header, offsetof(plan_header, header_checksum));
        end -= plan_part_bytes(header);
        MOEC_TRY(output_write_at(file, end, header, sizeof *header, err));
    }
    return MOEC_OK;
}

static moec_status write_parts(plan_contents contents, output_file *file,
                               const write_monitor *monitor, plan_header *headers,
                               uint64_t *out_file_bytes, moec_error *err)
{
    static const moec_bytes nothing;
    plan_progress progress = {monitor, 0, module_total_weight_bytes(contents.module)};
    write_monitor part_monitor = {monitor->interrupted, report_progress, &progress};
    MOEC_TRY(output_expect(file, PLAN_HEADER_BYTES + progress.total_bytes, err));
    size_t count = 0;
    *out_file_bytes = 0;
    for (; contents.module; contents.module = contents.module->next, count++) {
        MOEC_TRY(write_part(&contents, file, *out_file_bytes, &part_monitor, &headers[count], err));
        *out_file_bytes += plan_part_bytes(&headers[count]);
        progress.earlier_bytes += contents.module->weight_bytes;
        contents.tokenizer = &nothing;
        contents.chat = &nothing;
        contents.choices = &nothing;
    }
    return write_headers(headers, count, file, *out_file_bytes, err);
}

moec_status plan_write(const plan_contents *contents, output_file *file,
                       const write_monitor *monitor, uint64_t *out_file_bytes, moec_error *err)
{
    plan_header *headers = calloc(split_parts(&contents->module->options.split), sizeof *headers);
    if (!headers)
        return moec_out_of_memory(err);
    moec_status status = write_parts(*contents, file, monitor, headers, out_file_bytes, err);
    free(headers);
    return status;
}
