/*
 * Facts that are read rather than measured. They explain a verdict but never decide it. A fact that cannot be
 * read stays unknown. `root` is prepended to each path; it is "" for this machine.
 */
#pragma once

#include "model/facts.h"

/* CPUID and uname. */
void gather_cpu(struct machine_facts *machine);
/* DMI, ACPI and the device tree. */
void gather_identity(const char *root, struct machine_facts *machine);
/* Sysctls, PMUs and KVM: the facts that can change while a machine runs. */
void gather_settings(const char *root, struct machine_facts *machine);
void gather_kernel_log(const char *root, struct machine_facts *machine);
