moec_part(moec_hub
  SOURCES blob.c cache.c download.c http.c hub.c names.c progress.c remote.c settings.c
  USES moec_base moec_checkpoint dep::curl dep::crypto)
