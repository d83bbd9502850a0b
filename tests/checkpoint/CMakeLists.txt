moec_test(test_safetensors SOURCES test_safetensors.c USES moec_checkpoint)
moec_test(test_random_checkpoint SOURCES test_random.c USES moec_checkpoint)
