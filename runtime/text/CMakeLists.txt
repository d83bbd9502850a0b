moec_part(moec_text
  SOURCES added.c bpe.c encode.c normalize.c pattern.c stream.c token_list.c tokenizer.c unicode.c
          view.c
  USES moec_base dep::pcre2 dep::utf8proc dep::xxhash)
