moec_part(moec_formats
  SOURCES floats.c load.c mxfp4.c source.c
  USES moec_checkpoint m)
