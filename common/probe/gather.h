/*
 * The facts that are read rather than measured. They explain a verdict and never decide one. What cannot be
 * read stays unknown. `root` is put before each path: "" for this machine.
 */
#pragma once

#include "model/facts.h"

/* CPUID and uname. */
void gather_cpu(struct machine_facts *machine);
/* DMI, ACPI and the device tree. */
void gather_identity(const char *root, struct machine_facts *machine);
/* Sysctls, PMUs and KVM: what may change while a machine runs. */
void gather_settings(const char *root, struct machine_facts *machine);
void gather_kernel_log(const char *root, struct machine_facts *machine);
