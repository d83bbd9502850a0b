moec_part(moerun_grammar
  SOURCES analysis.c characters.c cursor.c cursor_strings.c formats.c grammar.c keywords.c number.c
          objects.c shapes.c workspace.c
  USES moec_base dep::utf8proc)

moec_part(moerun_guide
  SOURCES guide.c layout.c track.c trie.c vocabulary.c
  USES moerun_grammar moec_engine)
