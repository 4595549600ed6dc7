/* The child process that parses the guest's files. The agent starts it by executing its own binary. */
#pragma once

/* The child's first argument, which the limit of its heap follows. It is not a command for users. */
#define SYMBOL_CHILD_ARGUMENT "internal-symbolize"

/* Enters the sandbox and answers requests until the agent hangs up. */
_Noreturn void symbol_child_run(const char *heap_size);
