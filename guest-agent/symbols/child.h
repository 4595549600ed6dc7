/* The process that parses the guest's files. The agent becomes it by running itself again. */
#pragma once

/* The agent's only argument then. It is no command for users. */
#define SYMBOL_CHILD_ARGUMENT "internal-symbolize"

/* Enters the sandbox and answers requests until the agent hangs up. */
_Noreturn void symbol_child_run(void);
