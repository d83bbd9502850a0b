moec_part(moec_families
  SOURCES blocks.c config.c decoder.c generation.c gpt_oss.c leftovers.c llama.c model.c rope.c
  USES moec_formats moec_passes moec_text m)

# Fused multiply-adds would make the frequencies differ between processors.
set_source_files_properties(rope.c PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
