/* The few conclusions that an expert would draw from both sides of a VM. No I/O. */
#pragma once

#include "analysis/snapshot.h"

/* Replaces the VM's findings with those that the rest of it supports. A healthy VM has none. */
void findings_judge(struct vm_snapshot *vm);
