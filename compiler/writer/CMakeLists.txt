moec_part(moec_outline SOURCES outline.c USES moec_passes moec_sizing)

moec_part(moec_writer
  SOURCES metadata.c output.c weights.c writer.c
  USES moec_outline moec_pack_cpu moec_pack_strips moec_passes dep::xxhash)
