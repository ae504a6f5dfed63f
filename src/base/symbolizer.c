#include "base/symbolizer.h"

#include "util/math.h"
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROGRAM_PATH "/proc/self/exe"

typedef ElfW(Ehdr) elf_header;
typedef ElfW(Phdr) elf_segment;
typedef ElfW(Shdr) elf_section;
typedef ElfW(Sym) elf_symbol;

typedef struct {
    uintptr_t address;
    char path[PATH_MAX]; /* empty for the program */
    uintptr_t offset;
    /* A copy of the start of the ELF notes, which hold the build ID. */
    unsigned char notes[256];
    size_t notes_size, notes_offset;
} loaded_module;

typedef struct {
    const char *bytes;
    size_t size;
} mapped_file;

static bool contains_address(const struct dl_phdr_info *info, uintptr_t address) {
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const elf_segment *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

/* Copies the module's data, since the module may be unloaded after this callback returns. */
static int match_module(struct dl_phdr_info *info, size_t, void *arg) {
    loaded_module *module = arg;
    if (!contains_address(info, module->address)) return 0;
    (void)snprintf(module->path, sizeof module->path, "%s", info->dlpi_name);
    module->offset = module->address - info->dlpi_addr;
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const elf_segment *segment = &info->dlpi_phdr[i];
        /* The notes that are aligned to 8 only list properties. */
        if (segment->p_type != PT_NOTE || segment->p_align != 4 || module->notes_size) continue;
        module->notes_offset = segment->p_offset;
        module->notes_size = GYRE__MIN(segment->p_filesz, sizeof module->notes);
        memcpy(module->notes, (const void *)(info->dlpi_addr + segment->p_vaddr),
               module->notes_size);
    }
    return 1;
}

/* Returns the array at `offset`, or NULL if it is misaligned or exceeds `file`. */
static const void *get_array(mapped_file file, size_t offset, size_t count, size_t size) {
    bool aligned = size == 1 || offset % sizeof(void *) == 0;
    return aligned && offset <= file.size && count <= (file.size - offset) / size
               ? file.bytes + offset
               : nullptr;
}

static bool search_table(mapped_file file, const elf_section *table, const elf_section *strings,
                         uintptr_t offset, gyre__symbol *symbol) {
    size_t count = table->sh_size / sizeof(elf_symbol);
    const elf_symbol *entries = get_array(file, table->sh_offset, count, sizeof *entries);
    const char *names = get_array(file, strings->sh_offset, strings->sh_size, 1);
    if (!entries || !names || !strings->sh_size || names[strings->sh_size - 1]) return false;
    for (const elf_symbol *entry = entries; entry < entries + count; entry++) {
        if (ELF64_ST_TYPE(entry->st_info) != STT_FUNC ||
            offset - entry->st_value >= entry->st_size || entry->st_name >= strings->sh_size)
            continue;
        /* Strips the suffix of a compiler-generated clone, such as ".constprop.0". */
        const char *name = names + entry->st_name;
        (void)snprintf(symbol->name, sizeof symbol->name, "%.*s", (int)strcspn(name, "."), name);
        return true;
    }
    return false;
}

static void search_file(mapped_file file, const loaded_module *module, gyre__symbol *symbol) {
    const elf_header *header = get_array(file, 0, 1, sizeof *header);
    const void *notes = get_array(file, module->notes_offset, module->notes_size, 1);
    /* An upgrade may have replaced the file with another build. */
    if (!header || !notes || memcmp(notes, module->notes, module->notes_size) != 0) return;
    const elf_section *sections =
        get_array(file, header->e_shoff, header->e_shnum, sizeof *sections);
    for (size_t i = 0; sections && i < header->e_shnum; i++) {
        const elf_section *table = &sections[i];
        if ((table->sh_type == SHT_SYMTAB || table->sh_type == SHT_DYNSYM) &&
            table->sh_link < header->e_shnum &&
            search_table(file, table, &sections[table->sh_link], module->offset, symbol))
            return;
    }
}

static void find_name(const loaded_module *module, gyre__symbol *symbol) {
    int fd = open(module->path[0] ? module->path : PROGRAM_PATH, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return;
    struct stat status;
    size_t size = fstat(fd, &status) ? 0 : (size_t)status.st_size;
    void *bytes = size ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    close(fd);
    if (bytes == MAP_FAILED) return;
    search_file((mapped_file){bytes, size}, module, symbol);
    munmap(bytes, size);
}

void gyre__symbol_find(uintptr_t address, gyre__symbol *symbol) {
    loaded_module module = {.address = address};
    symbol->name[0] = '\0';
    if (!dl_iterate_phdr(match_module, &module)) {
        (void)snprintf(symbol->location, sizeof symbol->location, "0x%" PRIxPTR, address);
        return;
    }
    find_name(&module, symbol);
    if (!module.path[0] && readlink(PROGRAM_PATH, module.path, sizeof module.path - 1) < 0)
        (void)snprintf(module.path, sizeof module.path, "program");
    const char *slash = strrchr(module.path, '/');
    (void)snprintf(symbol->location, sizeof symbol->location, "%.128s+0x%" PRIxPTR,
                   slash ? slash + 1 : module.path, module.offset);
}
