#include "privsep/bpf_memory.h"

#include <errno.h>
#include <sys/mman.h>

#define VMS_SIZE (LAYOUT_VMS * sizeof(struct layout_vm))

static void *map(const struct bpf_memory *memory, int fd, size_t size, struct error *error)
{
    void *start = mmap(NULL, size, PROT_READ | (memory->writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    if (start != MAP_FAILED)
        return start;
    error_format(error, errno, "cannot map the counters of exits");
    return NULL;
}

int bpf_memory_map_vms(struct bpf_memory *memory, int fd, struct error *error)
{
    memory->vms = map(memory, fd, VMS_SIZE, error);
    return memory->vms ? 0 : -1;
}

int bpf_memory_map_bank(struct bpf_memory *memory, int fd, struct error *error)
{
    uint8_t *bank = map(memory, fd, LAYOUT_BANK_ROWS * memory->row_size, error);
    if (!bank)
        return -1;
    VEC_PUSH(&memory->banks, bank);
    return 0;
}

void bpf_memory_deinit(struct bpf_memory *memory)
{
    VEC_EACH(bank, &memory->banks)
        munmap(*bank, LAYOUT_BANK_ROWS * memory->row_size);
    VEC_FREE(&memory->banks);
    if (memory->vms)
        munmap(memory->vms, VMS_SIZE);
    memory->vms = NULL;
}

size_t bpf_memory_row_count(const struct bpf_memory *memory)
{
    return memory->banks.count * LAYOUT_BANK_ROWS;
}

struct layout_row *bpf_memory_row(const struct bpf_memory *memory, size_t number)
{
    uint8_t *bank = memory->banks.items[number / LAYOUT_BANK_ROWS];
    return (struct layout_row *)(void *)(bank + number % LAYOUT_BANK_ROWS * memory->row_size);
}
