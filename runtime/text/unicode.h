/* Where the Unicode data of PCRE2 and utf8proc differ from those of the `tokenizers` library,
 * which defines the ids. Its patterns follow Unicode 16 and its NFC follows Unicode 9. */
#ifndef MOEC_TEXT_UNICODE_H
#define MOEC_TEXT_UNICODE_H

#include <stdbool.h>
#include <stdint.h>

/* A character of the same UTF-8 size that PCRE2 puts in the classes where the library puts
 * `character`. Nearly always that is the character itself. */
int32_t unicode_pattern_stand_in(int32_t character);

/* True for a character that NFC must leave alone, and never move a mark across. */
bool unicode_is_nfc_barrier(int32_t character);

/* The White_Space property. */
bool unicode_is_space(int32_t character);

#endif
