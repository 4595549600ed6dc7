#include "symbols/arm64_frame.h"

#include "base/scope.h"
#include "base/vec.h"

enum {
    FP = 29,
    LR = 30,
    SP = 31,
    FRAME_SIZE_MAX = 1 << 24,
};

struct step {
    size_t index;
    struct arm64_frame frame;
};

struct search {
    size_t count;
    bool *seen;
    VEC(struct step) steps;
};

static uint32_t field(uint32_t instruction, unsigned lowest, unsigned width)
{
    return instruction >> lowest & ((1U << width) - 1);
}

static int32_t signed_field(uint32_t instruction, unsigned lowest, unsigned width)
{
    int32_t sign = 1 << (width - 1);
    return ((int32_t)field(instruction, lowest, width) ^ sign) - sign;
}

static void note_transfer(struct arm64_frame *frame, uint32_t number, bool is_load, int32_t place)
{
    int32_t *saved = number == FP ? &frame->saved_fp : number == LR ? &frame->saved_lr : NULL;
    if (saved && is_load && *saved == place)
        *saved = 0;
    else if (saved && !is_load && !*saved)
        *saved = place;
}

/* stp and ldp, relative to the stack pointer. */
static void apply_pair(uint32_t instruction, struct arm64_frame *frame)
{
    bool is_vector = field(instruction, 26, 1), writes_back = field(instruction, 23, 1);
    uint32_t size = is_vector ? 4U << field(instruction, 30, 2) : 4U << field(instruction, 31, 1);
    int32_t offset = signed_field(instruction, 15, 7) * (int32_t)size;
    int32_t place = frame->sp - (field(instruction, 23, 2) == 1 ? 0 : offset);
    if (!is_vector && size == 8) {
        note_transfer(frame, field(instruction, 0, 5), field(instruction, 22, 1), place);
        note_transfer(frame, field(instruction, 10, 5), field(instruction, 22, 1), place - 8);
    }
    frame->sp -= writes_back ? offset : 0;
}

/* str and ldr, relative to the stack pointer: with an unsigned offset, or else with write-back. */
static void apply_single(uint32_t instruction, bool writes_back, struct arm64_frame *frame)
{
    int32_t offset = writes_back ? signed_field(instruction, 12, 9) : (int32_t)field(instruction, 10, 12) * 8;
    int32_t place = frame->sp - (writes_back && !field(instruction, 11, 1) ? 0 : offset);
    if ((instruction & 0xc4800000) == 0xc0000000)
        note_transfer(frame, field(instruction, 0, 5), field(instruction, 22, 1), place);
    frame->sp -= writes_back ? offset : 0;
}

/* Returns false if the stack pointer gets a value that is not known. */
static bool apply(uint32_t instruction, struct arm64_frame *frame)
{
    bool from_sp = field(instruction, 5, 5) == SP, to_sp = field(instruction, 0, 5) == SP;
    if ((instruction & 0x3a000000) == 0x28000000 && from_sp) {
        apply_pair(instruction, frame);
    } else if ((instruction & 0x3b200400) == 0x38000400 && from_sp) {
        apply_single(instruction, true, frame);
    } else if ((instruction & 0x3b000000) == 0x39000000 && from_sp) {
        apply_single(instruction, false, frame);
    } else if ((instruction & 0xbf800000) == 0x91000000 && to_sp) { /* add or sub of a constant */
        int32_t amount = (int32_t)(field(instruction, 10, 12) << 12 * field(instruction, 22, 1));
        frame->sp += field(instruction, 30, 1) ? amount : -amount;
        if (!from_sp)
            return false;
    } else if (to_sp && ((instruction & 0xbfe00000) == 0x8b200000 ||  /* add or sub of a register */
                         (instruction & 0xff800000) == 0x92000000)) { /* and */
        return false;
    }
    return frame->sp >= 0 && frame->sp <= FRAME_SIZE_MAX;
}

static void reach(struct search *search, size_t index, struct arm64_frame frame)
{
    if (index >= search->count || search->seen[index])
        return;
    search->seen[index] = true;
    *VEC_ADD(&search->steps) = (struct step){index, frame};
}

static size_t destination(struct step step, uint32_t instruction, unsigned lowest, unsigned width)
{
    return step.index + (size_t)signed_field(instruction, lowest, width);
}

static void follow(struct search *search, struct step step, uint32_t instruction)
{
    bool is_direct = (instruction & 0x7c000000) == 0x14000000;   /* b, bl */
    bool is_indirect = (instruction & 0xfe000000) == 0xd6000000; /* br, blr, ret */
    bool is_call = is_direct ? field(instruction, 31, 1) : is_indirect && field(instruction, 21, 3) == 1;
    if (is_direct)
        reach(search, destination(step, instruction, 0, 26), is_call ? (struct arm64_frame){0} : step.frame);
    else if ((instruction & 0xff000000) == 0x54000000 || (instruction & 0x7e000000) == 0x34000000)
        reach(search, destination(step, instruction, 5, 19), step.frame); /* b.cond, cbz, cbnz */
    else if ((instruction & 0x7e000000) == 0x36000000)
        reach(search, destination(step, instruction, 5, 14), step.frame); /* tbz, tbnz */
    /* A call overwrites the link register. */
    bool goes_on = is_call ? step.frame.saved_lr != 0 : !is_direct && !is_indirect;
    if (goes_on && apply(instruction, &step.frame))
        reach(search, step.index + 1, step.frame);
}

bool arm64_frame_find(const uint8_t *code, size_t count, const size_t *entries, size_t entry_count,
                      size_t wanted, struct arm64_frame *frame)
{
    if (wanted >= count || count > ARM64_INSTRUCTIONS_MAX)
        return false;
    AUTO_FREE bool *seen = memory_allocate(count, sizeof *seen);
    struct search search = {count, .seen = seen};
    for (size_t i = 0; i < entry_count; i++)
        reach(&search, entries[i], (struct arm64_frame){0});
    bool found = false;
    for (size_t i = 0; i < search.steps.count && !found; i++) {
        struct step step = search.steps.items[i];
        uint32_t instruction;
        memcpy(&instruction, code + step.index * sizeof instruction, sizeof instruction);
        follow(&search, step, instruction);
        found = step.index == wanted;
        *frame = step.frame;
    }
    VEC_FREE(&search.steps);
    return found;
}
