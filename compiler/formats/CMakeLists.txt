moec_part(moec_formats
  SOURCES activation_order.c heads.c load.c methods.c narrow.c patterns.c scaled.c source.c
          table.c unread_settings.c views.c widen.c
          auto_round.c awq.c compressed_tensors.c floats.c fp8.c gptq.c inputs.c int4.c modelopt.c
          mxfp4.c mxfp8.c nvfp4.c
  USES moec_checkpoint moec_passes dep::pcre2 m)

# A whole model streams through these loops.
set_source_files_properties(activation_order.c awq.c narrow.c scaled.c widen.c
  PROPERTIES COMPILE_OPTIONS -O3)
