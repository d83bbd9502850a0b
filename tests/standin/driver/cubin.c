/* What the stand-in needs from a cubin: its hash, its entry point and that one's limits. */
#include <dirent.h>
#include <elf.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "runtime/base/numbers.h"
#include "tests/standin/driver/module.h"
#include "tests/standin/driver/settings.h"

#define INFO_PREFIX ".nv.info."

/* A record of a kernel's .nv.info section. */
typedef struct {
    uint8_t format;
    uint8_t attribute;
    uint16_t value; /* In FORMAT_SIZED, the number of bytes that follow. */
} info_record;

enum {
    FORMAT_SIZED = 4,
    ATTRIBUTE_MAX_THREADS = 0x05,
    ATTRIBUTE_ARGUMENT_BYTES = 0x19,
};

static void read_info(standin_module *module, const char *info, size_t size)
{
    for (size_t at = 0; at + sizeof(info_record) <= size;) {
        info_record record;
        memcpy(&record, info + at, sizeof record);
        at += sizeof record;
        if (record.attribute == ATTRIBUTE_ARGUMENT_BYTES)
            module->argument_bytes = record.value;
        if (record.attribute == ATTRIBUTE_MAX_THREADS)
            memcpy(&module->max_threads, info + at, sizeof module->max_threads);
        at += record.format == FORMAT_SIZED ? record.value : 0;
    }
}

/* Returns the cubin's size, which the driver's interface does not pass. */
static size_t read_sections(standin_module *module, const char *cubin)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)cubin;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(cubin + header->e_shoff);
    const char *names = cubin + sections[header->e_shstrndx].sh_offset;
    for (int i = 0; i < header->e_shnum; i++) {
        const char *name = names + sections[i].sh_name;
        if (strncmp(name, INFO_PREFIX, strlen(INFO_PREFIX)) != 0 || module->argument_bytes != 0)
            continue;
        snprintf(module->symbol, sizeof module->symbol, "%s", name + strlen(INFO_PREFIX));
        read_info(module, cubin + sections[i].sh_offset, sections[i].sh_size);
    }
    return MOEC_MAX(header->e_shoff + (size_t)header->e_shnum * header->e_shentsize,
                    header->e_phoff + (size_t)header->e_phnum * header->e_phentsize);
}

static bool find_source(standin_module *module, uint64_t hash)
{
    char folder[PATH_MAX - NAME_MAX - 1];
    char ending[32];
    snprintf(folder, sizeof folder, "%s/kernels", settings.dump);
    snprintf(ending, sizeof ending, "-%016" PRIx64 ".cu", hash);
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && !module->name && (entry = readdir(listing));) {
        if (!strstr(entry->d_name, ending))
            continue;
        snprintf(module->source_path, sizeof module->source_path, "%s/%s", folder, entry->d_name);
        module->name = module->source_path + strlen(folder) + 1;
    }
    if (listing)
        closedir(listing);
    if (!module->name)
        report("%s has no source *%s for kernel %s", folder, ending, module->symbol);
    return module->name != NULL;
}

bool module_open(standin_module *module, const void *cubin)
{
    *module = (standin_module){.max_threads = 1024, .max_shared_bytes = 48 << 10};
    if ((uintptr_t)cubin % 8 != 0 || memcmp(cubin, ELFMAG, SELFMAG) != 0) {
        report("a module must be a cubin, aligned to 8 bytes");
        return false;
    }
    if (!settings.dump) {
        report("set MOEC_STANDIN_DUMP to the folder that moec compile --dump wrote");
        return false;
    }
    return find_source(module, XXH3_64bits(cubin, read_sections(module, cubin)));
}
