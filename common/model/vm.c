#include "model/vm.h"

#include <string.h>

#include "base/text.h"

const char *vm_state_name(enum vm_state state)
{
    return state == VM_STATE_RUNNING ? "running" : state == VM_STATE_PAUSED ? "paused" : NULL;
}

bool vm_next_alias(const struct vm_identity *vm, size_t *cursor, char alias[VM_NAME_SIZE])
{
    const char *start = vm->aliases + *cursor;
    size_t length = strcspn(start, "\n");
    *cursor += length + (start[length] == '\n');
    text_format(alias, VM_NAME_SIZE, "%.*s", text_fit(start, MIN(length, VM_NAME_SIZE - 1)), start);
    return length > 0;
}

void vm_add_alias(struct vm_identity *vm, const char *alias)
{
    char clean[VM_NAME_SIZE], known[VM_NAME_SIZE];
    TEXT_CLEAN(clean, alias);
    bool is_new = clean[0] && !text_equal(clean, vm->name);
    size_t count = 0;
    for (size_t cursor = 0; is_new && vm_next_alias(vm, &cursor, known); count++)
        is_new = !text_equal(clean, known);
    if (is_new && count < VM_ALIASES_MAX && strlen(vm->aliases) + strlen(clean) + 1 < sizeof vm->aliases)
        TEXT_APPEND(vm->aliases, "%s\n", clean);
}
