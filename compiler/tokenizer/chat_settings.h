/* Collects a checkpoint's chat template and the special tokens that it names. */
#ifndef MOEC_TOKENIZER_CHAT_SETTINGS_H
#define MOEC_TOKENIZER_CHAT_SETTINGS_H

#include "runtime/base/bytes.h"

/* Writes the JSON that chat_format_open reads. MOEC_NOT_FOUND when neither `folder` nor moec has a
 * template for the family, which may be NULL; MOEC_UNSUPPORTED when the one it has is empty, or the
 * runtime cannot parse it. */
MOEC_MUST_USE moec_status chat_settings_build(const char *folder, const char *family,
                                              moec_bytes *out_settings, moec_error *err);

#endif
