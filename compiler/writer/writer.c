#include "compiler/writer/writer.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "compiler/writer/parts.h"

static moec_status write_header(const plan_contents *contents, const moec_bytes *metadata,
                                uint32_t section_count, const output_file *file, moec_error *err)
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
    header.header_checksum = XXH3_64bits(&header, offsetof(plan_header, header_checksum));
    return output_write_at(file, 0, &header, sizeof header, err);
}

moec_status plan_write(const plan_contents *contents, output_file *file,
                       const write_monitor *monitor, uint64_t *out_file_bytes, moec_error *err)
{
    uint64_t metadata_offset = PLAN_HEADER_BYTES + contents->module->weight_bytes;
    MOEC_TRY(output_expect(file, metadata_offset, err));
    moec_bytes extents = {0};
    moec_bytes metadata = {0};
    uint32_t section_count = 0;
    moec_status status = write_weights(contents->module, file, monitor, &extents, err);
    if (status == MOEC_OK)
        status = build_metadata(contents, &extents, &metadata, &section_count, err);
    if (status == MOEC_OK)
        status = output_write_at(file, metadata_offset, metadata.data, metadata.size, err);
    if (status == MOEC_OK)
        status = write_header(contents, &metadata, section_count, file, err);
    *out_file_bytes = metadata_offset + metadata.size;
    bytes_free(&extents);
    bytes_free(&metadata);
    return status;
}
