moec_part(moec_writer
  SOURCES metadata.c output.c weights.c writer.c
  USES moec_pack_cpu moec_pack_strips moec_passes dep::xxhash)
