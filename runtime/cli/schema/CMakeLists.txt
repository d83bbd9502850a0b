moec_part(moerun_grammar
  SOURCES analysis.c character_set.c characters.c columns.c cursor.c cursor_strings.c expression.c
          formats.c grammar.c keywords.c multiples.c number.c objects.c pattern.c regex.c
          schema_file.c shapes.c strings.c workspace.c
  USES moec_base dep::utf8proc)

moec_part(moerun_guide
  SOURCES guide.c layout.c pattern_mask.c track.c trie.c vocabulary.c
  USES moerun_grammar moec_engine)
