/* The kernel's function names, those of its modules included. */
#pragma once

#include "symbols/table.h"

/*
 * Fills an empty table from the text of /proc/kallsyms, which it cuts into names in place. A module's name
 * follows its function's after a tab: "ext4_readdir\t[ext4]". Hidden addresses give an empty table.
 */
void kallsyms_parse(struct symbol_table *table, char *text);
