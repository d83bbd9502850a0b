/* The two halves of the writer. */
#ifndef MOEC_WRITER_PARTS_H
#define MOEC_WRITER_PARTS_H

#include "compiler/writer/writer.h"

/* Appends a plan_extent for each piece that it writes from `start` on. */
MOEC_MUST_USE moec_status write_weights(const moec_module *module, const output_file *file,
                                        uint64_t start, const write_monitor *monitor,
                                        moec_bytes *out_extents, moec_error *err);

MOEC_MUST_USE moec_status build_metadata(const plan_contents *contents, const moec_bytes *extents,
                                         moec_bytes *out_metadata, uint32_t *out_section_count,
                                         moec_error *err);

#endif
